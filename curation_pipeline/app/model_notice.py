"""Telling the user of the app that the model in use is not the newest, or is pinned, in words that need no docs.

A run trains a *checkpoint*, which is *held back* if it seems worse than the one in use. The user may also *pin* one, so
that no run replaces it.
"""

from typing import NamedTuple

from curation_pipeline.core.store.workdir import Output
from curation_pipeline.training.promotion.sentences import reason_in_plain_words

_EARLIER_IN_USE = "An earlier model still scores the pictures."
_PINNED = "The model is pinned, so new answers do not change the scores."


class ModelNotice(NamedTuple):
    """A `text` for the page, and the label of the `button` that puts the newest model in use. That may be empty."""

    text: str
    button: str


def model_notice(checkpoint: Output | None, *, can_change: bool) -> ModelNotice | None:
    """Returns the notice for the stored checkpoint in use, or None if it is the newest and is not pinned.

    It has a button only if the app `can_change` the project's results.
    """
    metadata = checkpoint.metadata if checkpoint else {}
    if metadata.get("pinned"):
        return ModelNotice(_PINNED, "Unpin it and use the newest" if can_change else "")
    if metadata.get("promoted", True):
        return None
    if not metadata["candidate"]:
        return ModelNotice(f"{_EARLIER_IN_USE} No labels are left to train a new one on.", "")
    reason = reason_in_plain_words(metadata["promotion"])
    return ModelNotice(f"{_EARLIER_IN_USE} {reason}", "Use the newest anyway" if can_change else "")
