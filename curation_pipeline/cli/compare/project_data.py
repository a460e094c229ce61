"""What a project's last run has stored, as a comparison reads it. Each part is loaded when first needed.

An *asset* is a step of the pipeline, such as `raw_images`. An *aspect* is what is judged, such as quality, and a *head*
is the small model that predicts its score, its classes or its marked regions.
"""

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
    """A project's stored images, feedback and vectors, with a device on which to compute any vectors that it lacks."""

    def __init__(self, run: Run, accelerator: Accelerator) -> None:
        self.config = run.config
        self.accelerator = accelerator
        self._run = run

    @cached_property
    def images(self) -> RawImages:
        """The project's image files."""
        return _load_output(self.config, "raw_images", RawImages)

    @cached_property
    def judgements(self) -> Judgements:
        """The project's feedback, with a row for each label that was read. Those of deleted images are set aside."""
        return _load_output(self.config, "judgements", Judgements).without_departed()

    @cached_property
    def image_finder(self) -> ImageFinder:
        """Finds the project's images by the names that a table gives them."""
        return ImageFinder(self.images.table(), self._run.inputs.sources)

    @cached_property
    def vectors(self) -> CheckpointVectors:
        """Gives the vectors that any checkpoint needs of these images, and embeds them if it has another encoder."""
        prompt_embeddings = _load_output(self.config, "prompt_embeddings", StoredEmbeddings)
        has_prompt_vectors = prompt_embeddings.encoder is not None
        embedder = self._run.embedder(self.accelerator)
        return CheckpointVectors(stored_embeddings(self.config), has_prompt_vectors, embedder, self.images)

    @cached_property
    def tasks(self) -> list[Task]:
        """The usable feedback as arrays, for each aspect and each head that predicts it."""
        embeddings = self.vectors.project_embeddings
        if not embeddings or not len(self.judgements):
            return []
        return tasks_of(self.judgements, self.config.feedback, embeddings.info)

    @property
    def aspects(self) -> set[str]:
        """The aspects that have usable feedback."""
        return {task.aspect for task in self.tasks}

    @cached_property
    def consensus(self) -> pa.Table:
        """The raters' consensus on each judged image, prompt and aspect. It is empty until `review_queue` has run."""
        if not self._run.work.latest("review_queue"):
            return CONSENSUS_SCHEMA.empty_table()
        return Project(self.config).table(CONSENSUS_TABLE)

    def with_other_versions(self, trained_on: TrainingSetKeys | None, checkpoint: Path) -> TrainingSetKeys | None:
        """Returns a checkpoint's training set, widened by this project's labelled copies and crops of its images.

        `trained_on` has the hashes of what the checkpoint in that folder was trained on. None, for unknown, is returned
        as it is.
        """
        labelled_ids = np.concatenate([task.items.image_ids for task in self.tasks])
        min_similarity = self.config.review.duplicate_cosine
        search_folder = self._run.work.path / TRAINED_VERSION_SEARCH_FOLDER
        return seen_with_versions(trained_on, checkpoint, labelled_ids, self._run.cache, min_similarity, search_folder)

    def picture_numbers(self, image_ids: Iterable[str]) -> np.ndarray:
        """Returns a number for each image, which the versions of one picture share, such as its copies and crops."""
        issues = self._run.work.latest("image_issues")
        return picture_numbers(pack_ids(image_ids), issues.table() if issues else None)


@contextmanager
def open_project_data(config: ProjectConfig) -> Iterator[ProjectData]:
    """Locks a project as a run does, and yields its data.

    So it waits for a run that is going, and `curation gc` cannot remove the vectors that a comparison adds meanwhile.
    """
    run = Run(config)
    with run.locked(), Accelerator(config.compute) as accelerator:
        yield ProjectData(run, accelerator)


def stored_embeddings(config: ProjectConfig) -> Embeddings | None:
    """Opens the vectors of a project's images and prompts as its last run left them, or returns None if it has none."""
    image_embeddings = _load_output(config, "image_embeddings", StoredEmbeddings)
    prompt_embeddings = _load_output(config, "prompt_embeddings", StoredEmbeddings)
    return image_embeddings.open(prompt_embeddings)


def _load_output(config: ProjectConfig, asset: str, as_type: type[T]) -> T:
    """Opens an asset's latest stored output, as an instance of `as_type`."""
    return store_for(config, asset).load(asset, as_type)
