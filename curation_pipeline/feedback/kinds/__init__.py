"""The kinds of feedback: ratings, pairs, best-of-K choices, rankings, masks and classes.

Each is a subclass of `Kind` in a module of its own, and is registered by name in `KINDS`. All that a new kind needs
can be imported from here, without importing torch.

`mixture`, `likelihoods` and `rating_noise` hold the statistics by which a label is judged to be honest or a mistake.
"""

from curation_pipeline.core.registry import Registry
from curation_pipeline.errors import Rejected
from curation_pipeline.feedback.cells import Cells
from curation_pipeline.feedback.kinds.base import (
    CLASSES,
    REGIONS,
    SCORE,
    Evidence,
    Form,
    Kind,
    Label,
    Predictions,
    ReadContext,
    close_call,
    group_of_images,
    log_softmax,
)

__all__ = [
    "CLASSES",
    "KINDS",
    "REGIONS",
    "SCORE",
    "Cells",
    "Evidence",
    "Form",
    "Kind",
    "Label",
    "Predictions",
    "ReadContext",
    "Rejected",
    "close_call",
    "group_of_images",
    "log_softmax",
]

KINDS: Registry[Kind] = Registry(
    "kind",
    {
        "rating": f"{__name__}.rating:RATING",
        "pair": f"{__name__}.pair:PAIR",
        "choice": f"{__name__}.choice:CHOICE",
        "ranking": f"{__name__}.ranking:RANKING",
        "mask": f"{__name__}.mask:MASK",
        "class": f"{__name__}.classes:CLASS",
    },
)
