"""Training a head on the app's answers as a run does, and scoring every image with it from the features in memory.

A *head* is the small model that predicts a score or a class. A *task* holds the judgements, or *rows*, that it learns
from, and a *learner* is a task with its features and its folds. A *feature row* is a position in `ImageFeatures`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch

from curation_pipeline.app.features import ImageFeatures, positions_in
from curation_pipeline.app.scoring.answer_table import AnswerTable
from curation_pipeline.core.config.answers import LABELLING_WAYS
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.reward.fitting.head_training import TrainedHead, train_head
from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.reward.fitting.weighting import RowWeighting
from curation_pipeline.reward.project_learners import with_matches_found
from curation_pipeline.reward.tasks.building import build_tasks


@dataclass(frozen=True)
class LiveFit:
    """A linear head on the app's answers alone.

    Attributes:
        features: Of all embedded images, with the user's words if the head has them.
        learner: The answers as a task, from which heads can be fitted to any part of them.
        trained: The head that has learned from all its training rows.
    """

    features: ImageFeatures
    learner: Learner
    trained: TrainedHead

    @classmethod
    def of(cls, answers: AnswerTable, features: ImageFeatures, config: ProjectConfig) -> Self | None:
        """Trains the head that these answers teach, which must all be for one. Returns None if none of them trains."""
        table = answers.table
        embeddings = features.embeddings
        tasks = build_tasks(table, lambda: table["label"], answers.entries, embeddings.info)  # the app has no masks
        if not tasks or not len(tasks[0].train):
            return None
        task = with_matches_found(tasks[0], answers.entries, lambda: table["rater"], answers.versions)
        learner = Learner(
            task,
            embeddings,
            prompts=False,
            fold_count=config.losses.folds,
            seed=config.seed,
            find_project_basis=lambda: features.basis,
        )
        learner.design.use_known_columns(features.columns_of(positions_in(features.ids, task.items.image_ids)))
        settings = config.train.model_copy(update={"head": "linear", "weights": None})
        return cls(features, learner, train_head(learner, task.train, RowWeighting(settings), torch.device("cpu")))

    @property
    def answer_count(self) -> int:
        """How many answers it has learned from."""
        return len(self.learner.task.train)

    @property
    def is_rating(self) -> bool:
        """Whether its scores are on a rating scale: that of the stars, or without stars that of the likes."""
        return self.trained.head.spec.scale is not None

    @property
    def in_stars(self) -> bool:
        """Whether its scores are on the scale of the stars."""
        task = self.learner.task
        return task.sources[task.scales.reference_source].stated_ratings == LABELLING_WAYS["stars"]["range"]

    @cached_property
    def outputs(self) -> np.ndarray:
        """[feature rows, outputs]: the head's raw output for a score, or its log-odds for each class."""
        weights = self.trained.fit.weights.numpy()
        return self.features.times(weights[:-1]) + weights[-1]

    @cached_property
    def scores(self) -> np.ndarray:
        """[feature rows]: the scores as users get them."""
        return self.trained.head.scores(torch.from_numpy(self.outputs)[:, None]).numpy()
