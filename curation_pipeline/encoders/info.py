"""What is known about an encoder without loading it, and the cache keys that follow from it."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from curation_pipeline.encoders.preprocessing import Preprocessing
from curation_pipeline.images.decoding import DECODER_VERSION

# The views: the kinds of vector that an encoder gives. Each is cached on its own.
POOLED = "pooled"  # the library's own vector for an image
MID = "mid"  # a summary of what each of up to twelve of the model's blocks adds to its input
PATCHES = "patches"  # a token for each patch, which masks are learned from
DETAIL = "detail"  # as `MID`, but of *crops of detail*: parts of the image that are cut out at its own resolution
TEXT = "text"  # the vector of a prompt

EDITED_PLUGIN_MARK = "+code-"  # in a cache key's variant, this stands before the version of a plug-in's code

# Part of each view's cache key: raise it when the view's definition in `Encoder` changes.
_VIEW_VERSIONS = {POOLED: 1, MID: 1, PATCHES: 1, TEXT: 1, DETAIL: 1}
_PHRASES_VERSION = 1  # raise this one when `encoders.phrases` splits or weighs prompts differently


def with_encoder_suffix(name: str, index: int) -> str:
    """Returns the name of a view or file for one of several encoders: "mid" for index 0, and "mid_2" for index 1."""
    return f"{name}_{index + 1}" if index else name


def split_encoder_suffix(name: str) -> tuple[str, int]:
    """Returns a view's plain name and its encoder's index: ("mid", 1) for "mid_2", and ("mid", 0) for "mid"."""
    plain_name, _, number = name.partition("_")
    return plain_name, int(number or 1) - 1


class EncoderInfo(BaseModel):
    """An encoder's identity and the widths of its views, as checkpoints and the cache record them.

    A project may use several encoders side by side. The fields are then those of the first, and the others are in
    `beside`.

    Attributes:
        name: As the user wrote it.
        weights: A hash of the weights' values.
        untrained: Whether the weights are random.
        tuned: Whether they were fine-tuned.
        preprocessing: How its images are resized, cropped and normalised.
        pooled_dim: The width of the pooled vector, and of a prompt's.
        mid_dim: The width of the summary of the middle layers.
        patch_dim: The width of a patch's token.
        grid: The rows and columns of patches.
        logit_scale: The factor from a cosine of image and text to a logit. None without a text tower.
        tokenizer: A hash of how it splits a fixed text.
        revision: The commit of its repository on the Hugging Face Hub.
        detail_dim: The width of the summary of the crops of detail. 0 without such crops.
        int8: Whether its image features are computed in 8 bits.
        phrases: Whether its text tower also reads prompts phrase by phrase.
        beside: The project's other encoders.
    """

    model_config = ConfigDict(frozen=True)

    name: str
    weights: str
    untrained: bool
    tuned: bool = False
    preprocessing: Preprocessing
    pooled_dim: int
    mid_dim: int
    patch_dim: int
    grid: tuple[int, int]
    logit_scale: float | None
    tokenizer: str | None = None
    revision: str | None = None
    detail_dim: int = 0
    int8: bool = False
    phrases: bool = False
    beside: tuple["EncoderInfo", ...] = ()

    @classmethod
    def side_by_side(cls, first: Self, *others: Self) -> Self:
        """Returns one info that stands for several encoders."""
        return first.model_copy(update={"beside": others}) if others else first

    @property
    def members(self) -> tuple["EncoderInfo", ...]:
        """The info of each encoder on its own."""
        if not self.beside:
            return (self,)
        return (self.model_copy(update={"beside": ()}), *self.beside)

    @property
    def label(self) -> str:
        """The encoders as reports name them, such as "timm:resnet18, fine-tuned with 2 crops of detail"."""
        names = []
        for member in self.members:
            name = member.name
            if member.untrained:
                name += " (untrained: random weights)"
            if member.tuned:
                name += ", fine-tuned"
            names.append(name)
        label = " and ".join(names)
        if crop_count := self.preprocessing.detail:
            label += f" with {crop_count} {'crop' if crop_count == 1 else 'crops'} of detail"
        if self.int8:
            label += " in int8"
        if self.reads_phrases:
            label += " (reading phrases)"
        return label

    @property
    def has_text(self) -> bool:
        """Whether the first encoder has a text tower."""
        return self.logit_scale is not None

    @property
    def reads_phrases(self) -> bool:
        """Whether any of the encoders reads prompts phrase by phrase."""
        return any(member.phrases for member in (self, *self.beside))

    @property
    def image_views(self) -> dict[str, int]:
        """The width of each view that is cached for every image, by the view's name, over all the encoders."""
        widths = {}
        for index, member in enumerate(self.members):
            for view, width in ((POOLED, member.pooled_dim), (MID, member.mid_dim), (DETAIL, member.detail_dim)):
                if width:
                    widths[with_encoder_suffix(view, index)] = width
        return widths

    @property
    def text_views(self) -> dict[str, int]:
        """The width of a prompt's vector under each encoder that has a text tower, by the view's name."""
        return {
            with_encoder_suffix(TEXT, index): member.pooled_dim
            for index, member in enumerate(self.members)
            if member.has_text
        }

    @property
    def identity(self) -> list[dict[str, Any]]:
        """A value that is equal for encoders whose features are the same. Its digest is stored: it must not change."""
        views = (POOLED, TEXT, DETAIL) if self.detail_dim else (POOLED, TEXT)
        return [member.cache_key(view) for member in self.members for view in views]

    def same_as(self, other: "EncoderInfo") -> bool:
        """Whether both give the same features, whatever their names."""
        return self.identity == other.identity

    def cache_key(self, view: str, *, mirrored: bool = False, variant: str = "") -> dict[str, Any]:
        """Returns everything that a view's vectors depend on, except the image or prompt itself.

        The cache files vectors under the digest of this, so any change to it makes users embed everything again.
        Other encoders beside the view's own play no part.

        Args:
            view: The view's name, such as "mid", or "mid_2" for the second encoder's.
            mirrored: Whether the vectors are of mirror images.
            variant: Anything else that sets vectors apart: exact or bfloat16 computing, or a plug-in's edited code.
        """
        view, index = split_encoder_suffix(view)
        if index:
            return self.beside[index - 1].cache_key(view, mirrored=mirrored, variant=variant)
        key: dict[str, Any] = {"view": view, "view_version": _VIEW_VERSIONS[view], "weights": self.weights}
        if view == TEXT:
            return key | self._text_key(variant)
        return key | self._image_key(view, mirrored, variant)

    def _text_key(self, variant: str) -> dict[str, Any]:
        """Returns the part of a cache key that only prompts have: the tokenizer, `phrases`, and a plug-in's code.

        Prompts are always embedded in float32, so nothing else in the `variant` counts.
        """
        key: dict[str, Any] = {}
        if self.phrases:
            key["phrases"] = _PHRASES_VERSION
        key["tokenizer"] = self.tokenizer
        _, _, code_version = variant.partition(EDITED_PLUGIN_MARK)
        if code_version:
            key["code"] = code_version
        return key

    def _image_key(self, view: str, mirrored: bool, variant: str) -> dict[str, Any]:
        """Returns the part of a cache key that only images have: how they are decoded, preprocessed and computed.

        The number of crops counts only for `DETAIL`, so changing it keeps the other views' vectors.
        """
        key: dict[str, Any] = {}
        if variant:
            key["variant"] = variant
        if self.int8:
            key["precision"] = "int8"
        preprocessing = self.preprocessing if view == DETAIL else self.preprocessing.with_detail(0)
        key["decoder"] = DECODER_VERSION
        key["preprocessing"] = preprocessing.model_dump(mode="json", exclude_defaults=True)
        key["mirrored"] = mirrored
        return key
