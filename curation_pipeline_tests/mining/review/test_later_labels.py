"""A user who comes back: a second file, or a new rater."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.feedback.judgements import JUDGEMENTS_SCHEMA
from curation_pipeline.feedback.versions import Versions
from curation_pipeline.mining.review.consensus import find_consensus
from curation_pipeline.mining.review.open_questions import open_questions
from curation_pipeline.mining.review.suspicion import review_labels
from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.reward.project_learners import raters_of, tasks_of
from curation_pipeline_tests.reward.generated import hashed, stored

ORDINARY, SPOILT = range(200), range(200, 212)


class World:
    """Simulated images. The spoilt ones share a direction in which no ordinary image differs."""

    def __init__(self, folder):
        rng = np.random.default_rng(0)
        vectors = rng.normal(size=(212, 40))
        vectors[:, -10:] = 0.2 * vectors[:, -10:]
        vectors[SPOILT] = 0.5 * vectors[SPOILT]
        vectors[SPOILT, -10:] += 2
        self.worth = vectors[:, :4].sum(1) / 2
        self.embeddings, self.ids = stored(folder, vectors[:, ::5], vectors)
        self.stars = (3.3 + 0.9 * self.worth + rng.normal(0, 0.4, 212)).round().clip(1, 5)

    def rows(self, images, ratings, source="first.csv", rater=None):
        shared = {"kind": "rating", "aspect": "reward", "status": "ok", "split": "train", "weight": 1.0}
        return [
            shared
            | {"sample_id": hashed((image, source, rater)), "image_ids": [self.ids[image]], "group": self.ids[image]}
            | {"source": source, "rater": rater, "target": [float(rating)]}
            for image, rating in zip(images, np.broadcast_to(ratings, len(images)), strict=True)
        ]

    def learn(self, rows, **second):
        """Returns a learner, and each row's rater. `second` are the settings of second.csv."""
        table = pa.Table.from_pylist(rows, JUDGEMENTS_SCHEMA)
        judgements = SimpleNamespace(table=table.select, versions=Versions())
        feedback = [FeedbackSettings(kind="rating", path="second.csv", **second)]
        (task,) = tasks_of(judgements, feedback, self.embeddings.info)
        return Learner(task, self.embeddings), raters_of(table, task)[0]

    def by_image(self, learner, values):
        return values[np.searchsorted(learner.task.items.image_ids, pack_ids(self.ids))]

    def scores(self, learner):
        fit = learner.fit(learner.task.train)
        return self.by_image(learner, learner.design.outputs(np.arange(212), fit.weights)[:, 0, 0].numpy())

    def flags(self, rows):
        learner, raters = self.learn(rows)
        return {rows[row]["sample_id"] for row in learner.task.table_rows[review_labels(learner, raters).flagged]}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    return World(tmp_path_factory.mktemp("world"))


def share_beaten(scores):
    return (scores[SPOILT, None] > scores[ORDINARY]).mean()


@pytest.mark.parametrize(
    ("source", "rater", "rating", "settings"),
    [
        ("second.csv", None, 1, {}),
        ("first.csv", "newcomer", 1, {}),
        ("second.csv", None, 1, {"range": (1, 5)}),
        ("second.csv", None, 0, {"range": (0, 100)}),
        ("second.csv", None, 5, {"range": (1, 5), "lower_is_better": True}),
    ],
)
def test_spoilt_images_with_the_worst_rating_end_at_the_bottom(world, source, rater, rating, settings):
    target = 1 if settings.get("lower_is_better") else rating
    rows = world.rows(ORDINARY, world.stars[ORDINARY], rater="first") + world.rows(SPOILT, target, source, rater)
    learner, raters = world.learn(rows, **settings)
    assert share_beaten(world.scores(learner)) <= 0.05
    consensus = find_consensus(learner, raters, np.ones(len(rows)))
    assert world.by_image(learner, consensus.mean).tolist() == [*world.stars[ORDINARY], *[rating] * 12]
    assert world.by_image(learner, consensus.score)[SPOILT].max() < 1.6
    review = review_labels(learner, raters)
    assert not review.flagged.any()
    assert not review.unreliable.any()


def test_a_scale_of_its_own_name_keeps_its_own_level(world):
    rows = world.rows(ORDINARY, world.stars[ORDINARY]) + world.rows(SPOILT, 1, "second.csv")
    learner, _ = world.learn(rows, scale="strict")
    assert share_beaten(world.scores(learner)) > 0.25


@pytest.mark.slow
@pytest.mark.parametrize("written", [lambda worth: 2.3 + 0.5 * worth, lambda worth: 60 + 10 * worth])
def test_a_harsher_file_and_one_in_percent_are_linked_to_the_first(world, written):
    first = 3.3 + 0.5 * world.worth
    rows = world.rows(range(120), first[:120]) + world.rows(range(90, 212), written(world.worth[90:]), "second.csv")
    learner, raters = world.learn(rows)
    consensus = find_consensus(learner, raters, np.ones(len(rows)))
    assert world.by_image(learner, consensus.scaled_mean) == pytest.approx(first, abs=0.15)
    assert world.by_image(learner, consensus.score) == pytest.approx(first, abs=0.15)
    mean, second = world.by_image(learner, consensus.mean), written(world.worth)
    assert mean[120:] == pytest.approx(second[120:])
    assert mean[90:120] == pytest.approx((first if second.max() > 5 else (first + second) / 2)[90:120])


def test_the_way_that_a_scale_runs_does_not_change_which_ratings_are_asked_again(world):
    rows = world.rows(ORDINARY, world.stars[ORDINARY], "second.csv")  # as targets, of which higher is always better

    def asked_again(**settings):
        learner, raters = world.learn(rows, range=(1, 5), **settings)
        consensus = find_consensus(learner, raters, np.ones(len(rows)))
        return open_questions(learner.task, consensus)[0].tolist()

    expected = asked_again()
    assert len(expected) >= 10
    assert asked_again(lower_is_better=True) == expected


def reversed_stars(world, seed):
    stars = world.stars[ORDINARY]
    wrong = np.random.default_rng(seed).permutation(np.flatnonzero(np.isin(stars, (1, 5))))[:10]
    stars[wrong] = 6 - stars[wrong]
    return world.rows(ORDINARY, stars)


@pytest.mark.slow
def test_two_stars_from_another_source_leave_the_flags(world):
    stayed = []
    for seed in range(6):
        rows = reversed_stars(world, seed)[2:]
        after = world.flags(rows + world.rows([0, 1], world.stars[:2], "second.csv"))
        stayed += [flag in after for flag in world.flags(rows)]
    assert len(stayed) >= 50
    assert np.mean(stayed) >= 0.9
