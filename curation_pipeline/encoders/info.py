"""What is known about an encoder without loading it, and the cache keys that follow from it."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from curation_pipeline.encoders.preprocessing import Preprocessing
from curation_pipeline.images.decoding import DECODER_VERSION
from curation_pipeline.moved import former_names

POOLED, MID, PATCHES, TEXT = "pooled", "mid", "patches", "text"
EDITED_BACK_END = "+code-"  # in a variant, before the version of a plug-in's code
# Part of each view's key: raise it when the view's definition in `Encoder` changes.
_VIEW_VERSIONS = {POOLED: 1, MID: 1, PATCHES: 1, TEXT: 1}


class EncoderInfo(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    weights: str  # a hash of the weights' values
    untrained: bool
    tuned: bool = False
    preprocessing: Preprocessing
    pooled_dim: int
    mid_dim: int
    patch_dim: int
    grid: tuple[int, int]
    logit_scale: float | None  # None without a text tower
    tokenizer: str | None = None  # a hash of how it splits a fixed text

    @property
    def label(self) -> str:
        return self.name + " (untrained: random weights)" * self.untrained + ", fine-tuned" * self.tuned

    @property
    def has_text(self) -> bool:
        return self.logit_scale is not None

    def same_as(self, other: "EncoderInfo") -> bool:
        return all(self.space(view) == other.space(view) for view in (POOLED, TEXT))

    def space(self, view: str, *, mirrored: bool = False, variant: str = "") -> dict[str, Any]:
        """Everything but the input that a cached vector depends on."""
        key: dict[str, Any] = {"view": view, "view_version": _VIEW_VERSIONS[view], "weights": self.weights}
        if view == TEXT:
            code = variant.partition(EDITED_BACK_END)[2]
            return key | {"tokenizer": self.tokenizer} | ({"code": code} if code else {})
        key |= {"variant": variant} if variant else {}
        preprocessing = self.preprocessing.model_dump(mode="json", exclude_defaults=True)
        return key | {"decoder": DECODER_VERSION, "preprocessing": preprocessing, "mirrored": mirrored}


__getattr__ = former_names(__name__, recall="encoders.known:recall", remember="encoders.known:remember")
