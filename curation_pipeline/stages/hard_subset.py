"""`hard_subset`: the judgements to train on."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from curation_pipeline.config.learning import SelectSettings
from curation_pipeline.mining.strategies import STRATEGIES
from curation_pipeline.stages.learning import Learning
from curation_pipeline.stages.run import Result
from curation_pipeline.store.schemas import HARD_SUBSET
from curation_pipeline.stages.score_file import with_loss_field
from curation_pipeline.store.files import encode_record
from curation_pipeline.store.workdir import WORK_FORMAT, Output


def hard_subset(
    learning: Learning, sample_losses: Output, review_queue: Output, overrides: Mapping[str, Any] | None = None
) -> Output:
    config = learning.run.config
    settings = config.select.override(overrides or {})
    strategy = settings.strategy or ("top_loss" if config.losses.is_users_own else "learnable")
    STRATEGIES.require(strategy)
    settings = settings.override({"strategy": strategy})

    def compute() -> Result:
        if not sample_losses.metadata["rows"]:
            note = sample_losses.metadata.get("note", "There are no losses to select by.")
            return Result(HARD_SUBSET.empty_table(), {"note": note, "settings": settings.model_dump()})
        return _compute(learning, sample_losses, review_queue, settings)

    depends_on = [
        learning.version,
        sample_losses.version,
        review_queue.version,
        settings.model_dump(),
    ]
    return learning.run.reuse_or_compute("hard_subset", depends_on, compute)


def _compute(learning: Learning, sample_losses: Output, review_queue: Output, settings: SelectSettings) -> Result:
    from curation_pipeline.mining.selection import select

    config, bench = learning.run.config, learning.bench
    pool = bench.pool(sample_losses, review_queue, settings)
    selection = select(pool, settings, config.seed)
    chosen = np.array(selection.positions, int)
    table = bench.describe(pool.table_rows[chosen], HARD_SUBSET, loss=pool.loss[chosen], reason=selection.reasons)
    metadata = {
        "strategy": settings.strategy,
        "out_of": len(pool),
        "flagged_in_subset": int(pool.flagged[chosen].sum()),
        "settings": settings.model_dump(),
    }
    if selection.left:
        metadata["note"] = (
            f"The quotas and the cap per prompt allow only {len(chosen):,} of {selection.count:,} judgements."
        )
    preview = table.select(["source", "row", "kind", "aspect", "label", "loss", "reason"])
    # The settings are part of the version, since the comparison selects again with them.
    files = {"settings.json": encode_record(settings.model_dump(), WORK_FORMAT)}
    return Result(with_loss_field(table, config.losses.loss_field), metadata, files, preview)
