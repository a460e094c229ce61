"""From a project's stored judgements and embeddings to its learners."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.config.training import TrainSettings
from curation_pipeline.core.errors import ConfigError, InputError, Rejected, did_you_mean
from curation_pipeline.encoders.asset_outputs import StoredEmbeddings
from curation_pipeline.encoders.info import EncoderInfo
from curation_pipeline.feedback.cells import Cells, normalise_name
from curation_pipeline.feedback.judgements import JUDGEMENTS_SCHEMA, SET_ASIDE
from curation_pipeline.feedback.kinds.base import SCORE
from curation_pipeline.feedback.kinds.classes import CLASS
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.reward.arrays.factorising import factorise
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.reward.fitting.weighting import RowWeighting
from curation_pipeline.reward.heads.imported import ImportedHead
from curation_pipeline.reward.tasks.building import build_tasks
from curation_pipeline.reward.tasks.scale_matching import with_scales_matched
from curation_pipeline.reward.tasks.task import Task

_READ_BY_TASKS = [name for name in JUDGEMENTS_SCHEMA.names if name not in ("row", "reason", "rater")]


def build_learners(
    config: ProjectConfig,
    judgements: Judgements,
    images: StoredEmbeddings,
    prompts: StoredEmbeddings,
    scratch: Path | None,
) -> list[Learner]:
    """One for each task, even for one that has only held-out rows. Nothing is fitted yet."""
    if (embeddings := images.open(prompts)) is None:
        return []
    tasks = tasks_of(judgements, config.feedback, embeddings.info)
    imported = _imported_heads(config.resolve(config.start_from), tasks, embeddings.info) if config.start_from else {}
    options = prompts.encoder is not None, images.has_mirrored, config.losses.folds, config.seed
    return [Learner(task, embeddings, *options, imported.get(task.name), scratch) for task in tasks]


def trainable(learners: Sequence[Learner]) -> list[Learner]:
    return [learner for learner in learners if len(learner.task.train)]


def tasks_of(judgements: Judgements, feedback: Sequence[FeedbackSettings], encoder: EncoderInfo) -> list[Task]:
    return _tasks_in(judgements.table(_READ_BY_TASKS), judgements, feedback, encoder)


def _tasks_in(
    table: pa.Table, judgements: Judgements, feedback: Sequence[FeedbackSettings], encoder: EncoderInfo
) -> list[Task]:
    tasks = build_tasks(table, lambda: judgements.detail("attachment"), feedback, encoder)
    return [replace(with_scales_matched(task, feedback), versions=judgements.versions) for task in tasks]


def class_name_tasks(
    judgements: Judgements, feedback: Sequence[FeedbackSettings], encoder: EncoderInfo
) -> dict[str, Task]:
    """By aspect: classes that have scores, once more as plain classes, for a head that names them."""
    if not any(entry.scores for entry in feedback):
        return {}
    plain = [entry.model_copy(update={"scores": None, "loss": None}) for entry in feedback]
    table, taken = judgements.table(_READ_BY_TASKS), {task.name for task in tasks_of(judgements, feedback, encoder)}
    status = pc.if_else(pc.equal(table["kind"], CLASS.name), table["status"], SET_ASIDE)
    table = table.set_column(table.column_names.index("status"), "status", status)
    tasks = _tasks_in(table, judgements, plain, encoder)
    return {task.aspect: task for task in tasks if task.name not in taken}


def learner_for_task(learner: Learner, task: Task) -> Learner:
    """For another task, with the same features and folds."""
    return Learner(task, learner.embeddings, learner.prompts, learner.flip, learner.fold_count, learner.seed)


def raters_of(judgements: Judgements, task: Task) -> tuple[np.ndarray, list[str]]:
    """For each row of the task, an index into the raters' names, or -1 where it has no rater; and those names."""
    return factorise(judgements["rater"].take(task.table_rows))


def weighting_of(judgements: Judgements, task: Task, settings: TrainSettings) -> RowWeighting:
    if not (settings.weights or "").startswith("sqrt:"):
        return RowWeighting(settings)
    column, values = normalise_name((settings.weights or "").removeprefix("sqrt:")), np.ones(len(task.source))
    for row, record in zip(task.train, judgements.records(task.table_rows[task.train]), strict=True):
        where = f"{task.sources[task.source[row]].name}, row {judgements['row'][task.table_rows[row]]}"
        if column not in record:
            raise ConfigError(f"train.weights: {where} has no column '{column}'. {did_you_mean(column, record)}")
        try:
            values[row] = Cells(record).number(column)
            if values[row] < 0:
                raise Rejected(f"'{column}' is negative")
        except Rejected as problem:
            raise InputError(f"train.weights: {where}: {problem}.") from None
    return RowWeighting(settings, values)


def _imported_heads(folder: Path, tasks: Sequence[Task], encoder: EncoderInfo) -> dict[str, ImportedHead | None]:
    """By task name. The head starts the aspect of its own name, or the project's only one."""
    if not (scored := [task for task in tasks if task.head == SCORE]):
        return {}
    checkpoint = Checkpoint.load(folder)
    # An imported head reads only the first encoder's pooled vector.
    plain = {"beside": (), "preprocessing": encoder.preprocessing.with_detail(0), "detail_dim": 0, "int8": False}
    checkpoint.require_encoder(encoder.model_copy(update=plain | {"phrases": False}))
    head, aspects = checkpoint.heads[0], {task.aspect for task in scored}
    if "imported" not in checkpoint.lineage:
        raise ConfigError(
            "start_from takes a folder made by 'curation import-head'. To mine with another, use losses.checkpoint."
        )
    if len(aspects) > 1 and head.spec.aspect not in aspects:
        raise ConfigError(
            f"start_from is for the aspect '{head.spec.aspect}'. Import it with --aspect. "
            f"{did_you_mean(head.spec.aspect, aspects)}"
        )
    return {
        task.name: head.features.imported for task in scored if len(aspects) == 1 or task.aspect == head.spec.aspect
    }
