"""From a project's stored judgements and embeddings to its tasks and learners.

An *aspect* is what is judged, such as quality, and a *head* is the small model that predicts a score, classes or
regions for it. A *task* is the judgements, or *rows*, that one head learns from. A *learner* is a task with its
features and its folds for cross-validation. An *imported* head was trained elsewhere, and training starts from its
score.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.config.training import TrainSettings
from curation_pipeline.encoders.asset_outputs import StoredEmbeddings
from curation_pipeline.encoders.info import EncoderInfo
from curation_pipeline.errors import ConfigError, InputError, Rejected, did_you_mean
from curation_pipeline.feedback.app_answers import is_from_app
from curation_pipeline.feedback.cells import Cells, normalise_name
from curation_pipeline.feedback.judgements import JUDGEMENTS_SCHEMA, SET_ASIDE
from curation_pipeline.feedback.kinds.base import SCORE
from curation_pipeline.feedback.kinds.classes import CLASS
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.feedback.versions import Versions
from curation_pipeline.reward.arrays.factorising import factorise
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.reward.fitting.weighting import RowWeighting
from curation_pipeline.reward.heads.imported import ImportedHead
from curation_pipeline.reward.project_bases import ProjectBases, is_taught_in_app
from curation_pipeline.reward.tasks.building import build_tasks
from curation_pipeline.reward.tasks.rater_matching import with_raters_matched
from curation_pipeline.reward.tasks.scale_matching import with_scales_matched
from curation_pipeline.reward.tasks.task import Task

_TASK_COLUMNS = [name for name in JUDGEMENTS_SCHEMA.names if name not in ("row", "reason", "rater")]
_SQUARE_ROOT_PREFIX = "sqrt:"  # in `train.weights`, before the name of a column


def build_learners(
    config: ProjectConfig,
    judgements: Judgements,
    images: StoredEmbeddings,
    prompts: StoredEmbeddings,
    scratch: Path | None,
) -> list[Learner]:
    """Returns a learner for each task, even for one that has only held-out rows. Nothing is fitted yet.

    Args:
        images: What the pipeline's step `image_embeddings` gave. If it embedded nothing, there are no learners.
        prompts: What `prompt_embeddings` gave.
        scratch: A folder in which large features may be kept between processes.
    """
    embeddings = images.open(prompts)
    if embeddings is None:
        return []
    tasks = tasks_of(judgements, config.feedback, embeddings.info)
    imported = _imported_heads(config.resolve(config.start_from), tasks, embeddings.info) if config.start_from else {}
    app_sources = [entry.source for entry in config.feedback if is_from_app(entry)]
    bases = ProjectBases(embeddings, images, prompts, judgements, app_sources)
    learners = [
        Learner(
            task,
            embeddings,
            prompts=prompts.encoder is not None,
            flip=images.has_mirrored,
            fold_count=config.losses.folds,
            seed=config.seed,
            imported=imported.get(task.name),
            scratch=scratch,
            find_project_basis=partial(bases.for_task, task) if is_taught_in_app(task) else None,
        )
        for task in tasks
    ]
    for index, learner in enumerate(learners):
        learner.share_design(learners[:index])
    return learners


def trainable(learners: Sequence[Learner]) -> list[Learner]:
    """Returns the learners that have any training rows."""
    return [learner for learner in learners if len(learner.task.train)]


def learner_for_task(learner: Learner, task: Task) -> Learner:
    """Returns a new learner for another task, with this one's vectors and settings, but no imported head."""
    return Learner(task, learner.embeddings, learner.prompts, learner.flip, learner.fold_count, learner.seed)


def tasks_of(judgements: Judgements, feedback: Sequence[FeedbackSettings], encoder: EncoderInfo) -> list[Task]:
    """Returns a task for each aspect and head, in the order of the project file's `feedback` entries."""
    return _tasks_from_table(judgements.table(_TASK_COLUMNS), judgements, feedback, encoder)


def class_name_tasks(
    judgements: Judgements, feedback: Sequence[FeedbackSettings], encoder: EncoderInfo
) -> dict[str, Task]:
    """Returns, by aspect, a further task that learns the names of classes which the project file maps to `scores`.

    Such classes, as in good = 1 and bad = 0, otherwise teach only a score. An aspect that has a task of plain classes
    already is left out.
    """
    if not any(entry.scores for entry in feedback):
        return {}
    existing_names = {task.name for task in tasks_of(judgements, feedback, encoder)}
    table = judgements.table(_TASK_COLUMNS)
    only_classes = pc.if_else(pc.equal(table["kind"], CLASS.name), table["status"], SET_ASIDE)
    table = table.set_column(table.column_names.index("status"), "status", only_classes)
    without_scores = [entry.model_copy(update={"scores": None, "loss": None}) for entry in feedback]
    tasks = _tasks_from_table(table, judgements, without_scores, encoder)
    return {task.aspect: task for task in tasks if task.name not in existing_names}


def raters_of(judgements: Judgements, task: Task) -> tuple[np.ndarray, list[str]]:
    """Returns for each row of the task an index into the raters' names, or -1 for no rater; and those names."""
    return factorise(judgements["rater"].take(task.table_rows))


def weighting_of(judgements: Judgements, task: Task, settings: TrainSettings) -> RowWeighting:
    """Returns how the task's rows are weighted, with the values of the column that `train.weights` may name.

    It raises ConfigError if a training row lacks that column, and InputError if a value is negative or no number.
    """
    if not settings.weights or not settings.weights.startswith(_SQUARE_ROOT_PREFIX):
        return RowWeighting(settings)
    column = normalise_name(settings.weights.removeprefix(_SQUARE_ROOT_PREFIX))
    values = np.ones(len(task.source))
    for row, record in zip(task.train, judgements.records(task.table_rows[task.train]), strict=True):
        where = f"{task.sources[task.source[row]].name}, row {judgements['row'][task.table_rows[row]]}"
        if column not in record:
            raise ConfigError(f"train.weights: {where} has no column '{column}'. {did_you_mean(column, record)}")
        try:
            values[row] = Cells(record).number(column)
        except Rejected as problem:
            raise InputError(f"train.weights: {where}: {problem}.") from None
        if values[row] < 0:
            raise InputError(f"train.weights: {where}: '{column}' is negative.")
    return RowWeighting(settings, values)


def _tasks_from_table(
    table: pa.Table, judgements: Judgements, feedback: Sequence[FeedbackSettings], encoder: EncoderInfo
) -> list[Task]:
    """Builds tasks from `table`, which has the rows of `judgements` in their order, perhaps with another status."""
    tasks = build_tasks(table, lambda: judgements.detail("attachment"), feedback, encoder)
    return [with_matches_found(task, feedback, lambda: judgements["rater"], judgements.versions) for task in tasks]


def with_matches_found(
    task: Task, feedback: Sequence[FeedbackSettings], read_raters: Callable[[], pa.ChunkedArray], versions: Versions
) -> Task:
    """Tells a new task which of its raters and sources share a scale, and which images are versions of one picture.

    `read_raters` gives the column `rater` of the table that the task was built from.
    """
    return replace(with_scales_matched(with_raters_matched(task, read_raters), feedback), versions=versions)


def _imported_heads(folder: Path, tasks: Sequence[Task], encoder: EncoderInfo) -> dict[str, ImportedHead | None]:
    """Returns the imported head in `folder`, the setting `start_from`, under the name of the task that starts from it.

    That is the task that learns a score for the head's own aspect, or the only task that learns a score. The result is
    empty if no task learns one. It raises ConfigError if the checkpoint was not imported or fits no task, and
    EncoderError if it is for another encoder.
    """
    score_tasks = {task.aspect: task for task in tasks if task.head == SCORE}
    if not score_tasks:
        return {}
    checkpoint = Checkpoint.load(folder)
    checkpoint.require_encoder(_plain_first_encoder(encoder))
    if "imported" not in checkpoint.lineage:
        raise ConfigError(
            "start_from takes a folder made by 'curation import-head'. To mine with another, use losses.checkpoint."
        )
    head = checkpoint.heads[0]
    aspect = head.spec.aspect if len(score_tasks) > 1 else next(iter(score_tasks))
    if aspect not in score_tasks:
        raise ConfigError(
            f"start_from is for the aspect '{aspect}'. Import it with --aspect. {did_you_mean(aspect, score_tasks)}"
        )
    return {score_tasks[aspect].name: head.features.imported}


def _plain_first_encoder(encoder: EncoderInfo) -> EncoderInfo:
    """Returns the first encoder's description with every option switched off, as an imported head records it.

    Such a head reads only the encoder's usual, pooled vector, so the other encoders and the options play no part.
    """
    plain = {
        "beside": (),
        "preprocessing": encoder.preprocessing.with_detail(0),
        "detail_dim": 0,
        "int8": False,
        "phrases": False,
    }
    return encoder.model_copy(update=plain)
