"""What the step `reward_checkpoint` returns. It imports no torch, since a run with nothing to do loads it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa

from curation_pipeline.core.store.values import AssetValue

if TYPE_CHECKING:
    from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint


@dataclass
class TrainedCheckpoint(AssetValue):
    """A checkpoint with its documents, ready to be stored.

    Attributes:
        checkpoint: None if there was nothing to train on, or if the project uses a checkpoint from elsewhere. The
            inherited field `beside` then has the files of the checkpoint from elsewhere, by name.
        model_card: The text of the folder's README.
        curves: The losses during training.
    """

    stored_in = "checkpoints"
    checkpoint: "Checkpoint | None" = None
    model_card: str = ""
    curves: pa.Table | None = None
