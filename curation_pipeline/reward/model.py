"""A checkpoint with its encoder: scores for files, and a differentiable reward for pixels."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import torch
from PIL import Image

from curation_pipeline.core.compute.accelerator import pick_device
from curation_pipeline.core.errors import ConfigError, InputError, Rejected, did_you_mean
from curation_pipeline.core.parallel import batched, map_ahead
from curation_pipeline.core.progress import log
from curation_pipeline.core.store.held_back import announce_held_back
from curation_pipeline.encoders.base import Encoder
from curation_pipeline.encoders.image_loading import DecodeOptions, prepare_bytes
from curation_pipeline.encoders.info import TEXT, EncoderInfo, split_encoder_suffix, with_encoder_suffix
from curation_pipeline.encoders.openvino_runtime import int8_tower
from curation_pipeline.encoders.pixel_batches import stack_on_device
from curation_pipeline.encoders.spec import EncoderSpec
from curation_pipeline.encoders.tensor_preprocessing import check_pixels, to_sheets
from curation_pipeline.feedback.kinds.base import CLASSES, REGIONS
from curation_pipeline.feedback.texts import Prompts, one_prompt_each
from curation_pipeline.images.locations import read_location
from curation_pipeline.images.pillow_decoding import to_upright_rgb
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
from curation_pipeline.reward.heads.head import Head


@dataclass(frozen=True)
class EncoderInputs:
    """An image as each of a reward's encoders takes it: uint8 [height, width, 3]."""

    sheets: list[np.ndarray]


ImageInput = str | os.PathLike[str] | bytes | Image.Image | EncoderInputs
Images = ImageInput | Iterable[ImageInput]


class Assessment(NamedTuple):
    """Each is [n]. The last two are None for a checkpoint that must be retrained to offer them."""

    score: np.ndarray
    cautious: np.ndarray | None
    novelty: np.ndarray | None


def load_reward(
    path: str | os.PathLike[str], *, device: str | torch.device = "auto", encoder: str | Sequence[str] | None = None
) -> "RewardModel":
    """Loads a checkpoint folder. `encoder` says where to find the same encoder's weights; any other is refused."""
    folder = Path(path)
    checkpoint = Checkpoint.load(folder)
    announce_held_back(folder)
    loaded = [spec.load() for spec in EncoderSpec.of_checkpoint(folder, encoder).members]
    checkpoint.require_encoder(EncoderInfo.side_by_side(*(own.info for own in loaded)))
    name = "cpu" if checkpoint.encoder.int8 and device == "auto" else str(device)
    return RewardModel(checkpoint, *loaded).to(pick_device(name))


class RewardModel(torch.nn.Module):
    """Scores images; higher is better. `prompts` is one for all, or one for each image.

    Without `aspect`, a method takes the default one: the first that says how good an image is.
    """

    def __init__(self, checkpoint: Checkpoint, encoder: Encoder, *beside: Encoder) -> None:
        super().__init__()
        self.checkpoint = checkpoint
        self.encoder = encoder
        self.beside = torch.nn.ModuleList(beside)
        self.heads = torch.nn.ModuleList(checkpoint.heads)
        self.batch_size = 16
        self._warned_of_int8 = False
        self.eval()

    def train(self, mode: bool = True) -> "RewardModel":
        """Stays frozen inside a model that is being trained: dropout and batch norm would change the reward."""
        return super().train(False)

    @property
    def encoders(self) -> list[Encoder]:
        return [self.encoder, *cast(Iterable[Encoder], self.beside)]

    @property
    def aspects(self) -> list[str]:
        """The aspects that it scores. The first is the default."""
        return self.checkpoint.aspects

    def forward(
        self, pixels: torch.Tensor, prompts: Prompts = None, aspect: str | None = None, *, cautious: bool | None = None
    ) -> torch.Tensor:
        """The reward [n] for a trainer to optimise, with gradients, from float [n, 3, h, w] in 0..1.

        It is the cautious score if the aspect has one. `cautious=False` gives the plain score, and `cautious=True`
        is an error where there is no cautious one.
        """
        check_pixels(pixels)
        if cautious is None:
            cautious = self._head(aspect).spec.novelty is not None
        head = self._head(aspect, novelty=cautious)
        sheets = [to_sheets(pixels.to(own.device, torch.float32), own.preprocessing) for own in self.encoders]
        views = self._views([head], sheets, one_prompt_each(prompts, len(pixels)), novelty=cautious)
        return _scores(head, views, cautious)

    def score(
        self, images: Images, prompts: Prompts = None, aspect: str | None = None, *, cautious: bool = False
    ) -> np.ndarray:
        """[n], for paths, encoded bytes or PIL images. On the rating scale, if the aspect has one.

        It is the plain score, as in `image_scores`. A `cautious` one has a ceiling, and is lower for an image that is
        unlike the training images.
        """
        head = self._head(aspect, novelty=cautious)
        return self._over_images([head], images, prompts, partial(_scores, head, cautious=cautious), novelty=cautious)

    def score_aspects(self, images: Images, prompts: Prompts = None) -> dict[str, np.ndarray]:
        """`score` for every aspect, from one pass through the encoder."""
        heads = [self._head(aspect) for aspect in self.aspects]
        found = self._over_images(
            heads, images, prompts, lambda views: torch.stack([_scores(h, views) for h in heads], 1)
        )
        return dict(zip(self.aspects, found.reshape(-1, len(heads)).T, strict=True))

    def novelty(self, images: Images, prompts: Prompts = None, aspect: str | None = None) -> np.ndarray:
        """[n], from 0 to 100: how unlike the aspect's training images each is, as a percentile of held-out ones.

        It takes `prompts` as `score` does, but depends on the image alone.
        """
        head = self._head(aspect, novelty=True)
        distances = self._over_images([], images, prompts, head.distances, novelty=True)
        return head.spec.require_novelty().percentile(distances)

    def assess(self, images: Images, prompts: Prompts = None) -> dict[str, Assessment]:
        """For every aspect, the score, the cautious score and the novelty, from one pass through the encoder."""
        heads = [self._head(aspect) for aspect in self.aspects]
        found = self._over_images(heads, images, prompts, partial(assess_views, heads), novelty=True)
        return {
            head.spec.aspect: Assessment(own[0], own[1], head.spec.novelty.percentile(own[2]))
            if head.spec.novelty
            else Assessment(own[0], None, None)
            for head, own in zip(heads, found.reshape(-1, len(heads), 3).transpose(1, 2, 0), strict=True)
        }

    def percentile(self, scores: np.ndarray, aspect: str | None = None) -> np.ndarray:
        """Where scores fall among those of the training images, from 0 to 100."""
        quantiles = self._head(aspect).spec.score_quantiles
        if not len(quantiles):
            return np.full(np.shape(scores), np.nan)
        return np.interp(scores, quantiles, np.linspace(0, 100, len(quantiles)))

    def classes(self, aspect: str | None = None) -> list[str]:
        return list(self._head(aspect, CLASSES).spec.classes)

    def class_probabilities(self, images: Images, aspect: str | None = None) -> np.ndarray:
        """[n, classes], in the order of `classes()`."""
        head = self._head(aspect, CLASSES)
        found = self._over_images([head], images, None, lambda views: head(views)[:, 0].softmax(-1))
        return found.reshape(-1, len(head.spec.classes))

    def heat_map(self, images: Images, aspect: str | None = None) -> np.ndarray:
        """[n, rows, columns]: for each patch of the encoder's crop, the probability that it is in the mask."""
        head = self._head(aspect, REGIONS)
        found = self._over_images([head], images, None, lambda views: head(views).sigmoid())
        return found.reshape(-1, *self.encoder.info.grid)

    def _head(self, aspect: str | None, name: str | None = None, *, novelty: bool = False) -> Head:
        able = [known for known in self.aspects if name is None or self.checkpoint.head(known, name)]
        if not able:
            raise ConfigError(f"This checkpoint has no head for {name}: it was trained on no such feedback.")
        if aspect is not None and aspect not in able:
            raise ConfigError(
                f"This checkpoint has no aspect '{aspect}'{f' with {name}' if name else ''}. {did_you_mean(aspect, able)}"
            )
        aspect = aspect or able[0]
        head = self.checkpoint.head(aspect, name or "") or self.checkpoint.scoring_head(aspect)
        if novelty:
            head.spec.require_novelty()
        return head.float()

    def _views(
        self, heads: Sequence[Head], sheets: Sequence[torch.Tensor], prompts: Sequence[str | None], *, novelty: bool
    ) -> dict[str, torch.Tensor]:
        needed = {view for head in heads for view in head.features.layout.views}
        needed.update(self.checkpoint.encoder.image_views if novelty else ())
        views: dict[str, torch.Tensor] = {}
        for number, (encoder, pixels) in enumerate(zip(self.encoders, sheets, strict=True)):
            names = {name for name, member in map(split_encoder_suffix, needed) if member == number}
            found = self._image_views(encoder, pixels, names - {TEXT}) if names else {}
            found |= {TEXT: encoder.prompt_vectors(prompts)} if TEXT in names else {}
            views |= {with_encoder_suffix(name, number): own for name, own in found.items()}
        return rounded_like_cache(views)

    def _image_views(self, encoder: Encoder, pixels: torch.Tensor, names: set[str]) -> dict[str, torch.Tensor]:
        on_cpu = encoder.device.type == "cpu"
        if encoder.int8 and not (on_cpu or self._warned_of_int8):
            log.warning("This checkpoint was trained on int8 features, which need a CPU. Scores here differ a little.")
            self._warned_of_int8 = True
        if not (encoder.int8 and on_cpu):
            return encoder.encode_images(pixels, names)
        found = int8_tower(encoder)(pixels, names)
        if not (pixels.requires_grad and torch.is_grad_enabled()):
            return found
        # Rounding has no gradient, so that of the tower in floats stands in.
        smooth = encoder.encode_images(pixels, names)
        return {name: own + (smooth[name] - smooth[name].detach()) for name, own in found.items()}

    @torch.no_grad()
    def _over_images(
        self,
        heads: Sequence[Head],
        images: Images,
        prompts: Prompts,
        finish: Callable[[dict[str, torch.Tensor]], torch.Tensor],
        *,
        novelty: bool = False,
    ) -> np.ndarray:
        if isinstance(images, torch.Tensor):
            raise InputError("This takes paths, bytes or PIL images. For a tensor, call reward(pixels, prompts).")
        listed = (
            [images] if isinstance(images, str | os.PathLike | bytes | Image.Image | EncoderInputs) else list(images)
        )
        texts, results = batched(one_prompt_each(prompts, len(listed)), self.batch_size), []
        for sheets, batch in zip(self._sheets(listed), texts, strict=True):
            views = self._views(heads, sheets, batch, novelty=novelty)
            with torch.autocast(self.encoder.device.type, enabled=False):
                results.append(finish(views).cpu())
        return torch.cat(results or [torch.zeros(0)]).numpy()

    def _sheets(self, images: Sequence[ImageInput]) -> Iterator[list[torch.Tensor]]:
        # A PIL image that is still backed by its file cannot be loaded from two threads.
        loaded = (to_upright_rgb(image) if isinstance(image, Image.Image) else image for image in images)
        prepared = map_ahead(self._prepare, loaded, workers=min(os.cpu_count() or 1, 8), ahead=2 * self.batch_size)
        for batch in batched(prepared, self.batch_size):
            by_encoder = zip(*(image.sheets for image in batch), strict=True)
            yield [stack_on_device(own, self.encoder.device).float() / 255 for own in by_encoder]

    def prepare(self, data: bytes) -> EncoderInputs:
        """Decodes a file ahead of its scoring, from any thread. Raises Rejected."""
        return EncoderInputs([prepare_bytes(DecodeOptions(own.preprocessing), "", data).data for own in self.encoders])

    def _prepare(self, image: ImageInput) -> EncoderInputs:
        if isinstance(image, EncoderInputs):
            return image
        if isinstance(image, Image.Image):
            return EncoderInputs([own.preprocessing.sheet(image) for own in self.encoders])
        try:
            return self.prepare(image if isinstance(image, bytes) else read_location(os.fspath(image)))
        except Rejected as problem:
            name = "the given bytes" if isinstance(image, bytes) else image
            raise InputError(f"Cannot score {name}: {problem}") from None


def rounded_like_cache(views: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Rounded as the cache rounds them, so that scores match the pipeline's. The gradient passes straight through."""
    return {name: view + (view.half().float() - view).detach() for name, view in views.items()}


def assess_views(heads: Sequence[Head], views: dict[str, torch.Tensor]) -> torch.Tensor:
    """[n, heads, 3]: the score, the cautious score and the novelty's distance. Without novelty, the score thrice."""
    rows = []
    for head in heads:
        scores = head.scores(head(views))
        trusted = [head.cautious_scores(views), head.distances(views)] if head.novelty else [scores, scores]
        rows.append(torch.stack([scores, *trusted], 1))
    return torch.stack(rows, 1)


def _scores(head: Head, views: dict[str, torch.Tensor], cautious: bool = False) -> torch.Tensor:
    with torch.autocast(head.linear.weight.device.type, enabled=False):
        return head.cautious_scores(views) if cautious else head.scores(head(views))
