"""The interface of a scorer, which is anything that gives images scores, and a checkpoint as one.

A *task* holds the judgements of one *aspect* (what is judged, such as quality) that one head predicts: a score, classes
or marked regions. Its `rows` are indices of those judgements, and each image of each judgement is an *entry*. An entry
has one *slot*, or for a mask one for each patch. An *item* is an image under a prompt or none.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from curation_pipeline.cli.compare.project_data import ProjectData, stored_embeddings
from curation_pipeline.core.config.loading import read_config
from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.encoders.embeddings import Embeddings, View, prompt_id
from curation_pipeline.errors import CurationError
from curation_pipeline.feedback.kinds.base import REGIONS, SCORE
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
from curation_pipeline.reward.checkpoints.scoring import score_items
from curation_pipeline.reward.checkpoints.training_keys import TrainingSetKeys, training_keys_of
from curation_pipeline.reward.tasks.items import Items
from curation_pipeline.reward.tasks.task import Task


class Scorer(ABC):
    """Something that gives images scores, of which higher is better.

    Attributes:
        name: What to call it in the output.
        trained_on: Hashes of the images and comparisons that it was trained on, or None if that cannot be told.
    """

    name: str
    trained_on: TrainingSetKeys | None = None

    @property
    @abstractmethod
    def aspects(self) -> Sequence[str]:
        """The aspects for which it has a score that says how good an image is."""

    @abstractmethod
    def scores_and_novelty(self, project: ProjectData, items: Items, aspect: str) -> tuple[np.ndarray, np.ndarray]:
        """Returns its scores of a project's items for one of its own aspects, and how unlike its training data each is.

        Both are [items], with NaN where it has no value.
        """

    def notes(self) -> Iterator[str]:
        """Yields what the user should know about this scorer, whatever it is compared on."""
        yield from ()

    def aspect_for(self, aspect: str, project_aspects: Collection[str]) -> str | None:
        """Returns the aspect of its own that stands for one of the project's, or None if there is none.

        That is the one of the same name. If it has only one aspect, and the project has none of that name, that one
        stands for any.
        """
        if aspect in self.aspects:
            return aspect
        if len(self.aspects) == 1 and self.aspects[0] not in project_aspects:
            return self.aspects[0]
        return None

    def can_predict(self, project: ProjectData, task: Task) -> bool:
        """Whether it can be tested on this task: the task predicts a score, of an aspect that it has."""
        return task.head == SCORE and self.aspect_for(task.aspect, project.aspects) is not None

    def predict(self, project: ProjectData, task: Task, rows: np.ndarray) -> np.ndarray:
        """Returns the rank of its score [entries, 1, 1] for each image of each of the task's judgements.

        Only the images of the given `rows` are scored, and the others get 0. One for which it has no score gets NaN.
        """
        aspect = self.aspect_for(task.aspect, project.aspects)
        assert aspect is not None, "`can_predict` was asked first"
        wanted_items = task.items_of(rows)
        scores, _ = self.scores_and_novelty(project, task.items.take(wanted_items), aspect)
        _, ranks = np.unique(scores, return_inverse=True)
        rank_of_item = np.zeros(len(task.items), np.float32)
        rank_of_item[wanted_items] = np.where(np.isnan(scores), np.nan, ranks)
        return rank_of_item[task.item, None, None]


class CheckpointScorer(Scorer):
    """A trained reward model as a scorer. It can also be tested on classes and masks, if it has heads for them."""

    def __init__(self, name: str, folder: Path, home_project: Path | None = None) -> None:
        """Loads the checkpoint in `folder`.

        `home_project` is the project that has it in use. Vectors in that project's cache need not be computed again.
        """
        self.name = name
        self.folder = folder
        self.checkpoint = Checkpoint.load(folder)
        self.trained_on = training_keys_of(folder)
        self._home_project = home_project

    @property
    def aspects(self) -> Sequence[str]:
        """The aspects for which the checkpoint has a head that predicts a score."""
        return [aspect for aspect in self.checkpoint.aspects if self.checkpoint.head(aspect, SCORE)]

    def notes(self) -> Iterator[str]:
        """Yields a warning if the checkpoint's encoder was never trained."""
        if self.checkpoint.encoder.untrained:
            yield f"The encoder of {self.name} has random weights."

    def can_predict(self, project: ProjectData, task: Task) -> bool:
        """Whether it has a head for this task. For masks, its encoder must also have the project's grid of patches."""
        if task.head == SCORE:
            return super().can_predict(project, task)
        if task.head == REGIONS and not project.vectors.has_same_patch_grid(self.checkpoint):
            return False
        return self.checkpoint.head(task.aspect, task.head) is not None

    def predict(self, project: ProjectData, task: Task, rows: np.ndarray) -> np.ndarray:
        """Returns [entries, slots, outputs] for the `rows`: ranks of scores, or the outputs for classes or masks."""
        if task.head == SCORE:
            return super().predict(project, task, rows)
        items = task.items.take(task.items_of(rows))
        embeddings = self._embeddings(project, items, task.name, with_patches=task.head == REGIONS)
        outputs = self.checkpoint.predict(task, embeddings, rows)
        assert outputs is not None, "`can_predict` was asked first"
        return outputs

    def scores_and_novelty(self, project: ProjectData, items: Items, aspect: str) -> tuple[np.ndarray, np.ndarray]:
        """Returns the checkpoint's score and novelty, both [items]. It embeds any items that no cache has."""
        with_one_head = replace(self.checkpoint, heads=[self.checkpoint.scoring_head(aspect)])
        embeddings = self._embeddings(project, items, aspect, with_patches=False)
        columns = score_items(with_one_head, embeddings, items, project.accelerator)[aspect]
        return columns["score"], columns["novelty"]

    def _embeddings(self, project: ProjectData, items: Items, purpose: str, *, with_patches: bool) -> Embeddings:
        """Returns the items' vectors from the checkpoint's encoder: its home project's, or else made in this project.

        `purpose` names the record by which this project's cache keeps those vectors.
        """
        if not with_patches:
            embeddings = self._embeddings_of_home_project(items)
            if embeddings:
                return embeddings
        use = f"compared-{json_digest(self.checkpoint.encoder.identity, purpose)[:12]}"
        return project.vectors.for_items(self.checkpoint, self.folder, use, [(items, with_patches)])

    def _embeddings_of_home_project(self, items: Items) -> Embeddings | None:
        """Returns the home project's vectors, if they are from the checkpoint's encoder and cover all the items."""
        if self._home_project is None:
            return None
        encoder = self.checkpoint.encoder
        ids_by_view = dict.fromkeys(encoder.image_views, items.image_ids)
        if any(head.spec.prompts for head in self.checkpoint.heads):
            prompts = [items.prompts[index] for index in np.unique(items.prompt) if index >= 0]
            ids_by_view |= dict.fromkeys(encoder.text_views, pack_ids(map(prompt_id, prompts)))
        with suppress(CurationError):  # the vectors can be made again, so nothing about that project is an error here
            embeddings = stored_embeddings(read_config(self._home_project))
            if embeddings and embeddings.info.same_as(encoder):
                lacks_some = any(embeddings.missing(View(view), ids) for view, ids in ids_by_view.items())
                return None if lacks_some else embeddings
        return None
