"""What is known about an encoder without loading it, and the cache keys that follow from it."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from curation_pipeline.encoders.preprocessing import Preprocessing
from curation_pipeline.images.decoding import DECODER_VERSION

POOLED, MID, PATCHES, TEXT = "pooled", "mid", "patches", "text"
DETAIL = "detail"
EDITED_BACK_END = "+code-"  # in a variant, before the version of a plug-in's code
# Part of each view's key: raise it when the view's definition in `Encoder` changes.
_VIEW_VERSIONS = {POOLED: 1, MID: 1, PATCHES: 1, TEXT: 1, DETAIL: 1}
_PHRASES_VERSION = 1  # and this one when `encoders.phrases` does


def with_encoder_suffix(name: str, member: int) -> str:
    """Of several encoders, the first one's views and files have plain names, and the second one's end in `_2`."""
    return f"{name}_{member + 1}" if member else name


def split_encoder_suffix(name: str) -> tuple[str, int]:
    plain, _, number = name.partition("_")
    return plain, int(number or 1) - 1


class EncoderInfo(BaseModel):
    """The fields are those of the first encoder. Any others are `beside` it."""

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
    revision: str | None = None  # the commit of its repository on the Hub
    detail_dim: int = 0
    int8: bool = False
    phrases: bool = False  # whether its text tower reads prompts phrase by phrase too
    beside: tuple["EncoderInfo", ...] = ()

    @classmethod
    def side_by_side(cls, first: Self, *others: Self) -> Self:
        return first.model_copy(update={"beside": others}) if others else first

    @property
    def members(self) -> tuple["EncoderInfo", ...]:
        """Each encoder on its own."""
        return (self.model_copy(update={"beside": ()}), *self.beside) if self.beside else (self,)

    @property
    def label(self) -> str:
        names = (
            own.name + " (untrained: random weights)" * own.untrained + ", fine-tuned" * own.tuned
            for own in self.members
        )
        crops = self.preprocessing.detail
        detail = f" with {crops} crop{'s' * (crops > 1)} of detail" if crops else ""
        return " and ".join(names) + detail + " in int8" * self.int8 + " (reading phrases)" * self.reads_phrases

    @property
    def has_text(self) -> bool:
        """Whether the first encoder has a text tower."""
        return self.logit_scale is not None

    @property
    def reads_phrases(self) -> bool:
        return any(own.phrases for own in (self, *self.beside))

    @property
    def image_views(self) -> dict[str, int]:
        """The views that are cached for every image, with their widths."""
        return {
            with_encoder_suffix(view, number): width
            for number, own in enumerate(self.members)
            for view, width in ((POOLED, own.pooled_dim), (MID, own.mid_dim), (DETAIL, own.detail_dim))
            if width
        }

    @property
    def text_views(self) -> dict[str, int]:
        return {
            with_encoder_suffix(TEXT, number): own.pooled_dim for number, own in enumerate(self.members) if own.has_text
        }

    @property
    def identity(self) -> list[dict[str, Any]]:
        """Equal for encoders whose features are the same. Its digest is stored, so it must not change."""
        views = (POOLED, TEXT, DETAIL) if self.detail_dim else (POOLED, TEXT)
        return [own.cache_key(view) for own in self.members for view in views]

    def same_as(self, other: "EncoderInfo") -> bool:
        return self.identity == other.identity

    def cache_key(self, view: str, *, mirrored: bool = False, variant: str = "") -> dict[str, Any]:
        """Everything but the input that a cached vector depends on. Other encoders beside it play no part."""
        view, member = split_encoder_suffix(view)
        if member:
            return self.beside[member - 1].cache_key(view, mirrored=mirrored, variant=variant)
        key: dict[str, Any] = {"view": view, "view_version": _VIEW_VERSIONS[view], "weights": self.weights}
        if view == TEXT:
            code = variant.partition(EDITED_BACK_END)[2]
            key |= {"phrases": _PHRASES_VERSION} if self.phrases else {}
            return key | {"tokenizer": self.tokenizer} | ({"code": code} if code else {})
        key |= ({"variant": variant} if variant else {}) | ({"precision": "int8"} if self.int8 else {})
        framing = self.preprocessing if view == DETAIL else self.preprocessing.with_detail(0)
        preprocessing = framing.model_dump(mode="json", exclude_defaults=True)
        return key | {"decoder": DECODER_VERSION, "preprocessing": preprocessing, "mirrored": mirrored}
