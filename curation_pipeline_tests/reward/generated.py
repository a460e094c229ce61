"""Tasks on generated vectors, for tests that need more rows than real images could give quickly."""

import hashlib

import numpy as np
import pyarrow as pa
import torch

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.store.cache import VectorCache
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.encoders.embeddings import Embeddings, View
from curation_pipeline.encoders.info import MID, POOLED, EncoderInfo
from curation_pipeline.encoders.preprocessing import Preprocessing
from curation_pipeline.feedback.judgements import JUDGEMENTS_SCHEMA
from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.reward.tasks.building import build_tasks

PREPROCESSING = Preprocessing(
    resize=(8, 8), crop=(8, 8), fit="squash", interpolation="bicubic", mean=(0.5,) * 3, std=(0.5,) * 3
)


def as_pixels(images):
    """PIL images of one size as a float tensor [n, 3, h, w] in 0..1."""
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255


def hashed(name):
    """An id for an image or a judgement."""
    return hashlib.sha256(str(name).encode()).hexdigest()


def stored(folder, pooled, mid=None):
    """Embeddings in which image n has row n of the arrays, and the images' ids."""
    mid = pooled[:, :1] if mid is None else mid
    sizes = {"pooled_dim": pooled.shape[1], "mid_dim": mid.shape[1], "patch_dim": 1, "grid": (1, 1)}
    info = EncoderInfo(name="g", weights="g", untrained=True, preprocessing=PREPROCESSING, logit_scale=None, **sizes)
    embeddings, ids = Embeddings(VectorCache(folder), info), [hashed(number) for number in range(len(pooled))]
    for view, vectors in ((POOLED, pooled), (MID, mid)):
        embeddings.space(View(view)).add(pack_ids(ids), vectors)
    return embeddings, ids


def training_features(learner, side=0):
    """The features [training rows, columns] of each row's first or second image, without the bias."""
    task = learner.task
    return learner.design.rows(task.item[task.offsets[task.train] + side])[:, 0, :-1].numpy()


class Study:
    """Images whose worth is linear in their vectors, and noisy judgements of them. Four images make a group."""

    def __init__(self, folder, images=2400, width=20):
        rng = np.random.default_rng(0)
        mid = rng.normal(size=(images, width))
        self.worth = mid[:, :4].sum(1)
        self.embeddings, self.ids = stored(folder, rng.normal(size=(images, 8)), mid)

    def rows(self, count, kind="pair", *, one_pool=False, seed=0):
        """Rows of the table `judgements`: ratings, or pairs within a group or within `one_pool` of all images."""
        rng, size = np.random.default_rng(seed), len(self.ids) if one_pool else 4
        rows = []
        for number, first in enumerate(rng.integers(len(self.ids), size=count).tolist()):
            second = first // size * size + (first + int(rng.integers(1, size))) % size
            won = float(self.worth[first] - self.worth[second] > rng.logistic())
            images = [first, second] if kind == "pair" else [first]
            rows.append(
                {
                    "sample_id": hashed((seed, number)),
                    "kind": kind,
                    "image_ids": [self.ids[image] for image in images],
                    "target": [won, 1 - won] if kind == "pair" else [rng.normal(self.worth[first])],
                    "group": str(first // 4),
                    "split": "val" if first // 4 % 10 == 0 else "train",
                }
            )
        return rows

    def learner(self, rows, **options):
        """A learner for these rows, with two folds unless the options say otherwise."""
        common = {"aspect": "reward", "source": "labels.csv", "status": "ok", "weight": 1.0}
        table = pa.Table.from_pylist([common | row for row in rows], JUDGEMENTS_SCHEMA)
        feedback = [FeedbackSettings(kind=rows[0]["kind"], path="labels.csv")]
        (task,) = build_tasks(table, None, feedback, self.embeddings.info)
        return Learner(task, self.embeddings, **{"fold_count": 2} | options)
