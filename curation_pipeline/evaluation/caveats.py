"""What to know of an aspect's score before anything is trained or ranked by it."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from curation_pipeline.evaluation.verdict.stored import load_verdicts
from curation_pipeline.feedback.kinds.base import CLASSES, REGIONS

if TYPE_CHECKING:  # a run with nothing to do imports this file, and must not import torch
    from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint

_MEANINGS = {CLASSES: "how sure the model is of an image's class", REGIONS: "the share of an image that is marked"}


def verdict_and_caveats(checkpoint: "Checkpoint", folder: Path, aspect: str) -> Iterator[str]:
    """Yields the verdict, and then any caveats. `folder` is the one that `checkpoint` was loaded from."""
    if verdict := load_verdicts(folder).get(aspect):
        yield verdict.text
    head = checkpoint.scoring_head(aspect).spec.head
    if head in _MEANINGS:
        yield f"The score for {aspect} is {_MEANINGS[head]}, not how good the image is."
    if any(own.untrained for own in checkpoint.encoder.members):
        yield f"The encoder is {checkpoint.encoder.label}."


def finetuning_caveats(progress: Mapping[str, Any]) -> Iterator[str]:
    """`progress` has the `steps` and the `best_step` of fine-tuning, if there was any."""
    if progress.get("best_step") == 0:
        yield (
            f"Fine-tuning gained nothing: at no look in its {progress['steps']:,} steps did it beat its start on "
            "validation, so this checkpoint keeps the encoder's original weights. Set train.mode to head, which is "
            "much quicker, or try another train.finetune.learning_rate."
        )
