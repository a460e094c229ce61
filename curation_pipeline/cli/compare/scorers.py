"""What is compared: anything that gives images scores."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from curation_pipeline.cli.compare.project_data import ProjectData, embeddings_of
from curation_pipeline.core.config.loading import read_config
from curation_pipeline.core.errors import CurationError
from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.encoders.embeddings import Embeddings, View, prompt_id
from curation_pipeline.feedback.kinds.base import REGIONS, SCORE
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
from curation_pipeline.reward.checkpoints.scoring import score_items
from curation_pipeline.reward.checkpoints.training_keys import TrainingSetKeys, training_keys_of
from curation_pipeline.reward.tasks.items import Items
from curation_pipeline.reward.tasks.task import Task


class Scorer(ABC):
    name: str
    seen: TrainingSetKeys | None = None  # None where it cannot be told what it was trained on

    @property
    @abstractmethod
    def aspects(self) -> Sequence[str]:
        """Those whose scores say how good an image is."""

    @abstractmethod
    def scores(self, study: ProjectData, items: Items, aspect: str) -> tuple[np.ndarray, np.ndarray]:
        """Both [items]: the score for one of its own aspects, and the novelty. NaN where it has none."""

    def notes(self) -> Iterator[str]:
        yield from ()

    def aspect_for(self, aspect: str, known: Collection[str]) -> str | None:
        """Its own name for a project's aspect. An only aspect that the project does not know stands for any."""
        if aspect in self.aspects:
            return aspect
        return self.aspects[0] if len(self.aspects) == 1 and self.aspects[0] not in known else None

    def can_answer(self, study: ProjectData, task: Task) -> bool:
        return task.head == SCORE and self.aspect_for(task.aspect, [own.aspect for own in study.tasks]) is not None

    def outputs(self, study: ProjectData, task: Task, rows: np.ndarray) -> np.ndarray:
        """For all of the task's entries, with NaN where these rows have no score. Only the order counts."""
        aspect, wanted = self.aspect_for(task.aspect, [own.aspect for own in study.tasks]), task.items_of(rows)
        assert aspect is not None
        scores, ranks = self.scores(study, task.items.take(wanted), aspect)[0], np.zeros(len(task.items), np.float32)
        ranks[wanted] = np.where(np.isnan(scores), np.nan, np.unique(scores, return_inverse=True)[1])
        return ranks[task.item, None, None]


class Model(Scorer):
    def __init__(self, name: str, folder: Path, project: Path | None = None) -> None:
        """`project` is the one that has it in use, whose cache may spare embedding."""
        self.name, self.folder, self._project = name, folder, project
        self.checkpoint, self.seen = Checkpoint.load(folder), training_keys_of(folder)

    @property
    def aspects(self) -> Sequence[str]:
        return [aspect for aspect in self.checkpoint.aspects if self.checkpoint.head(aspect, SCORE)]

    def notes(self) -> Iterator[str]:
        if self.checkpoint.encoder.untrained:
            yield f"The encoder of {self.name} has random weights."

    def can_answer(self, study: ProjectData, task: Task) -> bool:
        if task.head == SCORE:
            return super().can_answer(study, task)
        fits = task.head != REGIONS or study.vectors.has_same_patch_grid(self.checkpoint)
        return fits and self.checkpoint.head(task.aspect, task.head) is not None

    def outputs(self, study: ProjectData, task: Task, rows: np.ndarray) -> np.ndarray:
        if task.head == SCORE:
            return super().outputs(study, task, rows)
        embeddings = self._embeddings(study, task.items.take(task.items_of(rows)), task.name, task.head == REGIONS)
        outputs = self.checkpoint.predict(task, embeddings, rows)
        assert outputs is not None, "`can_answer` was asked first"
        return outputs

    def scores(self, study: ProjectData, items: Items, aspect: str) -> tuple[np.ndarray, np.ndarray]:
        one_head = replace(self.checkpoint, heads=[self.checkpoint.scoring_head(aspect)])
        found = score_items(one_head, self._embeddings(study, items, aspect, False), items, study.accelerator)[aspect]
        return found["score"], found["novelty"]

    def _embeddings(self, study: ProjectData, items: Items, purpose: str, patches: bool) -> Embeddings:
        if not patches and (own := self._from_own_project(items)):
            return own
        use = f"compared-{json_digest(self.checkpoint.encoder.identity, purpose)[:12]}"
        return study.vectors.for_items(self.checkpoint, self.folder, use, [(items, patches)])

    def _from_own_project(self, items: Items) -> Embeddings | None:
        wanted = dict.fromkeys(self.checkpoint.encoder.image_views, items.image_ids)
        if any(head.spec.prompts for head in self.checkpoint.heads):
            prompts = pack_ids(prompt_id(items.prompts[index]) for index in np.unique(items.prompt) if index >= 0)
            wanted |= dict.fromkeys(self.checkpoint.encoder.text_views, prompts)
        with suppress(CurationError):
            found = embeddings_of(read_config(self._project)) if self._project else None
            if found and found.info.same_as(self.checkpoint.encoder):
                return None if any(found.missing(View(view), ids) for view, ids in wanted.items()) else found
        return None
