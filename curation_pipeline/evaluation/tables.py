"""The output of the asset `evaluation`: its two tables, and the verdicts and summary in its metadata.

An *asset* is one step of the pipeline. The tables are `evaluation`, with a row for each *figure* (a metric with its
interval), and `learning_curve`. A *verdict* is the model's grade in plain words, and a *task* holds the judgements that
one head learns from.
"""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from curation_pipeline.core.config.training import EvaluationSettings
from curation_pipeline.core.markdown import markdown_sentences
from curation_pipeline.core.store.layout import FITS_FILE
from curation_pipeline.core.store.schemas import EVALUATION_SCHEMA, LEARNING_CURVE_SCHEMA, LEARNING_CURVE_TABLE
from curation_pipeline.core.store.values import Tables
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.evaluation.evaluator import Evaluator
from curation_pipeline.evaluation.headlines import UNSEEN, Row, main_figures
from curation_pipeline.evaluation.learning_curve import learning_curve
from curation_pipeline.evaluation.sentences import more_labels_advice, statistics_sentences
from curation_pipeline.evaluation.shortcut.finder import ShortcutFinder
from curation_pipeline.evaluation.verdict.from_table import verdicts_from_table
from curation_pipeline.evaluation.verdict.stored import encode_verdicts, with_training_verdicts
from curation_pipeline.feedback.splits.assignment import TEST, VAL
from curation_pipeline.mining.arms import Arms
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
from curation_pipeline.reward.checkpoints.training_keys import TrainingSetKeys
from curation_pipeline.reward.fitting.fit_files import encode_fits

_PREVIEW_COLUMNS = ["aspect", "source", "split", "metric", "value", "low", "high", "images", "groups"]


def evaluation_tables(
    evaluator: Evaluator,
    shortcuts: ShortcutFinder,
    arms_by_task: Sequence[Arms],
    checkpoint: Checkpoint,
    checkpoint_output: Output,
    settings: EvaluationSettings,
    trained_on: TrainingSetKeys | None,
) -> Tables:
    """Measures the checkpoint in use and all that it is compared with, and returns the tables to store.

    Args:
        evaluator: Measures models on the project's held-out judgements.
        shortcuts: Finds the best guess at the labels from a fact that is not the picture.
        arms_by_task: For each task, the linear heads that are trained on parts of the data for comparison.
        checkpoint: The model in use.
        checkpoint_output: The stored output that it was loaded from.
        settings: The project's section `evaluation`.
        trained_on: What the checkpoint learned from, where that may differ from today's training rows.
    """
    is_from_another_project = bool(checkpoint_output.metadata.get("given"))
    measure = evaluator.measure_given_checkpoint if is_from_another_project else evaluator.measure_checkpoint
    rows = measure(checkpoint, checkpoint_output.folder, shortcuts, settings.by, trained_on)
    if not rows and not is_from_another_project:
        evaluator.notes.add("There are too few judgements to hold any out, so there are no figures.")

    curve_points: list[Row] = []
    for arms in arms_by_task:
        task = arms.learner.task
        arm_rows = list(evaluator.measure_arms(arms))
        rows += arm_rows
        if arm_rows and len(arms.sampled_rows) < len(task.train):
            evaluator.notes.add(
                "The heads for comparison and for cross-validation are trained on a sample of "
                f"{len(arms.sampled_rows):,} judgements."
            )
        eval_sets = evaluator.leading_sets(task)
        if eval_sets and settings.compare and not is_from_another_project:
            curve_points += learning_curve(arms, eval_sets)
    for task in evaluator.tasks:
        rows += evaluator.measure_rater_agreement(task)
    rows += evaluator.measure_retrieval()

    table = pa.Table.from_pylist(rows, EVALUATION_SCHEMA)
    curve = pa.Table.from_pylist(curve_points, LEARNING_CURVE_SCHEMA)
    metadata = _metadata(table, curve, checkpoint, checkpoint_output)
    if evaluator.notes:
        metadata["note"] = " ".join(sorted(evaluator.notes))
    beside = {LEARNING_CURVE_TABLE: curve, FITS_FILE: encode_fits([arms.learner for arms in arms_by_task])}
    preview = pa.Table.from_pylist(main_figures(table, "checkpoint"), EVALUATION_SCHEMA).select(_PREVIEW_COLUMNS)
    return Tables(table, metadata=metadata, beside=beside, preview=preview)


def _metadata(table: pa.Table, curve: pa.Table, checkpoint: Checkpoint, checkpoint_output: Output) -> dict[str, Any]:
    """Returns the verdicts, a summary in Markdown, and each main figure under a name of its own for Dagster to plot."""
    is_earlier = not checkpoint_output.metadata.get("promoted", True)
    verdicts = with_training_verdicts(verdicts_from_table(table), checkpoint.lineage, is_earlier=is_earlier)
    sentences = [verdict.text for verdict in verdicts.values()]
    sentences += statistics_sentences(table)
    sentences += [advice.sentence for advice in more_labels_advice(table, curve)]

    metadata: dict[str, Any] = {"summary": markdown_sentences(sentences)}
    without_cross_validation = main_figures(table, "checkpoint", (UNSEEN, TEST, VAL))
    for row in (*main_figures(table, "checkpoint"), *without_cross_validation):
        file_name = row["source"].rpartition("/")[2]
        metadata[f"{row['split']} {row['metric']}: {row['aspect']}, {file_name}"] = row["value"]
    return metadata | {
        "leaked": sum(row["leaked"] for row in without_cross_validation),
        "encoder": checkpoint.encoder.label,
        "checkpoint": checkpoint_output.version,
        "verdicts": encode_verdicts(verdicts),
    }
