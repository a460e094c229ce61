"""The tables `evaluation` and `learning_curve`: the checkpoint's held-out figures, beside those of its arms."""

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
from curation_pipeline.evaluation.headlines import UNSEEN, main_figures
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


def evaluation_tables(
    evaluator: Evaluator,
    shortcuts: ShortcutFinder,
    every_arms: Sequence[Arms],
    checkpoint: Checkpoint,
    stored: Output,
    settings: EvaluationSettings,
    seen: TrainingSetKeys | None,
) -> Tables:
    """`stored` is the output that `checkpoint` was loaded from.

    `seen` is what it learned from, where that may differ from today's training rows.
    """
    given = bool(stored.metadata.get("given"))
    points: list[dict[str, Any]] = []
    if given:
        rows = evaluator.of_given(checkpoint, stored.folder, seen, shortcuts, settings.by)
    else:
        rows = evaluator.of_checkpoint(checkpoint, stored.folder, shortcuts, settings.by, seen)
    if not (rows or given):
        evaluator.notes.add("There are too few judgements to hold any out, so there are no figures.")
    for arms in every_arms:
        task, compared = arms.learner.task, list(evaluator.of_arms(arms))
        if settings.compare and not given and (eval_sets := evaluator.leading_sets(task)):
            points += learning_curve(arms, eval_sets)
        if compared and len(arms.sampled_rows) < len(task.train):
            evaluator.notes.add(
                f"The arms and the folds are trained on a sample of {len(arms.sampled_rows):,} judgements."
            )
        rows += compared
    rows += [row for task in evaluator.tasks for row in evaluator.of_raters(task)]
    table = pa.Table.from_pylist([*rows, *evaluator.of_retrieval()], EVALUATION_SCHEMA)
    curve = pa.Table.from_pylist(points, LEARNING_CURVE_SCHEMA)

    published, stored_splits = main_figures(table, "checkpoint"), main_figures(table, "checkpoint", (UNSEEN, TEST, VAL))
    is_earlier = not stored.metadata.get("promoted", True)
    judged = with_training_verdicts(verdicts_from_table(table), checkpoint.lineage, is_earlier=is_earlier)
    sentences = [verdict.text for verdict in judged.values()]
    sentences += statistics_sentences(table)
    sentences += [advice.sentence for advice in more_labels_advice(table, curve)]
    metadata: dict[str, Any] = {"summary": markdown_sentences(sentences)} | {
        f"{r['split']} {r['metric']}: {r['aspect']}, {r['source'].rpartition('/')[2]}": r["value"]
        for r in (*published, *stored_splits)
    }
    metadata |= {"leaked": sum(row["leaked"] for row in stored_splits), "encoder": checkpoint.encoder.label}
    metadata |= {"checkpoint": stored.version, "verdicts": encode_verdicts(judged)}
    if evaluator.notes:
        metadata["note"] = " ".join(sorted(evaluator.notes))
    shown = ["aspect", "source", "split", "metric", "value", "low", "high", "images", "groups"]
    beside = {LEARNING_CURVE_TABLE: curve, FITS_FILE: encode_fits([arms.learner for arms in every_arms])}
    preview = pa.Table.from_pylist(published, EVALUATION_SCHEMA).select(shown)
    return Tables(table, metadata=metadata, beside=beside, preview=preview)
