"""The head that the app's answers teach, on simulated vectors."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import multivariate_normal
from sklearn.linear_model import Ridge

from curation_pipeline.app.features import ImageFeatures
from curation_pipeline.app.scoring.answer_table import AnswerTable
from curation_pipeline.app.scoring.estimate import moved_classes, moved_scores
from curation_pipeline.app.scoring.live_fit import LiveFit
from curation_pipeline.core.config.answers import AnswerFile
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.feedback.judgements import JUDGEMENTS_SCHEMA
from curation_pipeline.feedback.versions import Versions
from curation_pipeline.reward.fitting.evidence import likeliest_penalty
from curation_pipeline_tests.mining.review.test_later_labels import SPOILT, World, share_beaten

STARS = AnswerFile("reward", "stars").entry("answers")
CLASSES = AnswerFile("reward", "classes").entry("answers")


class App:
    """Fits answers about the images of a simulated world. Results are in the order of the world's images."""

    def __init__(self, world):
        self.world = world
        self.features = ImageFeatures.read(world.embeddings, np.sort(pack_ids(world.ids)), None)
        self.row = np.searchsorted(self.features.ids, pack_ids(world.ids))

    def stars(self, images, ratings, rater="first"):
        return self.world.rows(images, ratings, STARS.source, rater)

    def fit(self, rows, entry=STARS):
        answers = AnswerTable(pa.Table.from_pylist(rows, JUDGEMENTS_SCHEMA), [entry], Versions())
        return LiveFit.of(answers, self.features, ProjectConfig.model_construct())

    def scores(self, rows):
        return self.fit(rows).scores[self.row]


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    return App(World(tmp_path_factory.mktemp("world")))


@pytest.mark.parametrize("count", [20, 200])
def test_stars_give_ridge_regression(app, count):
    stars = app.world.stars[:count]
    fit = app.fit(app.stars(range(count), stars))
    columns = app.features.columns[app.row]
    expected = Ridge(fit.learner.regularisation.l2 / 2).fit(columns[:count], stars).predict(columns)
    is_on_scale = (expected > 1) & (expected < 5)
    assert fit.scores[app.row][is_on_scale] == pytest.approx(expected[is_on_scale], abs=0.02)
    assert 0 < fit.scores.min() < fit.scores.max() < 6


@pytest.mark.parametrize("shape", [(150, 200), (400, 60)])
@pytest.mark.parametrize("noise", [0.4, 1.5])
def test_the_penalty_is_that_of_the_highest_marginal_likelihood(shape, noise):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=shape) / np.arange(1, shape[1] + 1) ** 0.5 / 2
    targets = inputs @ rng.normal(size=shape[1]) + noise * rng.normal(size=shape[0])

    def log_posterior(penalty):
        covariance = inputs @ inputs.T / penalty + np.eye(len(inputs))
        noise_variance = targets @ np.linalg.solve(covariance, targets) / len(inputs)
        return multivariate_normal(cov=noise_variance * covariance).logpdf(targets) - np.log(penalty) ** 2

    expected = max(2 ** np.arange(-4, 4, 0.25), key=log_posterior)
    assert likeliest_penalty(inputs, targets[:, None])[0] == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize("rater", ["first", "newcomer"])
def test_a_later_batch_is_on_the_first_ones_scale(app, rater):
    scores = app.scores(app.stars(range(60), app.world.stars[:60]) + app.stars(SPOILT, 1, rater))
    assert share_beaten(scores) <= 0.05


def test_a_rater_who_is_harsher_on_the_same_images_counts_about_their_own_mean(app):
    stars = app.world.stars.clip(3)

    def scores(harsher_by):
        later = app.stars(range(60, 120), stars[60:120] - harsher_by, "newcomer")
        return app.scores(app.stars(range(80), stars[:80]) + later)

    assert scores(2) == pytest.approx(scores(1), abs=1e-3)
    assert np.abs(scores(2) - scores(0)).mean() < 0.1


def test_new_stars_move_a_stored_score_even_if_all_are_one_and_less_the_more_it_knows(app):
    stored = app.world.worth[np.argsort(app.row)]
    fit = app.fit(app.stars(SPOILT, 1))

    def beaten(new_rows, known):
        return share_beaten(moved_scores(stored, fit, new_rows, known, in_stars=False)[app.row])

    rows = fit.learner.task.train
    assert beaten(rows[:0], 20) == share_beaten(app.world.worth) > 0.4
    assert beaten(rows, 20) <= 0.15
    assert beaten(rows, 20) < beaten(rows, 2000)


def test_new_classes_move_the_stored_ones_of_similar_images(app):
    rows = [row | {"kind": "class", "label": "spoilt"} for row in app.world.rows(SPOILT[:8], 0, CLASSES.source)]
    fit = app.fit(rows, CLASSES)
    classes = moved_classes(["fine"] * len(app.row), fit, fit.learner.task.train, known=20)[app.row]
    assert np.flatnonzero(classes == "spoilt").tolist() == list(SPOILT)
