"""`evaluation`: the checkpoint's held-out figures, beside heads trained on other parts of the data."""

from operator import itemgetter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.config.learning import TrainSettings
from curation_pipeline.errors import StoreError
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.splits import TEST, VAL
from curation_pipeline.stages.checks import Verdict
from curation_pipeline.stages.judgements import DETAILS
from curation_pipeline.stages.learning import Learning
from curation_pipeline.stages.reward_checkpoint import Mined, has_model
from curation_pipeline.stages.run import Result, table_version
from curation_pipeline.stages.schemas import EVALUATION
from curation_pipeline.store.workdir import Output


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
    from curation_pipeline.mining.arms import ARMS
    from curation_pipeline.reward.checkpoint import Checkpoint
    from curation_pipeline.stages.figures import Evaluator

    if not has_model(stored):
        raise StoreError("'reward_checkpoint' was made before there was feedback. Materialize it again first.")
    settings, checkpoint = learning.run.config.evaluation, Checkpoint.load(stored.folder)
    evaluator = Evaluator(learning, mined.review_queue)
    rows = evaluator.of_checkpoint(checkpoint, stored.folder, settings.by)
    if not rows:
        evaluator.notes.add("No judgement is held out, so there are no validation or test figures.")
    for arms in mined.arms(learning, TrainSettings(**checkpoint.lineage["train"])) if settings.compare else ():
        task, held_out = arms.learner.task, evaluator.held_out(arms.learner.task)
        for arm in ARMS if len(held_out) else ():
            if runs := [fit.predict(arms.learner.design, held_out) for fit in arms.fits(arm)]:
                rows += evaluator.of_outputs(arm, task, runs)
        if len(arms.sample) < len(task.train):
            evaluator.notes.add(f"The arms are trained on a sample of {len(arms.sample):,} judgements.")
    rows += [row for task in learning.bench.tasks for row in evaluator.of_raters(task)]
    table = pa.Table.from_pylist([*rows, *evaluator.of_retrieval()], EVALUATION)

    published = main_figures(table, "checkpoint")
    metadata: dict[str, Any] = {
        f"{r['split']} {r['metric']}: {r['aspect']}, {r['source'].rpartition('/')[2]}": r["value"] for r in published
    }
    metadata |= {"leaked": sum(row["leaked"] for row in published), "encoder": checkpoint.encoder.label}
    if evaluator.notes:
        metadata["note"] = " ".join(sorted(evaluator.notes))
    shown = ["aspect", "source", "split", "metric", "value", "low", "high", "n"]
    return Result(table, metadata, preview=pa.Table.from_pylist(published, EVALUATION).select(shown))


def main_figures(table: pa.Table, arm: str) -> list[dict[str, Any]]:
    """An arm's main metric for each aspect and source: on test rows, or failing those on validation."""
    rows = table.filter((pc.field("arm") == arm) & pc.field("by").is_null() & pc.field("value").is_valid()).to_pylist()
    main = [
        row
        for split in (VAL, TEST)
        for row in rows
        if row["split"] == split and row["metric"] == KINDS[row["kind"]].main_metric
    ]
    return list({(row["aspect"], row["source"], row["kind"]): row for row in main}.values())


def arm_figures(table: pa.Table) -> list[dict[str, Any]]:
    """The main figures of every trained arm."""
    arms = [arm for arm in pc.unique(table["arm"]).to_pylist() if arm not in ("raters", "encoder")]
    return [row for arm in arms for row in main_figures(table, arm)]


def subset_and_random(table: pa.Table) -> list[tuple[dict[str, Any], float]]:
    """Each main figure of the subset, with that of random subsets of its size."""
    key = itemgetter("aspect", "source", "split", "kind")
    random = {key(row): row["value"] for row in main_figures(table, "random")}
    return [(row, random[key(row)]) for row in main_figures(table, "subset") if key(row) in random]


def subset_against_random(table: pa.Table) -> Verdict:
    compared = subset_and_random(table)
    if not compared:
        return Verdict("pass", "The subset was not compared with a random one.")
    lost = [(row, other) for row, other in compared if row["value"] < other]
    figures = "; ".join(
        f"{row['aspect']} ({row['source']}): {row['split']} {row['metric']} "
        f"{row['value']:.3f} against {other:.3f}, on {row['n']:,} rows"
        for row, other in lost or compared
    )
    if lost:
        return Verdict("warn", f"The subset loses to a random one of its size. {figures}.")
    return Verdict("pass", f"The subset does at least as well as a random one of its size. {figures}.")
