"""Ratings and votes on one aspect teach about as much together as the better of the two does alone, or more."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from scipy.stats import spearmanr

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.config.training import TrainSettings
from curation_pipeline.encoders.info import MID, POOLED
from curation_pipeline.feedback.judgements import JUDGEMENTS_SCHEMA
from curation_pipeline.reward.fitting.head_training import train_head
from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.reward.fitting.weighting import RowWeighting
from curation_pipeline.reward.tasks.building import build_tasks
from curation_pipeline_tests.reward.generated import hashed, stored

IMAGES = 2000
WIDTH = 400  # enough features to put a few hundred votes in order, whatever they say
UNSEEN = np.arange(1500, IMAGES)


class MixedStudy:
    """Images whose worth is linear in their vectors, with simulated ratings and votes on all but the `UNSEEN`."""

    def __init__(self, folder):
        rng = np.random.default_rng(0)
        vectors = rng.normal(size=(IMAGES, WIDTH)) / np.arange(1, WIDTH + 1) ** 0.5
        worth = vectors @ rng.normal(size=WIDTH)
        self.worth = worth / worth.std()
        self.views = {POOLED: vectors, MID: vectors[:, :1]}
        self.embeddings, self.ids = stored(folder, vectors, self.views[MID])

    def rows(self, kind, count, noise):
        """Rows of the table `judgements`, from a rater who sees each image's worth with this much noise."""
        size = 2 if kind == "pair" else 1
        rng = np.random.default_rng(size)
        rows = []
        for images in rng.choice(UNSEEN[0], (count, size), replace=False):
            seen = rng.normal(self.worth[images], noise)
            target = seen == seen.max() if kind == "pair" else seen
            rows.append(self._row(kind, images, target))
        return rows

    def _row(self, kind, images, target):
        return {
            "sample_id": hashed((kind, images.tolist())),
            "kind": kind,
            "aspect": "reward",
            "source": f"{kind}.csv",
            "status": "ok",
            "weight": 1.0,
            "image_ids": [self.ids[image] for image in images],
            "target": target.astype(float).tolist(),
            "group": str(images[0]),
            "split": "train",
        }

    def fit(self, rows):
        """Returns the SRCC on the unseen images of a head that is tuned on these rows, and the gain of each scale."""
        table = pa.Table.from_pylist(rows, JUDGEMENTS_SCHEMA)
        feedback = [FeedbackSettings(kind=kind, path=f"{kind}.csv") for kind in ("rating", "pair")]
        feedback.append(FeedbackSettings(kind="rating", path="likes.csv", scale="likes"))
        (task,) = build_tasks(table, None, feedback, self.embeddings.info)
        learner = Learner(task, self.embeddings)
        trained = train_head(learner, task.train, RowWeighting(TrainSettings()), torch.device("cpu"))
        scores = trained.head({view: torch.tensor(vectors[UNSEEN]).float() for view, vectors in self.views.items()})
        return spearmanr(scores[:, 0, 0], self.worth[UNSEEN]).statistic, trained.fit.calibration.values[:, 0].exp()


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return MixedStudy(tmp_path_factory.mktemp("vectors"))


@pytest.mark.parametrize(("rating_count", "vote_count"), [(400, 60), (40, 600)], ids=["few votes", "few ratings"])
def test_ratings_with_votes_are_no_worse_than_either_alone(study, rating_count, vote_count):
    ratings = study.rows("rating", rating_count, noise=0.5)
    votes = study.rows("pair", vote_count, noise=0.5)
    best_alone = max(study.fit(rows)[0] for rows in (ratings, votes))

    together, gains = study.fit(ratings + votes)

    assert together > best_alone - 0.03
    assert 1 < gains[1] < 3  # the simulated rater's own is about 2.5


def test_the_gain_of_noisy_votes_falls(study):
    _, gains = study.fit(study.rows("rating", 200, noise=0.5) + study.rows("pair", 500, noise=6.0))
    assert gains[1] < 0.7


def test_ratings_with_likes_are_no_worse_than_alone(study):
    rows = study.rows("rating", 300, noise=0.5)
    ratings = rows[:100]
    likes = [row | {"source": "likes.csv", "target": [float(row["target"][0] > 0)]} for row in rows[100:]]

    together, gains = study.fit(ratings + likes)

    assert together > study.fit(ratings)[0]
    assert gains.max() < 2.5  # with a light penalty it runs to about 5
