"""The table `sample_losses`: how hard each training judgement is, for a head that never saw it."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy

from curation_pipeline.core.errors import ConfigError
from curation_pipeline.core.store.layout import FITS_FILE, REFERENCES_FILE
from curation_pipeline.core.store.schemas import SAMPLE_LOSSES_SCHEMA
from curation_pipeline.core.store.values import Tables
from curation_pipeline.core.store.workdir import WORK_FORMAT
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

_SHOWN = 8


def losses_out_of_fold(judgements: Judgements, learners: Sequence[Learner]) -> Tables:
    return _losses(judgements, trainable(learners), lambda learner: learner.held_out_outputs, in_folds=True)


def losses_under_checkpoint(
    judgements: Judgements, learners: Sequence[Learner], folder: Path, vectors: CheckpointVectors
) -> Tables:
    """The checkpoint's outputs for every item are stored too, since selection then believes those."""
    checkpoint, learners, references = Checkpoint.load(folder), trainable(learners), {}
    tasks = [learner.task for learner in learners]
    embeddings = vectors.for_items(checkpoint, folder, "scorer", [(task.items, task.head == REGIONS) for task in tasks])
    for task in tasks:
        if (head := checkpoint.head(task.aspect, task.head)) is None:
            raise ConfigError(f"losses.checkpoint has no head for '{task.name}'. Pin a checkpoint that has, or none.")
        if list(head.spec.classes) == list(task.classes) and task.head != REGIONS:
            views = CachedViews(embeddings, task.items, head.features.layout)
            references[task.name] = head.on_cached(views, np.arange(len(task.items))).numpy()
    found = _losses(judgements, learners, lambda own: checkpoint.predict(own.task, embeddings, own.task.train))
    found.beside[REFERENCES_FILE] = safetensors.numpy.save(references, {"format_version": str(WORK_FORMAT)})
    return found


def _losses(
    judgements: Judgements,
    learners: Sequence[Learner],
    predict: Callable[[Learner], np.ndarray | None],
    *,
    in_folds: bool = False,
) -> Tables:
    size, rows = len(judgements), judgements.train_rows
    loss, fold, prediction = np.zeros(size), np.zeros(size, int), np.full(size, None, object)
    for learner in learners:
        task, own, outputs = learner.task, learner.task.table_rows[learner.task.train], predict(learner)
        assert outputs is not None
        loss[own], fold[own] = row_losses(task, task.train, outputs), learner.folds.of_rows(task.train)
        prediction[own] = predicted_labels(task, task.train, outputs)
    folds = fold[rows] if in_folds else [None] * len(rows)
    table = judgements.table_of_rows(
        rows, SAMPLE_LOSSES_SCHEMA, loss=loss[rows], prediction=prediction[rows], fold=folds
    )
    hardest = table.select(["source", "row", "kind", "aspect", "label", "prediction", "loss"])
    return Tables(
        table,
        metadata={"mean_loss": float(loss[rows].mean()), "scorer": "out of fold" if in_folds else "pinned checkpoint"},
        beside={FITS_FILE: encode_fits(learners)},
        preview=hardest.take(np.argsort(-loss[rows], kind="stable")[:_SHOWN]),
    )
