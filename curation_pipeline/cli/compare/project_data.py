"""What a project has stored, as a comparison reads it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa

from curation_pipeline.assets.engine.run import Run
from curation_pipeline.assets.graph import store_for
from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.store.layout import TRAINED_VERSION_SEARCH_FOLDER
from curation_pipeline.core.store.schemas import CONSENSUS_SCHEMA, CONSENSUS_TABLE
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.encoders.asset_outputs import StoredEmbeddings
from curation_pipeline.encoders.embeddings import Embeddings
from curation_pipeline.feedback.names.lookup import ImageFinder
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.feedback.versions import picture_numbers
from curation_pipeline.images.raw_images_output import RawImages
from curation_pipeline.mining.image_issues.trained_versions import seen_with_versions
from curation_pipeline.project import Project
from curation_pipeline.reward.checkpoints.training_keys import TrainingSetKeys
from curation_pipeline.reward.checkpoints.vectors import CheckpointVectors
from curation_pipeline.reward.project_learners import tasks_of
from curation_pipeline.reward.tasks.task import Task

T = TypeVar("T")


class ProjectData:
    def __init__(self, run: Run, accelerator: Accelerator) -> None:
        self.config, self.accelerator, self._run = run.config, accelerator, run

    @cached_property
    def images(self) -> RawImages:
        return _load(self.config, "raw_images", RawImages)

    @cached_property
    def judgements(self) -> Judgements:
        return _load(self.config, "judgements", Judgements)

    @cached_property
    def names(self) -> ImageFinder:
        return ImageFinder(self.images.table(), self._run.inputs.sources)

    @cached_property
    def vectors(self) -> CheckpointVectors:
        prompts = _load(self.config, "prompt_embeddings", StoredEmbeddings)
        embedder = self._run.embedder(self.accelerator)
        return CheckpointVectors(embeddings_of(self.config), prompts.encoder is not None, embedder, self.images)

    @cached_property
    def tasks(self) -> list[Task]:
        frozen = self.vectors.project_embeddings
        return tasks_of(self.judgements, self.config.feedback, frozen.info) if frozen and len(self.judgements) else []

    def with_versions(self, seen: TrainingSetKeys | None, checkpoint: Path) -> TrainingSetKeys | None:
        """What a checkpoint has `seen`, with the versions of that among this project's labelled images."""
        labelled = np.concatenate([task.items.image_ids for task in self.tasks])
        min_similarity = self.config.review.duplicate_cosine
        memo = self._run.work.path / TRAINED_VERSION_SEARCH_FOLDER
        return seen_with_versions(seen, checkpoint, labelled, self._run.cache, min_similarity, memo)

    def pictures(self, image_ids: Iterable[str]) -> np.ndarray:
        """[n]: a number that the versions of one picture share."""
        issues = self._run.work.latest("image_issues")
        return picture_numbers(pack_ids(image_ids), issues.table() if issues else None)

    @cached_property
    def consensus(self) -> pa.Table:
        is_reviewed = self._run.work.latest("review_queue")
        return Project(self.config).table(CONSENSUS_TABLE) if is_reviewed else CONSENSUS_SCHEMA.empty_table()


@contextmanager
def open_study(config: ProjectConfig) -> Iterator[ProjectData]:
    """Waits for a run of the project, and keeps cleaning away from what other encoders add to its cache."""
    run = Run(config)
    with run.locked(), Accelerator(config.compute) as accelerator:
        yield ProjectData(run, accelerator)


def embeddings_of(config: ProjectConfig) -> Embeddings | None:
    images, prompts = (_load(config, name, StoredEmbeddings) for name in ("image_embeddings", "prompt_embeddings"))
    return images.open(prompts)


def _load(config: ProjectConfig, asset: str, annotation: type[T]) -> T:
    return store_for(config, asset).load(asset, annotation)
