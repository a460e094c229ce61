"""What to tell someone before they train a generator on a score, or rank images by it."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from curation_pipeline.evaluation.verdict.stored import load_verdicts
from curation_pipeline.feedback.kinds.base import CLASSES, REGIONS

if TYPE_CHECKING:  # a run with nothing to do imports this file, and must not import torch
    from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint

_MEANING_OF_SCORE = {
    CLASSES: "how sure the model is of an image's class",
    REGIONS: "the share of an image that is marked",
}


def verdict_and_caveats(checkpoint: "Checkpoint", folder: Path, aspect: str) -> Iterator[str]:
    """Yields sentences on how good the checkpoint is, and then on any reason not to take its score for quality.

    `folder` is the one that `checkpoint` was loaded from, and `aspect` is what the score judges, such as "alignment".
    """
    if verdict := load_verdicts(folder).get(aspect):
        yield verdict.text
    head_type = checkpoint.scoring_head(aspect).spec.head
    if head_type in _MEANING_OF_SCORE:
        yield f"The score for {aspect} is {_MEANING_OF_SCORE[head_type]}, not how good the image is."
    if any(encoder.untrained for encoder in checkpoint.encoder.members):
        yield f"The encoder is {checkpoint.encoder.label}."  # the label says that its weights are random


def finetuning_caveats(progress: Mapping[str, Any]) -> Iterator[str]:
    """Yields a warning if fine-tuning never improved on its starting point.

    `progress` has the keys `steps` and `best_step` if the checkpoint was fine-tuned.
    """
    if progress.get("best_step") == 0:
        yield (
            f"Fine-tuning gained nothing: in {progress['steps']:,} steps it never did better on validation than at its "
            "start, so this checkpoint keeps the encoder's original weights. Set train.mode to head, which is "
            "much quicker, or try another train.finetune.learning_rate."
        )
