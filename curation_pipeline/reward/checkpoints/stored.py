"""What `reward_checkpoint` returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa

from curation_pipeline.core.store.values import AssetValue

if TYPE_CHECKING:
    from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint


@dataclass
class TrainedCheckpoint(AssetValue):
    """`checkpoint` is None if there was nothing to train on, or if `beside` has the files of a given one."""

    stored_in = "checkpoints"
    checkpoint: "Checkpoint | None" = None
    model_card: str = ""
    curves: pa.Table | None = None
