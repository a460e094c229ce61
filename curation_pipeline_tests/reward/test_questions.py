"""Repeated answers are pooled, and folds keep images unseen."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

from curation_pipeline.reward.fitting.regularisation import Regularisation
from curation_pipeline_tests.support.projects import learner_of, one_pool, study


def features(learner, side=0):
    task = learner.task
    return learner.design.rows(task.item[task.offsets[task.train] + side])[:, 0, :-1].numpy()


@pytest.mark.parametrize("curve", [False, True], ids=["solved", "in steps"])
def test_pooled_ratings_give_the_weighted_ridge_regression_of_every_row(rated, curve):
    study(rated)
    learner = learner_of(rated.edit("rating.csv", lambda rows: rows[:-100]))
    task, entries = learner.task, learner.task.offsets[learner.task.train]
    answers = np.bincount(task.item[entries])[task.item[entries]]
    expected = Ridge(1.5).fit(features(learner), task.target[entries, 0], 1 / (0.8 + 0.2 * answers))
    found = learner.fit(task.train, Regularisation(l2=3), curve=curve).predict(learner.design, task.train)
    np.testing.assert_allclose(found[entries, 0, 0], expected.predict(features(learner)), atol=0.01)


def test_votes_are_pooled_whichever_side_an_image_was_on(rated):
    one_pool(rated, votes=3000)
    learner = learner_of(rated)
    task, entries = learner.task, learner.task.offsets[learner.task.train]
    pairs = np.sort(np.column_stack([task.item[entries], task.item[entries + 1]]))
    _, question, answers = np.unique(pairs, axis=0, return_inverse=True, return_counts=True)
    assert task.questions.count(task.train) == len(answers) < len(entries)
    gap = features(learner) - features(learner, 1)
    expected = LogisticRegression(C=0.5, fit_intercept=False, tol=1e-6)
    expected.fit(gap, task.target[entries, 0], 1 / (0.8 + 0.2 * answers[question]))
    outputs = learner.fit(task.train, Regularisation(l2=2)).predict(learner.design, task.train)[:, 0, 0]
    np.testing.assert_allclose(outputs[entries] - outputs[entries + 1], expected.decision_function(gap), atol=0.03)


def test_in_one_pool_no_vote_on_an_image_moves_its_out_of_fold_score(rated):
    one_pool(rated)
    learner = learner_of(rated)
    task, before = learner.task, learner.held_out_outputs
    own = np.intersect1d(np.flatnonzero(task.item == 0), task.entries_of(task.train))
    flipped = np.where(np.isin(np.arange(len(task.item)), [own, own ^ 1])[:, None], 1 - task.target, task.target)
    other = replace(learner, task=replace(task, target=flipped))
    other.regularisation = learner.regularisation
    after = other.out_of_fold()
    np.testing.assert_allclose(after[own], before[own], atol=1e-6)
    assert learner.folds.one_pool
    assert np.abs(after - before).max() > 0.01


def test_the_summary_tells_judgements_from_questions(rated):
    study(rated)
    head = rated.run("reward_checkpoint").metadata("reward_checkpoint")["heads"]["reward/score"]
    assert (head["architecture"], head["rows"] > 100, head["rows"]) == ("linear", True, 6 * head["questions"])


def test_the_lightest_penalty_gives_away_nothing_of_a_held_out_fold(rated):
    """Twelve rows, so that the head can fit them exactly."""
    learner = learner_of(rated.edit("rating.csv", lambda rows: [row | {"split": "train"} for row in rows[:12]]))
    task, inside, held_out = learner.task, learner.task.train[:9], learner.task.train[9:]
    seen = features(learner)
    expected = Ridge(5e-5).fit(seen[:9].astype(float), task.target[inside, 0]).predict(seen[9:])
    found = learner.fit(inside, Regularisation(l2=1e-4)).predict(learner.design, held_out)
    np.testing.assert_allclose(found[held_out, 0, 0], expected, atol=0.02)
