"""The table `hard_subset`, and the pool and the arms as the stored tables give them."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import safetensors.numpy

from curation_pipeline.core.config.mining import SelectSettings
from curation_pipeline.core.config.training import EvaluationSettings, TrainSettings
from curation_pipeline.core.errors import ConfigError
from curation_pipeline.core.store.layout import FITS_FILE, REFERENCES_FILE, SUBSET_SETTINGS_FILE
from curation_pipeline.core.store.records import encode_record
from curation_pipeline.core.store.schemas import HARD_SUBSET_SCHEMA, with_loss_field
from curation_pipeline.core.store.values import Tables
from curation_pipeline.core.store.workdir import WORK_FORMAT, Output
from curation_pipeline.feedback.kinds.classes import CLASS
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.mining.arms import Arms
from curation_pipeline.mining.review.reviewer import Reviewer
from curation_pipeline.mining.strategies.dispatch import select_subset
from curation_pipeline.mining.strategies.selection import Pool, Selection
from curation_pipeline.reward.arrays.factorising import factorise
from curation_pipeline.reward.figures.metrics import split_by_source
from curation_pipeline.reward.fitting.fit_files import encode_fits
from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.reward.project_learners import trainable, weighting_of


def subset_table(judgements: Judgements, pool: Pool, settings: SelectSettings, seed: int, loss_field: str) -> Tables:
    selection = select_subset(pool, settings, seed)
    chosen = np.array(selection.positions, int)
    table = judgements.table_of_rows(
        pool.table_rows[chosen], HARD_SUBSET_SCHEMA, loss=pool.loss[chosen], reason=selection.reasons
    )
    metadata = {
        "strategy": settings.strategy,
        "out_of": len(pool),
        "flagged_in_subset": int(pool.flagged[chosen].sum()),
        "settings": settings.model_dump(),
    }
    return Tables(
        with_loss_field(table, loss_field),
        metadata=metadata | ({"note": note} if (note := _why_fewer(selection)) else {}),
        # The settings are part of the version, since the comparison selects again with them.
        beside={
            SUBSET_SETTINGS_FILE: encode_record(settings.model_dump(), WORK_FORMAT),
            FITS_FILE: encode_fits(pool.learners),
        },
        preview=table.select(["source", "row", "kind", "aspect", "label", "loss", "reason"]),
    )


def _why_fewer(selection: Selection) -> str:
    settings, count, total, notes = selection.settings, selection.count, len(selection.pool), []
    if settings.topk is not None and count < min(settings.topk, total):
        notes.append(
            f"topk is {settings.topk:,}, but top_ratio ({settings.top_ratio:g}) allows only {count:,} of the "
            f"{total:,} training judgements. Set top_ratio to null for more."
        )
    elif settings.topk is not None and count < settings.topk:
        notes.append(f"topk is {settings.topk:,}, but there are only {total:,} training judgements.")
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
    learners = trainable(learners)
    table_rows = judgements.table_rows_of(sample_losses, all_training=bool(learners))
    suspicion, flagged = np.zeros(len(judgements)), np.zeros(len(judgements), bool)
    if learners:
        review = review_queue.table(columns=["suspicion", "flagged"])
        reviewed = judgements.table_rows_of(review_queue, all_training=True)
        suspicion[reviewed], flagged[reviewed] = review["suspicion"].to_numpy(), review["flagged"].to_numpy()
    part, names = _quota_parts(judgements, learners, table_rows, settings.quota_by) if settings.quota_by else (None, [])
    references = sample_losses.file(REFERENCES_FILE)
    return Pool(
        table_rows,
        sample_losses.table(columns=["loss"])["loss"].to_numpy(),
        suspicion[table_rows],
        flagged[table_rows],
        factorise(judgements["prompt"].take(table_rows))[0],
        learners,
        part,
        names,
        safetensors.numpy.load_file(references) if references else {},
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
    """One for each learner that has training rows."""
    settings = SelectSettings.model_validate(hard_subset.metadata["settings"])
    pool = build_pool(judgements, learners, sample_losses, review_queue, settings)
    subset = judgements.table_rows_of(hard_subset)
    train = TrainSettings(**train.model_dump())  # so that a default of 10 and a stored 10.0 find the same fits
    return [
        Arms(
            learner,
            pool,
            subset,
            settings,
            evaluation,
            weighting_of(judgements, learner.task, train),
            Reviewer(judgements, learner.task, threshold),
        )
        for learner in pool.learners
    ]


def _quota_parts(
    judgements: Judgements, learners: Sequence[Learner], table_rows: np.ndarray, by: str
) -> tuple[np.ndarray, list[str]]:
    """For each of the table rows, an index into the parts' names, or -1; and those names."""
    if by == "source":
        return factorise(judgements["source"].take(table_rows))
    names = np.full(len(judgements), None, object)
    for task in (learner.task for learner in learners):
        for source, rows in split_by_source(task, task.without_outliers(task.train)):
            kind, targets = task.sources[source].kind, task.target[task.offsets[rows], 0]
            if by == "class" and kind.name == CLASS.name:
                names[task.table_rows[rows]] = judgements["label"].take(task.table_rows[rows]).to_pylist()
            elif (bins := kind.strata(targets)) is not None and kind.has_scale == (by == "rating_bin"):
                for number in np.unique(bins):
                    low, high = targets[bins == number].min(), targets[bins == number].max()
                    span = f"{low:g}" if low == high else f"{low:g} to {high:g}"
                    names[task.table_rows[rows[bins == number]]] = task.classes[number] if task.classes else span
    part, found = factorise(pa.array(names[table_rows], pa.string()))
    if len(table_rows) and not found:
        raise ConfigError(f"select.quota_by is '{by}', but no training judgement has one. Remove it.")
    return part, found
