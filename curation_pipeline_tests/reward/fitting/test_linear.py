"""A linear head is the ridge or logistic regression that scikit-learn finds, also on merged repeats and from disk."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

from curation_pipeline.reward.fitting import design_matrix as design
from curation_pipeline.reward.fitting import projected_features as projected
from curation_pipeline.reward.fitting.linear import LinearProblem
from curation_pipeline.reward.fitting.regularisation import Regularisation
from curation_pipeline_tests.reward.generated import training_features
from curation_pipeline_tests.support.projects import learner_of, one_pool, study


@pytest.mark.slow
def test_the_linear_fit_is_ridge_regression_and_its_losses_are_out_of_fold(embedded):
    learner = learner_of(embedded)
    task, entries = learner.task, learner.task.offsets[learner.task.train]
    features, ratings = learner.design.rows(task.item[entries])[:, 0, :-1].numpy(), task.target[entries, 0]
    found = learner.fit(task.train, Regularisation(l2=3)).predict(learner.design, task.train)[entries, 0, 0]
    np.testing.assert_allclose(found, Ridge(1.5).fit(features, ratings).predict(features), atol=0.01)
    expected = np.zeros(len(ratings))
    for inside in (learner.folds.of_rows(task.train) == fold for fold in range(3)):
        expected[inside] = (
            Ridge(learner.regularisation.l2 / 2).fit(features[~inside], ratings[~inside]).predict(features[inside])
        )
    np.testing.assert_allclose(learner.held_out_outputs[entries, 0, 0], expected, atol=0.08)  # folds share one scale
    assert len(set(zip(task.group[task.train], learner.folds.of_rows(task.train), strict=True))) == len(
        set(task.group[task.train])
    )


@pytest.mark.slow
def test_the_fit_on_pairs_is_logistic_regression(embedded):
    learner = learner_of(embedded.with_feedback("pair"))
    task, entries = learner.task, learner.task.offsets[learner.task.train]
    first, second = (learner.design.rows(task.item[entries + side])[:, 0, :-1].numpy() for side in (0, 1))
    outputs = learner.fit(task.train, Regularisation(l2=2)).predict(learner.design, task.train)[:, 0, 0]
    reference = LogisticRegression(C=0.5, fit_intercept=False).fit(first - second, task.target[entries, 0])
    np.testing.assert_allclose(
        outputs[entries] - outputs[entries + 1], reference.decision_function(first - second), atol=0.03
    )


@pytest.mark.slow
@pytest.mark.parametrize("curve", [False, True], ids=["solved", "in steps"])
def test_pooled_ratings_give_the_weighted_ridge_regression_of_every_row(embedded, curve):
    study(embedded)
    learner = learner_of(embedded.edit("rating.csv", lambda rows: rows[:-100]))
    task, entries = learner.task, learner.task.offsets[learner.task.train]
    answers = np.bincount(task.item[entries])[task.item[entries]]
    expected = Ridge(1.5).fit(training_features(learner), task.target[entries, 0], 1 / (0.8 + 0.2 * answers))
    found = learner.fit(task.train, Regularisation(l2=3), curve=curve).predict(learner.design, task.train)
    np.testing.assert_allclose(found[entries, 0, 0], expected.predict(training_features(learner)), atol=0.01)


@pytest.mark.slow
def test_votes_are_pooled_whichever_side_an_image_was_on(embedded):
    one_pool(embedded, votes=3000)
    learner = learner_of(embedded)
    task, entries = learner.task, learner.task.offsets[learner.task.train]
    pairs = np.sort(np.column_stack([task.item[entries], task.item[entries + 1]]))
    _, question, answers = np.unique(pairs, axis=0, return_inverse=True, return_counts=True)
    assert task.questions.count(task.train) == len(answers) < len(entries)
    gap = training_features(learner) - training_features(learner, 1)
    expected = LogisticRegression(C=0.5, fit_intercept=False, tol=1e-6)
    expected.fit(gap, task.target[entries, 0], 1 / (0.8 + 0.2 * answers[question]))
    outputs = learner.fit(task.train, Regularisation(l2=2)).predict(learner.design, task.train)[:, 0, 0]
    np.testing.assert_allclose(outputs[entries] - outputs[entries + 1], expected.decision_function(gap), atol=0.03)


@pytest.mark.parametrize("kind", ["pair", "rating"])
def test_a_fit_that_is_streamed_from_disk_learns_from_every_row(generated, large, monkeypatch, kind):
    monkeypatch.setattr(projected, "MEMORY_BYTES", 0)
    monkeypatch.setattr(projected, "_VALUES_IN_BLOCK", 5000)
    monkeypatch.setattr(design, "_MAX_COPIED_VALUES", 1000)
    monkeypatch.setattr("curation_pipeline.reward.fitting.ridge._MAX_VALUES_IF_LARGE", 0)
    learner = generated.learner(generated.rows(5000, kind))
    task, entries = learner.task, learner.task.offsets[learner.task.train]
    outputs = learner.fit(task.train, Regularisation(l2=2)).predict(learner.design, task.train)[:, 0, 0]
    features, weights = learner.design.rows(task.item)[:, 0, :-1].numpy(), task.questions.discounts(task.train)
    if kind == "pair":
        gaps, found = features[entries] - features[entries + 1], outputs[entries] - outputs[entries + 1]
        reference = LogisticRegression(C=0.5, fit_intercept=False, tol=1e-8)
        expected = reference.fit(gaps, task.target[entries, 0], weights).decision_function(gaps)
    else:
        found = outputs[entries]
        expected = Ridge(1).fit(features[entries], task.target[entries, 0], weights).predict(features[entries])
    np.testing.assert_allclose(found, expected, atol=0.02)


@pytest.mark.slow
def test_a_fit_that_starts_at_an_overflowing_gain_stays_finite(embedded):
    learner = learner_of(embedded.with_feedback("rating", "pair"))
    task, start = learner.task, learner.fit(learner.task.train)
    start.calibration.values[1, 0] = 100
    fit = LinearProblem(learner.design, task, task.train, task.weight).fit(learner.regularisation, start)
    assert np.isfinite(fit.predict(learner.design, task.train)).all()
