"""`Encoder`, the base class of every back end, and how the views of an image are computed from a model's layers.

A *view* is one kind of vector for an image: `POOLED` is the library's own, `MID` summarises the middle layers,
`PATCHES` keeps a token for each patch, and `DETAIL` summarises crops at the image's own resolution. To *tap* a
block of the model is to keep its output, a *feature map*. A prompt's *phrases* are its parts between commas and the
like.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any

import torch
import torch.nn.functional as F

from curation_pipeline.core.hashing.digests import bytes_digest, json_digest
from curation_pipeline.core.hashing.remembered import remembered
from curation_pipeline.core.parallel import batched
from curation_pipeline.encoders.info import DETAIL, MID, PATCHES, POOLED, EncoderInfo
from curation_pipeline.encoders.phrases import split_into_phrases, texts_and_weights
from curation_pipeline.encoders.preprocessing import Preprocessing

_TOKENIZER_PROBE = "A Café's 12 quick, brown foxes: 猫!"  # a tokenizer is identified by how it splits this
_MAX_PATCH_GRID_SIDE = 32
_MAX_TAPPED_BLOCKS = 12
_MIN_PHRASE_BATCH_SIZE = 64
_SHARE_OF_BLOCKS_FOR_DETAIL = 2 / 3  # on crops, the last blocks cost as much as the others and add nothing


def spread_blocks(count: int) -> list[int]:
    """Returns the indices of the blocks to tap in a model of `count` blocks: all, or twelve evenly spaced."""
    tap_count = min(count, _MAX_TAPPED_BLOCKS)
    return [round(count * (tap + 1) / tap_count) - 1 for tap in range(tap_count)]


class Encoder(torch.nn.Module, ABC):
    """A pretrained model with an image tower, and perhaps a text tower.

    A back end sets `preprocessing` and implements `run_image_tower`. With a text tower it also implements
    `logit_scale`, `tokenize`, `cut_short` and `run_text_tower`. The loader then calls `identify`.

    Attributes:
        preprocessing: How the model wants its images resized, cropped and normalised.
        info: The encoder's identity and the widths of its views. Set by `identify`.
        pixel_mean, pixel_std: [3, 1, 1], from `preprocessing`. Set by `identify`.
        untrained: Whether the weights are random.
        tuned: Whether fine-tuned weights were laid over the pretrained ones.
        int8: Whether its image features are to be computed in 8 bits, by OpenVINO.
        phrases: Whether a prompt's vector is mixed with the vectors of the prompt's phrases.
        variant: Whatever changes the output but is not in the weights, such as the activation function.
        revision: The commit of its repository on the Hugging Face Hub, if it came from there.
        lowers_prompts: Whether prompts are put in lower case before the tokenizer gets them.
        source_stamp: A text that changes with the files that it was loaded from. Empty if the back end does not know.
    """

    preprocessing: Preprocessing
    info: EncoderInfo
    pixel_mean: torch.Tensor
    pixel_std: torch.Tensor
    untrained = False
    tuned = False
    int8 = False
    phrases = False
    variant = ""
    revision: str | None = None
    lowers_prompts = False
    source_stamp = ""
    _detail_block_count = 0

    @abstractmethod
    def run_image_tower(self, normalised: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """Runs the model on normalised images [n, 3, height, width].

        Returns:
            The library's own pooled vectors [n, pooled_dim], and a feature map [n, rows, columns, channels] for each
            tapped block, from first to last. `spread_blocks` chooses the blocks to tap.
        """

    def run_early_blocks(self, normalised: torch.Tensor, count: int) -> list[torch.Tensor]:
        """Returns the first `count` feature maps of `run_image_tower`. A back end saves time by stopping there."""
        _, feature_maps = self.run_image_tower(normalised)
        return feature_maps[:count]

    def logit_scale(self) -> float | None:
        """Returns the factor that turns a cosine of image and text into a logit, or None without a text tower."""
        return None

    def tokenize(self, prompts: Sequence[str]) -> dict[str, torch.Tensor]:
        """Returns the text tower's inputs by name, each [n, tokens]. One of them must be `input_ids`."""
        raise NotImplementedError

    def cut_short(self, prompts: Sequence[str]) -> list[bool]:
        """Returns whether each prompt has more tokens than the text tower takes."""
        raise NotImplementedError

    def run_text_tower(self, tokens: dict[str, torch.Tensor]) -> torch.Tensor:
        """Returns the text vectors [n, pooled_dim], not normalised, for the result of `tokenize`."""
        raise NotImplementedError

    @property
    def device(self) -> torch.device:
        """The device that the weights are on."""
        return next(self.parameters()).device

    @property
    def dtype(self) -> torch.dtype:
        """The type of the weights."""
        return next(self.parameters()).dtype

    def encode_images(self, pixels: torch.Tensor, views: Collection[str] = (POOLED, MID)) -> dict[str, torch.Tensor]:
        """Computes views of a batch of images.

        Args:
            pixels: Float [n, 3, height, width] in 0..1. Each is a *sheet*: the resized and cropped image, with its
                crops of detail stacked below it if the encoder takes any.
            views: The names of the wanted views.

        Returns:
            float32 tensors by view: [n, rows, columns, patch_dim] for `PATCHES`, and [n, width] for the others.
            `POOLED` costs nothing more, so it is there too whenever the whole image was run.
        """
        normalised = ((pixels - self.pixel_mean) / self.pixel_std).to(self.dtype)
        if not self.preprocessing.detail:
            return self._whole_image_views(normalised, views)

        crop_height = self.preprocessing.crop[0]
        vectors = {}
        if set(views) != {DETAIL}:
            vectors = self._whole_image_views(normalised[:, :, :crop_height], views)
        if DETAIL in views:
            vectors[DETAIL] = self._detail_view(normalised[:, :, crop_height:])
        return vectors

    def _whole_image_views(self, normalised: torch.Tensor, views: Collection[str]) -> dict[str, torch.Tensor]:
        """Returns `POOLED`, and `MID` and `PATCHES` if they are among the `views`."""
        pooled, feature_maps = self.run_image_tower(normalised)
        vectors = {POOLED: pooled.float()}
        if MID in views:
            vectors[MID] = _summarise_blocks(feature_maps)
        if PATCHES in views:
            vectors[PATCHES] = _patch_tokens(feature_maps)
        return vectors

    def _detail_view(self, stacked_crops: torch.Tensor) -> torch.Tensor:
        """Returns [n, detail_dim], the mean of the crops' summaries, from [n, 3, crops * height, width]."""
        crop_count = self.preprocessing.detail
        crops = stacked_crops.unflatten(2, (crop_count, -1)).transpose(1, 2).flatten(0, 1)
        summaries = _summarise_blocks(self.run_early_blocks(crops, self._detail_block_count))
        return summaries.unflatten(0, (-1, crop_count)).mean(1)

    def encode_prompts(self, prompts: Sequence[str]) -> torch.Tensor:
        """Returns the prompts' vectors, float32 [n, pooled_dim].

        With `phrases`, each is the average of two: the whole prompt's unit vector, and the mean of its phrases' ones.
        """
        if not self.phrases:
            return self._encode_texts(prompts)
        texts, weights = texts_and_weights(prompts, by_phrase=True)
        batch_size = max(len(prompts), _MIN_PHRASE_BATCH_SIZE)
        text_vectors = torch.cat([self._encode_texts(batch) for batch in batched(texts, batch_size)])
        with torch.autocast(self.device.type, enabled=False):
            return text_vectors.new_tensor(weights) @ text_vectors

    def encode_tokens(self, tokens: dict[str, torch.Tensor]) -> torch.Tensor:
        """Returns float32 [n, pooled_dim] for tokenised texts. With `phrases` they have length 1, to be mixed."""
        vectors = self.run_text_tower(tokens).float()
        return F.normalize(vectors, dim=1) if self.phrases else vectors

    def _encode_texts(self, texts: Sequence[str]) -> torch.Tensor:
        tokens = {name: tensor.to(self.device) for name, tensor in self.tokenize(texts).items()}
        return self.encode_tokens(tokens)

    def partly_unread(self, prompts: Sequence[str]) -> list[bool]:
        """Returns whether some of each prompt never reaches the text tower, not even as one of its `phrases`."""
        is_too_long = self.cut_short(prompts)
        if not self.phrases:
            return is_too_long
        return [
            too_long and any(self.cut_short(split_into_phrases(prompt)))
            for prompt, too_long in zip(prompts, is_too_long, strict=True)
        ]

    def prompt_vectors(self, prompts: Sequence[str | None]) -> torch.Tensor:
        """Returns [n, pooled_dim], with zeros where the prompt is None or empty. Each distinct prompt is run once."""
        distinct = list(dict.fromkeys(prompt for prompt in prompts if prompt))
        vectors = torch.zeros(1, self.info.pooled_dim, device=self.device)
        if distinct:
            vectors = torch.cat([self.encode_prompts(distinct), vectors])
        row_of_zeros = -1
        rows = [distinct.index(prompt) if prompt else row_of_zeros for prompt in prompts]
        return vectors[rows]

    def identify(self, name: str, *, remember_under: Sequence[Any] = ()) -> None:
        """Freezes the model and sets `info`, by hashing the weights and running a blank image.

        Args:
            name: The encoder's name as the user wrote it.
            remember_under: All that the weights, the tokenizer and the views follow from, as values that JSON can
                hold. With it, the hashing and the run are done once on a machine, and not in every process.
        """
        self.eval().requires_grad_(False)
        for buffer, values in (("pixel_mean", self.preprocessing.mean), ("pixel_std", self.preprocessing.std)):
            self.register_buffer(buffer, torch.tensor(values, device=self.device).view(3, 1, 1), persistent=False)

        measured = remembered(remember_under, self._measure) if remember_under else self._measure()
        self._detail_block_count = measured.pop("detail_block_count")
        self.info = EncoderInfo(
            name=name,
            untrained=self.untrained,
            tuned=self.tuned,
            int8=self.int8,
            phrases=self.phrases and measured["logit_scale"] is not None,
            preprocessing=self.preprocessing,
            revision=self.revision,
            **measured,
        )

    def _measure(self) -> dict[str, Any]:
        """Returns the fields of `info` that take work to find, and how many tapped blocks a crop of detail passes."""
        blank = torch.zeros(1, 3, *self.preprocessing.sheet_size, device=self.device)
        if self.preprocessing.detail:
            _, feature_maps = self.run_image_tower(blank[:, :, : self.preprocessing.crop[0]])
            self._detail_block_count = math.ceil(len(feature_maps) * _SHARE_OF_BLOCKS_FOR_DETAIL)
        views = self.encode_images(blank, (POOLED, MID, PATCHES, DETAIL))
        _, grid_rows, grid_columns, patch_dim = views[PATCHES].shape
        logit_scale = self.logit_scale()
        return {
            "weights": self._hash_weights(),
            "pooled_dim": views[POOLED].shape[1],
            "mid_dim": views[MID].shape[1],
            "patch_dim": patch_dim,
            "grid": (grid_rows, grid_columns),
            "logit_scale": logit_scale,
            "tokenizer": None if logit_scale is None else self._hash_tokenizer(),
            "detail_dim": views[DETAIL].shape[1] if DETAIL in views else 0,
            "detail_block_count": self._detail_block_count,
        }

    def _hash_weights(self) -> str:
        """Hashes the weights by value alone, since libraries rename their parameters between releases."""
        tensors = (tensor for tensor in self.state_dict().values() if tensor.is_floating_point())
        variant = f"{self.variant}+tuned" if self.tuned else self.variant
        return json_digest(sorted(map(tensor_hash, tensors)), variant)

    def _hash_tokenizer(self) -> str:
        return json_digest(self.tokenize([_TOKENIZER_PROBE])["input_ids"].tolist())[:16]


class MapLayout:
    """Chooses the form in which timm or open_clip is asked for its feature maps, and brings them to one shape.

    A transformer's tokens are taken as they lie, [n, tokens, channels] or "NLC", since having them turned into "NCHW"
    copies them all.

    Attributes:
        format: What to pass to the library as `output_fmt`.
    """

    def __init__(self, intermediates: Callable[[str], Sequence[torch.Tensor]]) -> None:
        """`intermediates` runs the model on one image, and returns the maps in the `output_fmt` that it is given."""
        self.format = "NCHW"
        self._grids = [tuple(feature_map.shape[2:]) for feature_map in intermediates("NCHW")]
        with suppress(AssertionError, ValueError, RuntimeError):  # how models without tokens refuse "NLC"
            token_counts = [tuple(tokens.shape[1:-1]) for tokens in intermediates("NLC")]
            if token_counts == [(rows * columns,) for rows, columns in self._grids]:
                self.format = "NLC"

    def maps(self, intermediates: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Returns the library's maps, which are in `format`, as [n, rows, columns, channels]."""
        if self.format == "NCHW":
            return [feature_map.permute(0, 2, 3, 1) for feature_map in intermediates]
        return [tokens.unflatten(1, grid) for tokens, grid in zip(intermediates, self._grids, strict=False)]


def tensor_hash(tensor: torch.Tensor) -> str:
    """Returns the SHA-256 of a tensor's values in float32. Cache keys depend on it, so it must never change."""
    values = tensor.detach().cpu().float().contiguous().reshape(-1)
    return bytes_digest(values.numpy().data)


def _summarise_blocks(feature_maps: list[torch.Tensor]) -> torch.Tensor:
    """Returns float32 [n, all blocks' channels]: how strongly each channel fires in what its block adds, on average.

    Each map is [n, rows, columns, channels]. What a block adds is its map less the one before, where their shapes
    agree: outputs of successive blocks are nearly copies, but their differences are not. That is normalised, rectified
    and averaged over the image. Rectifying keeps local faults from cancelling out in the mean.
    """
    summaries = []
    previous = None
    for output in feature_maps:
        added = output
        if previous is not None and previous.shape == output.shape:
            added = output - previous
        summaries.append(F.layer_norm(added, added.shape[-1:]).relu().mean((1, 2), dtype=torch.float32))
        previous = output
    return torch.cat(summaries, dim=1)


def _patch_tokens(feature_maps: list[torch.Tensor]) -> torch.Tensor:
    """Returns [n, rows, columns, channels]: the tokens at a third and at two thirds of the depth, side by side.

    Early blocks keep the fine detail that masks follow. Each token is normalised, as a few are huge. Both maps are
    averaged to the later one's grid, or to 32 a side if that is less.
    """
    chosen = [feature_maps[math.ceil(len(feature_maps) * thirds / 3) - 1] for thirds in (1, 2)]
    _, rows, columns, _ = chosen[-1].shape
    grid = min(rows, _MAX_PATCH_GRID_SIDE), min(columns, _MAX_PATCH_GRID_SIDE)
    normalised = []
    for feature_map in chosen:
        channels_first = feature_map.float().permute(0, 3, 1, 2)
        tokens = F.adaptive_avg_pool2d(channels_first, grid).permute(0, 2, 3, 1)
        normalised.append(F.layer_norm(tokens, tokens.shape[-1:]))
    return torch.cat(normalised, dim=-1)
