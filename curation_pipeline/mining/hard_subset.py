"""Builds the table `hard_subset`: the training judgements that are most worth training on.

It also reads stored tables back into the objects that choose and compare subsets. A *learner* holds one task (the
judgements that one head learns from) with its features, and a *table row* is a row of the table `judgements`. The
*pool* is all the training judgements. A label's *suspicion* is the probability that it is wrong, and a high one gets it
*flagged*. A *quota* is the share of the subset that one part of the pool gets, such as one class.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.numpy

from curation_pipeline.core.config.mining import SelectSettings
from curation_pipeline.core.config.training import EvaluationSettings, TrainSettings
from curation_pipeline.core.store.layout import FITS_FILE, REFERENCES_FILE, SUBSET_SETTINGS_FILE
from curation_pipeline.core.store.records import encode_record
from curation_pipeline.core.store.schemas import HARD_SUBSET_SCHEMA, with_loss_field
from curation_pipeline.core.store.values import Tables
from curation_pipeline.core.store.workdir import WORK_FORMAT, Output
from curation_pipeline.errors import ConfigError
from curation_pipeline.feedback.kinds.classes import CLASS
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.mining.arms import Arms
from curation_pipeline.mining.review.label_checker import LabelChecker
from curation_pipeline.mining.strategies.dispatch import select_subset
from curation_pipeline.mining.strategies.selection import Pool, Selection
from curation_pipeline.reward.arrays.factorising import factorise
from curation_pipeline.reward.figures.metrics import split_by_source
from curation_pipeline.reward.fitting.fit_files import encode_fits
from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.reward.project_learners import trainable, weighting_of
from curation_pipeline.reward.tasks.task import Task


def subset_table(judgements: Judgements, pool: Pool, settings: SelectSettings, seed: int, loss_field: str) -> Tables:
    """Chooses a subset of the pool, and returns its table with each judgement's loss and the reason for choosing it.

    `loss_field` is a second name for the loss column.
    """
    selection = select_subset(pool, settings, seed)
    chosen = np.array(selection.positions, int)
    table = judgements.table_of_rows(
        pool.table_rows[chosen], HARD_SUBSET_SCHEMA, loss=pool.loss[chosen], reason=selection.reasons
    )
    metadata: dict[str, Any] = {
        "strategy": settings.strategy,
        "out_of": len(pool),
        "flagged_in_subset": int(pool.flagged[chosen].sum()),
        "settings": settings.model_dump(),
    }
    if note := _explain_shortfall(selection):
        metadata["note"] = note
    return Tables(
        with_loss_field(table, loss_field),
        metadata=metadata,
        # As a file, the settings count in the output's version. They must, since evaluation selects again with them.
        beside={
            SUBSET_SETTINGS_FILE: encode_record(settings.model_dump(), WORK_FORMAT),
            FITS_FILE: encode_fits(pool.learners),
        },
        preview=table.select(["source", "row", "kind", "aspect", "label", "loss", "reason"]),
    )


def _explain_shortfall(selection: Selection) -> str:
    """Returns sentences on why the subset is smaller than was asked for, or an empty text if it is not."""
    settings = selection.settings
    count = selection.count
    pool_size = len(selection.pool)
    notes = []
    if settings.topk is not None and count < min(settings.topk, pool_size):
        notes.append(
            f"topk is {settings.topk:,}, but top_ratio ({settings.top_ratio:g}) allows only {count:,} of the "
            f"{pool_size:,} training judgements. Set top_ratio to null for more."
        )
    elif settings.topk is not None and count < settings.topk:
        notes.append(f"topk is {settings.topk:,}, but there are only {pool_size:,} training judgements.")
    if selection.left:
        notes.append(
            f"The quotas and the cap per prompt allow only {count - selection.left:,} of {count:,} judgements."
        )
    return " ".join(notes)


def build_pool(
    judgements: Judgements,
    learners: Sequence[Learner],
    sample_losses: Output,
    review_queue: Output,
    settings: SelectSettings,
) -> Pool:
    """Returns the judgements to choose from, with their stored losses and suspicions and their parts of any quota.

    Raises StoreError if `sample_losses` or `review_queue` was made from other judgements.
    """
    learners = trainable(learners)
    table_rows = judgements.table_rows_of(sample_losses, all_training=bool(learners))
    suspicion = np.zeros(len(judgements))
    flagged = np.zeros(len(judgements), bool)
    if learners:
        review = review_queue.table(columns=["suspicion", "flagged"])
        reviewed_rows = judgements.table_rows_of(review_queue, all_training=True)
        suspicion[reviewed_rows] = review["suspicion"].to_numpy()
        flagged[reviewed_rows] = review["flagged"].to_numpy()
    quota_part, quota_names = _quota_parts(judgements, learners, table_rows, settings.quota_by)
    prompt, _ = factorise(judgements["prompt"].take(table_rows))
    references_file = sample_losses.file(REFERENCES_FILE)
    return Pool(
        table_rows=table_rows,
        loss=sample_losses.table(columns=["loss"])["loss"].to_numpy(),
        suspicion=suspicion[table_rows],
        flagged=flagged[table_rows],
        prompt=prompt,
        learners=learners,
        quota_part=quota_part,
        quota_names=quota_names,
        references=safetensors.numpy.load_file(references_file) if references_file else {},
    )


def build_arms(
    judgements: Judgements,
    learners: Sequence[Learner],
    sample_losses: Output,
    review_queue: Output,
    hard_subset: Output,
    train: TrainSettings,
    evaluation: EvaluationSettings,
    threshold: float | None,
) -> list[Arms]:
    """Returns for each learner with training rows its `Arms`, which compare the stored subset with other choices.

    An *arm* is a linear head on one choice of rows, such as all of them or a random subset. None is fitted yet.
    `threshold` is the setting `review.threshold`, with which labels are flagged anew in each fold.
    """
    select_settings = SelectSettings.model_validate(hard_subset.metadata["settings"])
    pool = build_pool(judgements, learners, sample_losses, review_queue, select_settings)
    subset = judgements.table_rows_of(hard_subset)
    train = TrainSettings(**train.model_dump())  # so that a default of 10 and a stored 10.0 find the same fits
    return [
        Arms(
            learner=learner,
            pool=pool,
            subset=subset,
            select_settings=select_settings,
            settings=evaluation,
            weighting=weighting_of(judgements, learner.task, train),
            review=LabelChecker(judgements, learner.task, threshold),
        )
        for learner in pool.learners
    ]


def _quota_parts(
    judgements: Judgements, learners: Sequence[Learner], table_rows: np.ndarray, quota_by: str | None
) -> tuple[np.ndarray | None, list[str]]:
    """Divides the table rows by `quota_by`: "source", "class" or "rating_bin".

    Returns for each row the index of its part, or -1 if it has none, and the parts' names. Without `quota_by`, that is
    None and no names. Raises ConfigError if no row falls into any part.
    """
    if not quota_by:
        return None, []
    if quota_by == "source":
        return factorise(judgements["source"].take(table_rows))
    name_by_table_row = np.full(len(judgements), None, object)
    for learner in learners:
        task = learner.task
        for source, rows in split_by_source(task, task.without_outliers(task.train)):
            kind = task.sources[source].kind
            source_table_rows = task.table_rows[rows]
            if quota_by == "class" and kind.name == CLASS.name:
                name_by_table_row[source_table_rows] = judgements["label"].take(source_table_rows).to_pylist()
            elif kind.has_scale == (quota_by == "rating_bin"):  # ratings by bin, or a plug-in's labels by class
                name_by_table_row[source_table_rows] = _bin_names(task, source, rows)
    part, names = factorise(pa.array(name_by_table_row[table_rows], pa.string()))
    if len(table_rows) and not names:
        raise ConfigError(f"select.quota_by is '{quota_by}', but no training judgement has one. Remove it.")
    return part, names


def _bin_names(task: Task, source: int, rows: np.ndarray) -> np.ndarray:
    """Returns [rows] the name of each label's bin, such as "4" or "3.1 to 3.5". All None if the kind has no bins."""
    names = np.full(len(rows), None, object)
    targets = task.target[task.offsets[rows], 0]
    bins = task.sources[source].kind.strata(targets)
    if bins is None:
        return names
    for number in np.unique(bins):
        is_in_bin = bins == number
        low = targets[is_in_bin].min()
        high = targets[is_in_bin].max()
        if task.classes:
            names[is_in_bin] = task.classes[number]
        else:
            names[is_in_bin] = f"{low:g}" if low == high else f"{low:g} to {high:g}"
    return names
