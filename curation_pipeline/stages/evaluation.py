"""`evaluation`: the checkpoint's held-out figures, beside heads trained on other parts of the data."""

from typing import Any

import pyarrow as pa

from curation_pipeline.config.learning import TrainSettings
from curation_pipeline.errors import StoreError
from curation_pipeline.feedback.splits import TEST, VAL
from curation_pipeline.markdown import markdown_sentences
from curation_pipeline.stages.checks import Verdict
from curation_pipeline.stages.headlines import arm_figures, headlines, main_figures, subset_and_random
from curation_pipeline.stages.judgements import DETAILS
from curation_pipeline.stages.learning import Learning
from curation_pipeline.stages.model_quality import model_sentences, subset_sentence, worth_of_more_labels
from curation_pipeline.stages.reward_checkpoint import Mined, has_model
from curation_pipeline.stages.run import Result, table_version
from curation_pipeline.stages.schemas import EVALUATION, LEARNING_CURVE
from curation_pipeline.store.workdir import Output

__all__ = ["arm_figures", "evaluation", "main_figures", "subset_against_random"]
CURVE_TABLE = "learning_curve"


def evaluation(learning: Learning, mined: Mined, checkpoint: Output) -> Output:
    settings = learning.run.config.evaluation
    depends_on = [
        mined.versions,
        checkpoint.version,
        settings.model_dump(),
        table_version(learning.judgements, DETAILS),
    ]
    return learning.stage("evaluation", depends_on, EVALUATION, lambda: _compute(learning, mined, checkpoint))


def _compute(learning: Learning, mined: Mined, stored: Output) -> Result:
    from curation_pipeline.evaluation.learning_curve import learning_curve
    from curation_pipeline.reward.checkpoint import Checkpoint
    from curation_pipeline.stages.figures import Evaluator

    if not has_model(stored):
        raise StoreError("'reward_checkpoint' was made before there was feedback. Materialize it again first.")
    settings, checkpoint = learning.run.config.evaluation, Checkpoint.load(stored.folder)
    every_arms = mined.arms(learning, TrainSettings(**checkpoint.lineage["train"]))
    evaluator, points = Evaluator(learning, mined.review_queue, every_arms), list[dict[str, Any]]()
    rows = evaluator.of_checkpoint(checkpoint, stored.folder, settings.by)
    if not rows:
        evaluator.notes.add("There are too few judgements to hold any out, so there are no figures.")
    for arms in every_arms:
        task, compared = arms.learner.task, list(evaluator.of_arms(arms))
        if settings.compare and (exams := evaluator.leading_exams(task)):
            points += learning_curve(arms, exams)
        if compared and len(arms.sample) < len(task.train):
            evaluator.notes.add(f"The arms and the folds are trained on a sample of {len(arms.sample):,} judgements.")
        rows += compared
    rows += [row for task in learning.bench.tasks for row in evaluator.of_raters(task)]
    table = pa.Table.from_pylist([*rows, *evaluator.of_retrieval()], EVALUATION)
    curve = pa.Table.from_pylist(points, LEARNING_CURVE)

    published, stored_splits = main_figures(table, "checkpoint"), main_figures(table, "checkpoint", (TEST, VAL))
    sentences = [*model_sentences(table), *(advice.sentence for advice in worth_of_more_labels(table, curve))]
    metadata: dict[str, Any] = {"summary": markdown_sentences(sentences)} | {
        f"{r['split']} {r['metric']}: {r['aspect']}, {r['source'].rpartition('/')[2]}": r["value"]
        for r in (*published, *stored_splits)
    }
    metadata |= {"leaked": sum(row["leaked"] for row in stored_splits), "encoder": checkpoint.encoder.label}
    if evaluator.notes:
        metadata["note"] = " ".join(sorted(evaluator.notes))
    shown = ["aspect", "source", "split", "metric", "value", "low", "high", "images", "groups"]
    return Result(table, metadata, {CURVE_TABLE: curve}, pa.Table.from_pylist(published, EVALUATION).select(shown))


def subset_against_random(table: pa.Table) -> Verdict:
    compared = subset_and_random(table)
    if not compared:
        return Verdict("pass", "The subset was not compared with a random one.")
    return Verdict("warn" if any(own.sign < 0 for own in compared) else "pass", subset_sentence(compared))


def better_than_chance(table: pa.Table) -> Verdict:
    found = headlines(table)
    doubtful = {own.row["aspect"] for own in found} - {own.row["aspect"] for own in found if own.beats_chance}
    return Verdict("warn" if doubtful else "pass", " ".join(model_sentences(table)) or "No model was evaluated.")
