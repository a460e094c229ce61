"""Training a candidate checkpoint: a head for each task, and then the encoder if it is to be fine-tuned.

The checkpoint is a *candidate* until it is chosen to replace the one in use. A *head* is a small model on the encoder's
vectors, for one *aspect*, such as quality. A *task* is the judgements, or *rows*, that one head learns from. Its `Arms`
are the ways to choose training rows among them: all, those whose labels are not flagged as likely mistakes, or the
*hard subset* of those most worth training on. A checkpoint's *lineage* records how it was made, with a summary of each
head's training under "heads".
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch

from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.config.training import TrainSettings
from curation_pipeline.core.progress import log
from curation_pipeline.core.store.layout import BEST_FOLDER, FITS_FILE, LAST_FOLDER, SEEN_FILE, TUNED_WEIGHTS_FILE
from curation_pipeline.core.store.schemas import EVALUATION_SCHEMA, TRAINING_SCHEMA
from curation_pipeline.encoders.info import EncoderInfo
from curation_pipeline.errors import ConfigError
from curation_pipeline.evaluation.audit.measuring import run_audit
from curation_pipeline.evaluation.caveats import finetuning_caveats
from curation_pipeline.evaluation.evaluator import Evaluator
from curation_pipeline.evaluation.headlines import leading_headlines
from curation_pipeline.evaluation.sentences import figure_text
from curation_pipeline.evaluation.shortcut.finder import ShortcutFinder
from curation_pipeline.evaluation.skill import measure_skill
from curation_pipeline.evaluation.verdict.from_table import verdicts_from_table
from curation_pipeline.evaluation.verdict.stored import encode_verdicts
from curation_pipeline.feedback.kinds.base import SCORE
from curation_pipeline.feedback.splits.assignment import VAL
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.mining.arms import Arms
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint, calibration_records
from curation_pipeline.reward.checkpoints.stored import TrainedCheckpoint
from curation_pipeline.reward.checkpoints.training_keys import TrainingSetKeys
from curation_pipeline.reward.checkpoints.vectors import CheckpointVectors
from curation_pipeline.reward.fitting.fit_files import encode_fits
from curation_pipeline.reward.fitting.head_training import TrainedHead, train_head
from curation_pipeline.reward.fitting.weighting import RowWeighting
from curation_pipeline.reward.project_learners import class_name_tasks, learner_for_task
from curation_pipeline.reward.tasks.task import Task
from curation_pipeline.training.encoder_files import encoder_files
from curation_pipeline.training.finetune.job import FinetuneResult
from curation_pipeline.training.finetune.launch import HeadRows, fine_tune
from curation_pipeline.training.model_card import model_card
from curation_pipeline.training.novelty import add_novelty

_PREVIEW_COLUMNS = ("data", "rows", "architecture", "l2")


class _HeadWithRows(NamedTuple):
    """A head that was trained on frozen features, and the rows that fine-tuning would go on with."""

    trained: TrainedHead
    rows: HeadRows


@dataclass
class _Draft:
    """A checkpoint that is trained but not yet measured, with what is to be stored beside it.

    Attributes:
        checkpoint: The model.
        folder: Holds its encoder's fine-tuned weights, if it has any.
        curve: The rows of the table `training`: the losses by step.
        files: Further files of the checkpoint's folder by name, as bytes or as a path to link to.
        metadata: What to add to the metadata that Dagster shows for the checkpoint.
    """

    checkpoint: Checkpoint
    folder: Path
    curve: list[dict[str, Any]]
    files: dict[str, Any]
    metadata: dict[str, Any] = field(default_factory=dict)


def train_candidate(
    config: ProjectConfig,
    judgements: Judgements,
    arms_by_task: Sequence[Arms],
    vectors: CheckpointVectors,
    evaluator: Evaluator,
    lineage: dict[str, Any],
    jobs_folder: Path,
    encoder_copies: Path,
) -> TrainedCheckpoint:
    """Trains a checkpoint, measures it, and returns it with its model card, ready to be stored.

    Args:
        config: The project's settings.
        judgements: Its feedback.
        arms_by_task: For each task, its features and the choices of training rows.
        vectors: Gives a checkpoint the cached vectors of its own encoder.
        evaluator: Measures the result on held-out judgements.
        lineage: What the checkpoint is to record of its inputs and settings.
        jobs_folder: Where fine-tuning keeps its state.
        encoder_copies: Where copies of local encoders are kept.
    """
    learners = [arms.learner for arms in arms_by_task]
    encoder = learners[0].embeddings.info
    class_name_task_by_aspect = class_name_tasks(judgements, config.feedback, encoder)
    heads: list[_HeadWithRows] = []
    for arms in arms_by_task:
        heads += _train_heads(arms, class_name_task_by_aspect, config.train, vectors.embedder.accelerator.device)

    files: dict[str, Any] = encoder_files(vectors.embedder, encoder, encoder_copies)
    files[SEEN_FILE] = TrainingSetKeys.of_tasks(learner.task for learner in learners).encode()
    curve = [{"head": rows.task.name} | point for trained, rows in heads for point in trained.curve]
    draft = _Draft(_checkpoint_of(heads, encoder, lineage), jobs_folder, curve, files)
    if config.train.mode == "finetune":
        result = fine_tune(config, judgements, draft.checkpoint, [head.rows for head in heads], vectors, jobs_folder)
        draft = _with_tuned_encoder(draft, result)

    checkpoint = draft.checkpoint
    for arms in arms_by_task:
        _record_skill(arms, checkpoint, draft.folder, vectors)
    scoring_tasks = _scoring_task_by_aspect(checkpoint, [head.rows.task for head in heads])
    add_novelty(checkpoint, scoring_tasks, draft.folder, vectors)
    checkpoint.audit = run_audit(checkpoint, scoring_tasks, draft.folder, vectors)
    shortcuts = ShortcutFinder(judgements, vectors.images, config.feedback)
    figures = evaluator.measure_checkpoint(checkpoint, draft.folder, shortcuts)
    evaluation = pa.Table.from_pylist(figures, EVALUATION_SCHEMA)
    checkpoint.lineage = checkpoint.lineage | {"verdicts": encode_verdicts(verdicts_from_table(evaluation))}

    return TrainedCheckpoint(
        checkpoint,
        model_card(checkpoint, figures),
        pa.Table.from_pylist(draft.curve, TRAINING_SCHEMA),
        metadata=draft.metadata | _metadata(checkpoint, evaluation),
        beside=draft.files | {FITS_FILE: encode_fits(learners)},
        preview=_preview(checkpoint),
    )


def _train_heads(
    arms: Arms, class_name_task_by_aspect: Mapping[str, Task], settings: TrainSettings, device: torch.device
) -> Iterator[_HeadWithRows]:
    """Trains and yields the head of one task, on the arm that `train.data` names, or for "auto" on the best one.

    If the task's score is learned from classes, such as good = 1 and bad = 0, a second head follows, which names the
    class. It raises ConfigError if the arm has no rows.
    """
    task = arms.learner.task
    arm = settings.training_data
    figure_by_arm: dict[str, float] = {}
    if arm == "auto":
        arm, figure_by_arm = arms.best_training_data()
    rows = arms.training_rows(arm)
    if not len(rows):
        raise ConfigError(
            f"train.data is '{arm}', which holds no judgement for '{task.name}'. Select more, "
            "or set train.data to auto or all."
        )
    held_out = np.zeros(0, int)
    if settings.mode == "finetune":
        rows, held_out = arms.learner.early_stopping_split(rows)
    trained = train_head(arms.learner, rows, arms.weighting, device)
    trained.summary |= {"data": arm, "validation": figure_by_arm}
    yield _HeadWithRows(trained, HeadRows(task, rows, held_out))

    naming_task = class_name_task_by_aspect.get(task.aspect)
    if task.head != SCORE or not naming_task:
        return
    naming_rows = _same_judgements(task, rows, naming_task)
    if len(naming_rows):
        learner = learner_for_task(arms.learner, naming_task)
        trained = train_head(learner, naming_rows, RowWeighting(TrainSettings(head="linear")), device)
        trained.summary |= {"data": arm, "validation": {}, "derived": "the class's name"}
        yield _HeadWithRows(trained, HeadRows(naming_task, naming_rows, _same_judgements(task, held_out, naming_task)))


def _same_judgements(task: Task, rows: np.ndarray, other_task: Task) -> np.ndarray:
    """Returns the rows of `other_task` that come from the same judgements as these rows of `task`."""
    return np.flatnonzero(np.isin(other_task.table_rows, task.table_rows[rows]))


def _checkpoint_of(heads: Sequence[_HeadWithRows], encoder: EncoderInfo, lineage: dict[str, Any]) -> Checkpoint:
    """Puts the heads together, and adds a summary of each one's training to the lineage."""
    summaries = {rows.task.name: trained.summary for trained, rows in heads}
    calibration = [record for trained, _ in heads for record in calibration_records(trained.fit.calibration)]
    return Checkpoint(encoder, [trained.head for trained, _ in heads], calibration, lineage | {"heads": summaries})


def _with_tuned_encoder(start: _Draft, result: FinetuneResult) -> _Draft:
    """Returns the draft of fine-tuning's best step. Its files include the last step's whole checkpoint, in `last/`."""
    progress = {"steps": result.steps, "best_step": result.best_step}
    for sentence in finetuning_caveats(progress):
        log.warning(sentence)
    lineage = start.checkpoint.lineage | {"finetune": progress}
    best_folder = result.folder / BEST_FOLDER

    last_weights = {TUNED_WEIGHTS_FILE: result.folder / LAST_FOLDER / TUNED_WEIGHTS_FILE}
    files_of_last = {**replace(result.last, lineage=lineage).files(), **start.files, **last_weights}
    files = start.files | {TUNED_WEIGHTS_FILE: best_folder / TUNED_WEIGHTS_FILE}
    files |= {f"{LAST_FOLDER}/{name}": content for name, content in files_of_last.items()}
    return _Draft(
        checkpoint=replace(result.best, lineage=lineage),
        folder=best_folder,
        curve=[{"head": "fine-tuning"} | point for point in result.curve],
        files=files,
        metadata=progress | {"job": result.folder.name},
    )


def _record_skill(arms: Arms, checkpoint: Checkpoint, folder: Path, vectors: CheckpointVectors) -> None:
    """Adds "skill" to the summary of the task's head: its best held-out metric, and whether that beats chance.

    It is None if nothing can be measured. It later helps to decide whether the candidate is used.
    """
    task = arms.learner.task
    summary = checkpoint.lineage["heads"][task.name]
    validation_outputs = None
    is_plain_linear_head = not checkpoint.base and summary["architecture"] == "linear"
    if not is_plain_linear_head:
        rows = task.rows_of(VAL)
        embeddings = vectors.for_rows(checkpoint, folder, "skill", [(task, rows)])
        validation_outputs = checkpoint.predict(task, embeddings, rows)
    summary["skill"] = measure_skill(arms, summary["data"], validation_outputs)


def _scoring_task_by_aspect(checkpoint: Checkpoint, tasks: Sequence[Task]) -> dict[str, Task]:
    """Returns for each aspect the task of the head that gives its score. An aspect may have other heads too."""
    by_name = {task.name: task for task in tasks}
    return {aspect: by_name[f"{aspect}/{checkpoint.scoring_head(aspect).spec.head}"] for aspect in checkpoint.aspects}


def _metadata(checkpoint: Checkpoint, evaluation: pa.Table) -> dict[str, Any]:
    """Returns what later steps need to know of a checkpoint without loading it. "figures" are its main metrics."""
    summaries = checkpoint.lineage["heads"]
    return {
        "computed": len(checkpoint.heads),
        "encoder": checkpoint.encoder.label,
        "untrained": checkpoint.encoder.untrained,
        "data": ", ".join(dict.fromkeys(summary["data"] for summary in summaries.values())),
        "training_rows": sum(summary["rows"] for summary in summaries.values() if not summary.get("derived")),
        "heads": summaries,
        "audit": checkpoint.audit,
        "figures": [figure_text(headline.row) for headline in leading_headlines(evaluation)],
    }


def _preview(checkpoint: Checkpoint) -> pa.Table:
    """Returns a row for each head, for Dagster's UI."""
    rows = []
    for name, summary in checkpoint.lineage["heads"].items():
        rows.append({"head": name} | {column: summary[column] for column in _PREVIEW_COLUMNS})
    return pa.Table.from_pylist(rows)
