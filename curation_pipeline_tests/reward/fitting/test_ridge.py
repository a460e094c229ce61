"""The closed form is scikit-learn's ridge regression, in every form, and for every fold at once."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from curation_pipeline.reward.fitting import ridge
from curation_pipeline.reward.fitting.linear import LinearProblem
from curation_pipeline.reward.fitting.regularisation import Regularisation
from curation_pipeline.reward.fitting.ridge import RidgeRegression
from curation_pipeline_tests.reward.generated import Study
from curation_pipeline_tests.support.projects import learner_of


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Fewer images than features, as with a real encoder."""
    return Study(tmp_path_factory.mktemp("wide"), images=160, width=300)


def scikit_learns_scores(design, items, targets, weights, regularisation):
    """Returns all items' scores. Each column is scaled to a penalty of one, that of the bias included."""
    features = design.rows(np.arange(len(design.items)))[:, 0].double().numpy()
    features /= np.sqrt(regularisation.penalties(design).double().numpy())
    return Ridge(0.5, fit_intercept=False, solver="svd").fit(features[items], targets, weights).predict(features)


def scores_of(design, weights):
    return design.outputs(np.arange(len(design.items)), weights)[:, 0, 0]


@pytest.mark.parametrize("l2", [1e-4, 2, 1e4])
@pytest.mark.parametrize("count", [12, 120, 400], ids=["dual", "dual from shared Gram matrices", "primal"])
def test_all_rows_and_each_fold_give_scikit_learns_regression(wide, count, l2):
    design, rng = wide.learner(wide.rows(600, "rating")).design, np.random.default_rng(0)
    items = rng.integers(len(design.items), size=count)
    targets, weights = rng.normal(size=count), rng.exponential(size=count)
    regression = RidgeRegression(design, items, targets, weights, Regularisation(l2=l2))
    held_out_by_fold = [np.zeros(count, bool), *(items % 3 == fold for fold in range(3))]
    found = [regression.solve(), *regression.solve_without(held_out_by_fold)]
    for head, held_out in zip(found, [held_out_by_fold[0], *held_out_by_fold], strict=True):
        kept = ~held_out
        expected = scikit_learns_scores(design, items[kept], targets[kept], weights[kept], Regularisation(l2=l2))
        np.testing.assert_allclose(scores_of(design, head), expected, atol=1e-4)


@pytest.mark.parametrize("by_rank", [False, True])
@pytest.mark.parametrize("splits_an_image", [False, True])
def test_folds_that_are_solved_together_are_those_fitted_one_by_one(wide, splits_an_image, by_rank):
    rows = wide.rows(600, "rating")
    if splits_an_image:
        rows += [
            rows[0] | {"sample_id": f"{group:064x}", "group": str(group), "split": "train"} for group in range(1, 9)
        ]
    learner = wide.learner(rows, fold_count=4)
    learner.regularisation = Regularisation(by_rank=by_rank)
    task, design, folds = learner.task, learner.design, learner.folds
    weights = np.random.default_rng(0).exponential(size=len(rows)).round(1)
    together = LinearProblem(design, task, task.train, weights).solve_folds(learner.regularisation, folds)
    assert (together is None) == splits_an_image
    for fold, found in enumerate(learner.weighted_fold_fits(weights)):
        expected = learner.fit(folds.rows_outside(task.train, fold), weights=weights)
        np.testing.assert_allclose(found.weights, expected.weights, atol=1e-6)


def test_a_folds_ratings_do_not_move_its_own_head(wide):
    learner = wide.learner(wide.rows(600, "rating"), fold_count=4)
    task = learner.task
    changed = replace(task, target=task.target + 100 * (learner.folds.fold == 0)[:, None])
    vars(changed)["scales"] = task.scales  # which all folds share
    other = replace(learner, task=changed)
    learner.regularisation = other.regularisation = Regularisation(l2=1e-4)
    np.testing.assert_allclose(other.fold_fits[0].weights, learner.fold_fits[0].weights, atol=1e-4)
    assert (other.fold_fits[1].weights - learner.fold_fits[1].weights).abs().max() > 1


def test_all_folds_take_one_factorisation_of_the_whole_kernel(wide, monkeypatch):
    learner = wide.learner(wide.rows(600, "rating"), fold_count=10)
    learner.regularisation = Regularisation()
    sizes, cholesky = [], ridge._cholesky
    monkeypatch.setattr(ridge, "_cholesky", lambda matrix: sizes.append(len(matrix)) or cholesky(matrix))
    learner.out_of_fold()
    assert sizes[0] == sum(sizes[1:]) == len(learner.task.items_of(learner.task.train))


def test_the_axes_of_all_items_give_the_heads_of_a_learner_that_trains_on_all(wide):
    learner = wide.learner(wide.rows(600, "rating"))
    learner.regularisation = Regularisation()
    all_rows = np.arange(len(learner.task.source))
    found, expected = learner.restricted_to(all_rows), learner.restricted_to(all_rows)
    found.design = learner.design.in_axes_of_all_items
    del expected.design
    np.testing.assert_allclose(found.held_out_outputs, expected.held_out_outputs, atol=1e-3)
    np.testing.assert_allclose(found.design.column_variance, expected.design.column_variance, rtol=1e-3)


@pytest.mark.slow
def test_with_prompts_and_mirrors_it_is_the_optimum_that_lbfgs_finds(embedded, clip):
    learner = learner_of(embedded.set(encoder=clip, flip=True))
    task, design = learner.task, learner.design
    learner.regularisation = Regularisation(l2=1, text=0.1, product=0.4)
    assert design.prior_weights.any()
    assert len(design.mirrors) == 2
    for fold, found in enumerate(learner.fold_fits):
        expected = learner.fit(learner.folds.rows_outside(task.train, fold), curve=True)
        np.testing.assert_allclose(scores_of(design, found.weights), scores_of(design, expected.weights), atol=0.01)
