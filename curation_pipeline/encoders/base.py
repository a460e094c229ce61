"""What every back end provides, and the views that are made from it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

import torch
import torch.nn.functional as F

from curation_pipeline.core.hashing.digests import bytes_digest, json_digest
from curation_pipeline.core.parallel import batched
from curation_pipeline.encoders.info import DETAIL, MID, PATCHES, POOLED, EncoderInfo
from curation_pipeline.encoders.phrases import split_into_phrases, texts_and_weights
from curation_pipeline.encoders.preprocessing import Preprocessing

_TOKENIZER_PROBE = "A Café's 12 quick, brown foxes: 猫!"
_MAX_GRID_SIDE = 32
_MAX_BLOCKS = 12
_PHRASES_AT_ONCE = 64
_DETAIL_DEPTH = 2 / 3  # of the blocks, for crops: the last ones cost as much and add nothing


def spread_blocks(count: int) -> list[int]:
    """The blocks, from 0, whose outputs are read: all of them, or twelve evenly spaced."""
    taps = min(count, _MAX_BLOCKS)
    return [round(count * (tap + 1) / taps) - 1 for tap in range(taps)]


class Encoder(torch.nn.Module, ABC):
    """A back end sets `preprocessing` and implements `run_image_tower`; with a text tower, the text methods too."""

    preprocessing: Preprocessing
    info: EncoderInfo
    pixel_mean: torch.Tensor
    pixel_std: torch.Tensor
    untrained = False
    tuned = False
    int8 = False  # whether its image features are those of `int8_tower`
    phrases = False  # whether a prompt's vector draws on its phrases too
    variant = ""  # whatever changes the output but is not in the weights, such as the activation
    revision: str | None = None
    lowers_prompts = False  # before its tokenizer gets them

    @abstractmethod
    def run_image_tower(self, normalised: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """The library's own pooled vector [n, d], and the maps [n, h, w, c] after the `spread_blocks`."""

    def run_early_blocks(self, normalised: torch.Tensor, count: int) -> list[torch.Tensor]:
        """The first of those maps. A back end saves time by stopping there."""
        return self.run_image_tower(normalised)[1][:count]

    def logit_scale(self) -> float | None:
        return None

    def tokenize(self, prompts: Sequence[str]) -> dict[str, torch.Tensor]:
        raise NotImplementedError

    def cut_short(self, prompts: Sequence[str]) -> list[bool]:
        """Whether each prompt has more tokens than the text tower takes."""
        raise NotImplementedError

    def run_text_tower(self, tokens: dict[str, torch.Tensor]) -> torch.Tensor:
        raise NotImplementedError

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def dtype(self) -> torch.dtype:
        return next(self.parameters()).dtype

    def encode_images(self, pixels: torch.Tensor, views: Collection[str] = (POOLED, MID)) -> dict[str, torch.Tensor]:
        """The views, and with any but `DETAIL` also `POOLED`. `pixels` are sheets: float [n, 3, h, w] in 0..1."""
        normalised, height = ((pixels - self.pixel_mean) / self.pixel_std).to(self.dtype), self.preprocessing.crop[0]
        if not self.preprocessing.detail:
            return self._whole_image_views(normalised, views)
        result = self._whole_image_views(normalised[:, :, :height], views) if set(views) != {DETAIL} else {}
        return result | ({DETAIL: self._detail_view(normalised[:, :, height:])} if DETAIL in views else {})

    def _detail_view(self, normalised: torch.Tensor) -> torch.Tensor:
        count = self.preprocessing.detail
        crops = normalised.unflatten(2, (count, -1)).transpose(1, 2).flatten(0, 1)
        maps = self.run_early_blocks(crops, self._detail_blocks)
        return torch.cat(list(map(_block_summary, maps, [None, *maps])), dim=1).unflatten(0, (-1, count)).mean(1)

    def _whole_image_views(self, normalised: torch.Tensor, views: Collection[str]) -> dict[str, torch.Tensor]:
        pooled, maps = self.run_image_tower(normalised)
        result = {POOLED: pooled.float()}
        if MID in views:
            result[MID] = torch.cat(list(map(_block_summary, maps, [None, *maps])), dim=1)
        if PATCHES in views:
            result[PATCHES] = _patch_tokens([maps[math.ceil(len(maps) * third / 3) - 1] for third in (1, 2)])
        return result

    def encode_prompts(self, prompts: Sequence[str]) -> torch.Tensor:
        if not self.phrases:
            return self._encode_texts(prompts)
        texts, weights = texts_and_weights(prompts, by_phrase=True)
        vectors = torch.cat([self._encode_texts(own) for own in batched(texts, max(len(prompts), _PHRASES_AT_ONCE))])
        with torch.autocast(self.device.type, enabled=False):
            return vectors.new_tensor(weights) @ vectors

    def encode_tokens(self, tokens: dict[str, torch.Tensor]) -> torch.Tensor:
        """Of unit length where vectors are to be mixed."""
        vectors = self.run_text_tower(tokens).float()
        return F.normalize(vectors, dim=1) if self.phrases else vectors

    def _encode_texts(self, texts: Sequence[str]) -> torch.Tensor:
        return self.encode_tokens({name: own.to(self.device) for name, own in self.tokenize(texts).items()})

    def partly_unread(self, prompts: Sequence[str]) -> list[bool]:
        """Whether some of each prompt never reaches the text tower."""
        cut = self.cut_short(prompts)
        if not self.phrases:
            return cut
        return [
            is_cut and any(self.cut_short(split_into_phrases(own))) for own, is_cut in zip(prompts, cut, strict=True)
        ]

    def prompt_vectors(self, prompts: Sequence[str | None]) -> torch.Tensor:
        """Each distinct prompt is run once. No prompt gives zeros."""
        distinct = list(dict.fromkeys(prompt for prompt in prompts if prompt))
        text = torch.zeros(1, self.info.pooled_dim, device=self.device)
        text = torch.cat([self.encode_prompts(distinct), text]) if distinct else text
        return text[[distinct.index(prompt) if prompt else -1 for prompt in prompts]]

    def identify(self, name: str) -> None:
        """Freezes the model and sets `info`."""
        self.eval().requires_grad_(False)
        for buffer, values in (("pixel_mean", self.preprocessing.mean), ("pixel_std", self.preprocessing.std)):
            self.register_buffer(buffer, torch.tensor(values, device=self.device).view(3, 1, 1), persistent=False)
        blank = torch.zeros(1, 3, *self.preprocessing.sheet_size, device=self.device)
        if self.preprocessing.detail:
            depth = len(self.run_image_tower(blank[:, :, : self.preprocessing.crop[0]])[1])
            self._detail_blocks = math.ceil(depth * _DETAIL_DEPTH)
        views = self.encode_images(blank, (POOLED, MID, PATCHES, DETAIL))
        scale = self.logit_scale()
        tokens = None if scale is None else self.tokenize([_TOKENIZER_PROBE])["input_ids"].tolist()
        self.info = EncoderInfo(
            name=name,
            weights=self._hash_weights(),
            untrained=self.untrained,
            tuned=self.tuned,
            int8=self.int8,
            phrases=self.phrases and scale is not None,
            preprocessing=self.preprocessing,
            pooled_dim=views[POOLED].shape[1],
            mid_dim=views[MID].shape[1],
            patch_dim=views[PATCHES].shape[3],
            grid=(views[PATCHES].shape[1], views[PATCHES].shape[2]),
            logit_scale=scale,
            tokenizer=tokens and json_digest(tokens)[:16],
            revision=self.revision,
            detail_dim=views[DETAIL].shape[1] if DETAIL in views else 0,
        )

    def _hash_weights(self) -> str:
        """By value alone, since libraries rename their parameters between releases."""
        tensors = (tensor for tensor in self.state_dict().values() if tensor.is_floating_point())
        return json_digest(sorted(map(tensor_hash, tensors)), self.variant + ("+tuned" if self.tuned else ""))


class MapLayout:
    """Asks timm and open_clip for a transformer's tokens as they lie, since turning them into NCHW copies them all."""

    def __init__(self, intermediates: Callable[[str], Sequence[torch.Tensor]]) -> None:
        """`intermediates` runs the model on one image, in the given `output_fmt`."""
        self.format, self._grids = "NCHW", [tuple(own.shape[2:]) for own in intermediates("NCHW")]
        with suppress(AssertionError, ValueError, RuntimeError):
            if [tuple(own.shape[1:-1]) for own in intermediates("NLC")] == [(h * w,) for h, w in self._grids]:
                self.format = "NLC"

    def maps(self, intermediates: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        if self.format == "NCHW":
            return [own.permute(0, 2, 3, 1) for own in intermediates]
        return [own.unflatten(1, grid) for own, grid in zip(intermediates, self._grids, strict=False)]


def tensor_hash(tensor: torch.Tensor) -> str:
    return bytes_digest(tensor.detach().cpu().float().contiguous().reshape(-1).numpy().data)


def _block_summary(tokens: torch.Tensor, before: torch.Tensor | None) -> torch.Tensor:
    """How strongly each channel fires in what a block adds, averaged over the image.

    Outputs of successive blocks are nearly copies; their differences are not. Rectifying keeps local faults from
    cancelling out in the mean.
    """
    added = tokens - before if before is not None and before.shape == tokens.shape else tokens
    return F.layer_norm(added, added.shape[-1:]).relu().mean((1, 2), dtype=torch.float32)


def _patch_tokens(maps: list[torch.Tensor]) -> torch.Tensor:
    """Early blocks keep the fine detail that masks follow. Each token is normalised, as a few are huge."""
    grid = min(maps[-1].shape[1], _MAX_GRID_SIDE), min(maps[-1].shape[2], _MAX_GRID_SIDE)
    on_grid = [F.adaptive_avg_pool2d(tokens.float().permute(0, 3, 1, 2), grid).permute(0, 2, 3, 1) for tokens in maps]
    return torch.cat([F.layer_norm(tokens, tokens.shape[-1:]) for tokens in on_grid], dim=-1)
