"""Kinds of feedback. A kind is one module and one line here."""

from curation_pipeline.core.registry import Registry
from curation_pipeline.feedback.kinds.base import Kind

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
