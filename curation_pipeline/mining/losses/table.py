"""Builds the table `sample_losses` from heads: each training judgement's loss, and the label predicted for it.

A *learner* holds one task (the judgements that one head learns from) with its features, and fits linear heads to it.
Those fits are stored beside the table, for later steps to reuse. An *item* is an image under its prompt.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy

from curation_pipeline.core.store.layout import FITS_FILE, REFERENCES_FILE
from curation_pipeline.core.store.schemas import SAMPLE_LOSSES_SCHEMA
from curation_pipeline.core.store.values import Tables
from curation_pipeline.core.store.workdir import WORK_FORMAT
from curation_pipeline.errors import ConfigError
from curation_pipeline.feedback.kinds.base import REGIONS
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.mining.suggestions import predicted_labels
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
from curation_pipeline.reward.checkpoints.vectors import CheckpointVectors
from curation_pipeline.reward.fitting.fit_files import encode_fits
from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.reward.heads.cached_views import CachedViews
from curation_pipeline.reward.project_learners import trainable
from curation_pipeline.reward.tasks.losses import row_losses

_PREVIEW_ROWS = 8


def losses_out_of_fold(judgements: Judgements, learners: Sequence[Learner]) -> Tables:
    """Returns the table with each judgement's loss under a linear head that saw nothing of its fold."""
    return _loss_table(judgements, trainable(learners), lambda learner: learner.held_out_outputs, is_out_of_fold=True)


def losses_under_checkpoint(
    judgements: Judgements, learners: Sequence[Learner], folder: Path, vectors: CheckpointVectors
) -> Tables:
    """Returns the table with each judgement's loss under the checkpoint in `folder`, whose features `vectors` gives.

    The checkpoint's outputs for every item are stored beside the table, since a subset is then selected to imitate
    them. That is not done for masks, or where its classes are not the task's. Raises ConfigError if the checkpoint
    lacks a head for one of the tasks.
    """
    checkpoint = Checkpoint.load(folder)
    learners = trainable(learners)
    tasks = [learner.task for learner in learners]
    embeddings = vectors.for_items(checkpoint, folder, "scorer", [(task.items, task.head == REGIONS) for task in tasks])
    reference_outputs = {}
    for task in tasks:
        head = checkpoint.head(task.aspect, task.head)
        if head is None:
            raise ConfigError(f"losses.checkpoint has no head for '{task.name}'. Pin a checkpoint that has, or none.")
        if list(head.spec.classes) == list(task.classes) and task.head != REGIONS:
            views = CachedViews(embeddings, task.items, head.features.layout)
            reference_outputs[task.name] = head.on_cached(views, np.arange(len(task.items))).numpy()

    def predict(learner: Learner) -> np.ndarray | None:
        return checkpoint.predict(learner.task, embeddings, learner.task.train)

    tables = _loss_table(judgements, learners, predict, is_out_of_fold=False)
    tables.beside[REFERENCES_FILE] = safetensors.numpy.save(reference_outputs, {"format_version": str(WORK_FORMAT)})
    return tables


def _loss_table(
    judgements: Judgements,
    learners: Sequence[Learner],
    predict: Callable[[Learner], np.ndarray | None],
    *,
    is_out_of_fold: bool,
) -> Tables:
    """Builds the table, with a row for each training judgement. Its `fold` is null unless `is_out_of_fold`.

    `predict` returns a head's outputs [entries, slots, outputs] for a learner's task: a prediction for each image of
    each judgement.
    """
    # These three have a place for every row of the table `judgements`.
    loss = np.zeros(len(judgements))
    fold = np.zeros(len(judgements), int)
    prediction = np.full(len(judgements), None, object)
    for learner in learners:
        task = learner.task
        outputs = predict(learner)
        assert outputs is not None
        table_rows = task.table_rows[task.train]
        loss[table_rows] = row_losses(task, task.train, outputs)
        fold[table_rows] = learner.folds.of_rows(task.train)
        prediction[table_rows] = predicted_labels(task, task.train, outputs)

    rows = judgements.train_rows
    table = judgements.table_of_rows(
        rows,
        SAMPLE_LOSSES_SCHEMA,
        loss=loss[rows],
        prediction=prediction[rows],
        fold=fold[rows] if is_out_of_fold else [None] * len(rows),
    )
    hardest = np.argsort(-loss[rows], kind="stable")[:_PREVIEW_ROWS]
    scorer = "out of fold" if is_out_of_fold else "pinned checkpoint"
    return Tables(
        table,
        metadata={"mean_loss": float(loss[rows].mean()), "scorer": scorer},
        beside={FITS_FILE: encode_fits(learners)},
        preview=table.select(["source", "row", "kind", "aspect", "label", "prediction", "loss"]).take(hardest),
    )
