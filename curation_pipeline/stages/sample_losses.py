"""`sample_losses`: how hard each training judgement is."""

import numpy as np

from curation_pipeline.stages.learning import Learning
from curation_pipeline.stages.run import Result
from curation_pipeline.store.schemas import SAMPLE_LOSSES
from curation_pipeline.stages.score_file import score_file_losses
from curation_pipeline.store.workdir import Output


def sample_losses(learning: Learning, raw_images: Output) -> Output:
    if learning.run.config.losses.is_users_own:
        return score_file_losses(learning, raw_images)
    return learning.stage("sample_losses", None, SAMPLE_LOSSES, lambda: _compute(learning))


def _compute(learning: Learning) -> Result:
    from curation_pipeline.mining.suggestions import predicted_labels

    bench = learning.bench
    size, rows = len(bench.table), bench.train_rows
    loss, fold, prediction = np.zeros(size), np.zeros(size, int), np.full(size, None, object)
    for learner in bench.learners:
        task, own = learner.task, learner.task.table_rows[learner.task.train]
        outputs = (
            bench.pinned.predict(task, bench.pinned_vectors, task.train) if bench.pinned else learner.held_out_outputs
        )
        assert outputs is not None
        loss[own], fold[own] = task.losses(task.train, outputs), learner.folds[task.train]
        prediction[own] = predicted_labels(task, task.train, outputs)
    folds = [None] * len(rows) if bench.pinned else fold[rows]
    table = bench.describe(rows, SAMPLE_LOSSES, loss=loss[rows], prediction=prediction[rows], fold=folds)
    metadata = {"mean_loss": float(loss[rows].mean()), "scorer": "pinned checkpoint" if bench.pinned else "out of fold"}
    hardest = table.take(np.argsort(-loss[rows], kind="stable")[:8])
    return Result(
        table, metadata, preview=hardest.select(["source", "row", "kind", "aspect", "label", "prediction", "loss"])
    )
