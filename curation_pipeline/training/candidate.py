"""Training a checkpoint: a head for each task, then the encoder if it is to be fine-tuned."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.config.training import TrainSettings
from curation_pipeline.core.errors import ConfigError
from curation_pipeline.core.progress import log
from curation_pipeline.core.store.layout import BEST_FOLDER, FITS_FILE, LAST_FOLDER, SEEN_FILE, TUNED_WEIGHTS_FILE
from curation_pipeline.core.store.schemas import EVALUATION_SCHEMA, TRAINING_SCHEMA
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
from curation_pipeline.training.finetune.job import Rows, fine_tune
from curation_pipeline.training.model_card import model_card
from curation_pipeline.training.novelty import add_novelty


def train_candidate(
    config: ProjectConfig,
    judgements: Judgements,
    every_arms: Sequence[Arms],
    vectors: CheckpointVectors,
    evaluator: Evaluator,
    lineage: dict[str, Any],
    jobs: Path,
    encoder_copies: Path,
) -> TrainedCheckpoint:
    """`jobs` and `encoder_copies` are folders to work in."""
    encoder, device = every_arms[0].learner.embeddings.info, vectors.embedder.accelerator.device
    named = class_name_tasks(judgements, config.feedback, encoder)
    trained = [own for arms in every_arms for own in _train_task(arms, named, config.train, device)]
    heads = {head.calibration.task.name: head for head, _ in trained}
    summaries = {name: head.summary for name, head in heads.items()}
    calibration = [entry for head in heads.values() for entry in calibration_records(head.calibration)]
    checkpoint = Checkpoint(encoder, [own.head for own in heads.values()], calibration, lineage | {"heads": summaries})
    curves = [{"head": name} | point for name, head in heads.items() for point in head.curve]
    beside: dict[str, Any] = encoder_files(vectors.embedder, encoder, encoder_copies)
    beside[SEEN_FILE] = TrainingSetKeys.of_tasks(arms.learner.task for arms in every_arms).encode()
    folder, metadata = jobs, dict[str, Any]()
    if config.train.mode == "finetune":
        tuned = fine_tune(config, judgements, checkpoint, [rows for _, rows in trained], vectors, jobs)
        progress = {"steps": tuned.steps, "best_step": tuned.best_step}
        for sentence in finetuning_caveats(progress):
            log.warning(sentence)
        lineage = checkpoint.lineage | {"finetune": progress}
        checkpoint, last = replace(tuned.best, lineage=lineage), replace(tuned.last, lineage=lineage)
        curves, folder = [{"head": "fine-tuning"} | point for point in tuned.curve], tuned.folder / BEST_FOLDER
        of_last = {**last.files(), **beside, TUNED_WEIGHTS_FILE: tuned.folder / LAST_FOLDER / TUNED_WEIGHTS_FILE}
        beside |= {TUNED_WEIGHTS_FILE: folder / TUNED_WEIGHTS_FILE} | {
            f"{LAST_FOLDER}/{name}": own for name, own in of_last.items()
        }
        metadata = progress | {"job": tuned.folder.name}
    for arms in every_arms:
        _record_skill(arms, checkpoint, folder, vectors)
    tasks = {task.name: task for _, (task, _, _) in trained}
    scoring = {aspect: tasks[f"{aspect}/{checkpoint.scoring_head(aspect).spec.head}"] for aspect in checkpoint.aspects}
    add_novelty(checkpoint, scoring, folder, vectors)
    checkpoint.audit = run_audit(checkpoint, scoring, folder, vectors)
    figures = evaluator.measure_checkpoint(
        checkpoint, folder, ShortcutFinder(judgements, vectors.images, config.feedback)
    )
    evaluation = pa.Table.from_pylist(figures, EVALUATION_SCHEMA)
    judged = verdicts_from_table(evaluation)
    checkpoint.lineage = checkpoint.lineage | {"verdicts": encode_verdicts(judged)}
    card = model_card(checkpoint, figures)
    metadata |= {
        "computed": len(checkpoint.heads),
        "encoder": checkpoint.encoder.label,
        "untrained": checkpoint.encoder.untrained,
        "data": ", ".join(dict.fromkeys(summary["data"] for summary in summaries.values())),
        "training_rows": sum(summary["rows"] for summary in summaries.values() if not summary.get("derived")),
        "heads": summaries,
        "audit": checkpoint.audit,
        "figures": [figure_text(headline.row) for headline in leading_headlines(evaluation)],
    }
    shown = [
        {"head": name} | {k: own[k] for k in ("data", "rows", "architecture", "l2")} for name, own in summaries.items()
    ]
    beside[FITS_FILE] = encode_fits([arms.learner for arms in every_arms])
    curve = pa.Table.from_pylist(curves, TRAINING_SCHEMA)
    return TrainedCheckpoint(
        checkpoint, card, curve, metadata=metadata, beside=beside, preview=pa.Table.from_pylist(shown)
    )


def _record_skill(arms: Arms, checkpoint: Checkpoint, folder: Path, vectors: CheckpointVectors) -> None:
    task, outputs = arms.learner.task, None
    summary, validation = checkpoint.lineage["heads"][task.name], task.rows_of(VAL)
    if checkpoint.base or summary["architecture"] != "linear":
        embeddings = vectors.for_rows(checkpoint, folder, "skill", [(task, validation)])
        outputs = checkpoint.predict(task, embeddings, validation)
    summary["skill"] = measure_skill(arms, summary["data"], outputs)


def _train_task(
    arms: Arms, class_names: dict[str, Task], settings: TrainSettings, device: torch.device
) -> Iterator[tuple[TrainedHead, Rows]]:
    task = arms.learner.task
    data, validation = arms.best_training_data() if settings.training_data == "auto" else (settings.training_data, {})
    rows, held_out = arms.training_rows(data), np.zeros(0, int)
    if not len(rows):
        raise ConfigError(
            f"train.data is '{data}', which holds no judgement for '{task.name}'. Select more, "
            "or set train.data to auto or all."
        )
    if settings.mode == "finetune":
        rows, held_out = arms.learner.early_stopping_split(rows)
    head = train_head(arms.learner, rows, arms.weighting, device)
    head.summary |= {"data": data, "validation": validation}
    yield head, (task, rows, held_out)
    if task.head == SCORE and (named := class_names.get(task.aspect)):
        own, held_out = (np.flatnonzero(np.isin(named.table_rows, task.table_rows[part])) for part in (rows, held_out))
        if len(own):
            head = train_head(
                learner_for_task(arms.learner, named), own, RowWeighting(TrainSettings(head="linear")), device
            )
            head.summary |= {"data": data, "validation": {}, "derived": "the class's name"}
            yield head, (named, own, held_out)
