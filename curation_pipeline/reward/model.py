"""A checkpoint with its encoder: scores for files, and a differentiable reward for pixels."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from curation_pipeline.compute.accelerator import pick_device
from curation_pipeline.encoders.base import Encoder
from curation_pipeline.encoders.feeding import Prepared, Recipe, prepare_bytes
from curation_pipeline.encoders.info import TEXT
from curation_pipeline.encoders.preprocessing import Preprocessing
from curation_pipeline.encoders.resizing import to_device
from curation_pipeline.encoders.spec import EncoderSpec
from curation_pipeline.errors import ConfigError, InputError, Rejected, suggest
from curation_pipeline.feedback.cells import as_text, is_empty
from curation_pipeline.feedback.kinds.base import CLASSES, REGIONS
from curation_pipeline.images.decoding import as_viewed
from curation_pipeline.images.locations import read_location
from curation_pipeline.parallel import batched, map_ahead
from curation_pipeline.reward.checkpoint import Checkpoint
from curation_pipeline.reward.heads import Head
from curation_pipeline.store.layout import ENCODER_FOLDER, TUNED_WEIGHTS

ImageInput = str | os.PathLike[str] | bytes | Image.Image | Prepared
Images = ImageInput | Iterable[ImageInput]
Prompts = str | Sequence[str | None] | None


def load_reward(
    path: str | os.PathLike[str], *, device: str | torch.device = "auto", encoder: str | None = None
) -> "RewardModel":
    """Loads a checkpoint folder. `encoder` says where to find the same encoder's weights; any other is refused."""
    folder = Path(path)
    checkpoint = Checkpoint.load(folder)
    bundled = folder / ENCODER_FOLDER if encoder is None and (folder / ENCODER_FOLDER).is_dir() else None
    spec = EncoderSpec.parse(encoder or checkpoint.encoder.name, Path.cwd(), bundled)
    loaded = replace(spec, tuned=folder / TUNED_WEIGHTS if checkpoint.base else None).load()
    checkpoint.require_encoder(loaded.info)
    return RewardModel(checkpoint, loaded).to(pick_device(str(device)))


class RewardModel(torch.nn.Module):
    """Higher is better. `aspect` may be left out for the first one; `prompts` is one for all, or one for each image."""

    def __init__(self, checkpoint: Checkpoint, encoder: Encoder) -> None:
        super().__init__()
        self.checkpoint = checkpoint
        self.encoder = encoder
        self.heads = torch.nn.ModuleList(checkpoint.heads)
        self.batch_size = 16
        self.eval()

    def train(self, mode: bool = True) -> "RewardModel":
        """Stays frozen inside a model that is being trained: dropout and batch norm would change the reward."""
        return super().train(False)

    @property
    def aspects(self) -> list[str]:
        return self.checkpoint.aspects

    def forward(self, pixels: torch.Tensor, prompts: Prompts = None, aspect: str | None = None) -> torch.Tensor:
        """Scores [n], with gradients, from float [n, 3, h, w] in 0..1."""
        if pixels.ndim != 4 or pixels.shape[1] != 3 or not pixels.is_floating_point():
            raise InputError(f"pixels must be float [n, 3, h, w] in 0..1, not {pixels.dtype} {list(pixels.shape)}.")
        head = self._head(aspect)
        fitted = _resize_and_crop(pixels.to(self.encoder.device, torch.float32), self.encoder.preprocessing)
        return head.scores(_apply(head, self._views([head], fitted, _one_each(prompts, len(pixels)))))

    def score(self, images: Images, prompts: Prompts = None, aspect: str | None = None) -> np.ndarray:
        """[n], for paths, encoded bytes or PIL images. On the rating scale, if the aspect has one."""
        head = self._head(aspect)
        return self._over_images(head, images, prompts, head.scores)

    @torch.no_grad()
    def score_aspects(self, images: Images, prompts: Prompts = None) -> dict[str, np.ndarray]:
        """`score` for every aspect, from one pass through the encoder."""
        heads = [self._head(aspect) for aspect in self.aspects]
        rows = [
            torch.stack([head.scores(_apply(head, views)) for head in heads]).cpu()
            for views in self._all_views(heads, images, prompts)
        ]
        return dict(zip(self.aspects, torch.cat(rows or [torch.zeros(len(heads), 0)], dim=1).numpy(), strict=True))

    def percentile(self, scores: np.ndarray, aspect: str | None = None) -> np.ndarray:
        """Where scores fall among those of the training images, from 0 to 100."""
        quantiles = self._head(aspect).spec.quantiles
        if not quantiles:
            return np.full(np.shape(scores), np.nan)
        return np.interp(scores, quantiles, np.linspace(0, 100, len(quantiles)))

    def classes(self, aspect: str | None = None) -> list[str]:
        return list(self._head(aspect, CLASSES).spec.classes)

    def class_probabilities(self, images: Images, aspect: str | None = None) -> np.ndarray:
        """[n, classes], in the order of `classes()`."""
        return self._over_images(self._head(aspect, CLASSES), images, None, lambda outputs: outputs[:, 0].softmax(-1))

    def heat_map(self, images: Images, aspect: str | None = None) -> np.ndarray:
        """[n, rows, columns]: for each patch of the encoder's crop, the probability that it is in the mask."""
        grid = self.encoder.info.grid
        return self._over_images(self._head(aspect, REGIONS), images, None, lambda o: o.sigmoid().reshape(-1, *grid))

    def _head(self, aspect: str | None, name: str | None = None) -> Head:
        able = [known for known in self.aspects if name is None or self.checkpoint.head(known, name)]
        if not able:
            raise ConfigError(f"This checkpoint has no head for {name}: it was trained on no such feedback.")
        if aspect is not None and aspect not in able:
            raise ConfigError(
                f"This checkpoint has no aspect '{aspect}'{f' with {name}' if name else ''}. {suggest(aspect, able)}"
            )
        aspect = aspect or able[0]
        return self.checkpoint.head(aspect, name or "") or self.checkpoint.scoring_head(aspect)

    def _views(
        self, heads: Sequence[Head], pixels: torch.Tensor, prompts: Sequence[str | None]
    ) -> dict[str, torch.Tensor]:
        views = self.encoder.encode_images(pixels, {view for head in heads for view in head.features.layout.views})
        if any(head.features.uses_prompts for head in heads):
            views[TEXT] = self.encoder.prompt_vectors(prompts)
        # Rounded as the cache rounds them, so that scores match the pipeline's; the gradient passes straight through.
        return {name: view + (view.half().float() - view).detach() for name, view in views.items()}

    def _all_views(self, heads: Sequence[Head], images: Images, prompts: Prompts) -> Iterator[dict[str, torch.Tensor]]:
        listed = [images] if isinstance(images, str | os.PathLike | bytes | Image.Image | Prepared) else list(images)
        texts = batched(_one_each(prompts, len(listed)), self.batch_size)
        return (self._views(heads, pixels, batch) for pixels, batch in zip(self._pixels(listed), texts, strict=True))

    @torch.no_grad()
    def _over_images(
        self, head: Head, images: Images, prompts: Prompts, finish: Callable[[torch.Tensor], torch.Tensor]
    ) -> np.ndarray:
        results = [finish(_apply(head, views)).cpu() for views in self._all_views([head], images, prompts)]
        nothing = torch.zeros(0, head.features.layout.slots, max(len(head.spec.classes), 1))
        return torch.cat(results or [finish(nothing)]).numpy()

    def _pixels(self, images: Sequence[ImageInput]) -> Iterator[torch.Tensor]:
        # A PIL image that is still backed by its file cannot be loaded from two threads.
        loaded = (as_viewed(image) if isinstance(image, Image.Image) else image for image in images)
        prepared = map_ahead(self._prepare, loaded, workers=min(os.cpu_count() or 1, 8), ahead=2 * self.batch_size)
        return (to_device(batch, self.encoder.device).float() / 255 for batch in batched(prepared, self.batch_size))

    def _prepare(self, image: ImageInput) -> np.ndarray:
        if isinstance(image, Prepared):
            return image.data
        if isinstance(image, Image.Image):
            return self.encoder.preprocessing.pixels(image)
        try:
            data = image if isinstance(image, bytes) else read_location(os.fspath(image))
            return prepare_bytes(Recipe(self.encoder.preprocessing), "", data).data
        except Rejected as problem:
            name = "the given bytes" if isinstance(image, bytes) else image
            raise InputError(f"Cannot score {name}: {problem}") from None


def _apply(head: Head, views: dict[str, torch.Tensor]) -> torch.Tensor:
    with torch.autocast(head.linear.weight.device.type, enabled=False):
        return head.float()(views)


def _one_each(prompts: Prompts, count: int) -> list[str | None]:
    listed = [prompts] * count if prompts is None or isinstance(prompts, str) else list(prompts)
    if len(listed) != count:
        raise InputError(f"There are {count} images but {len(listed)} prompts. Give one for each, or one for all.")
    return [None if is_empty(prompt) else as_text(prompt) for prompt in listed]


def _resize_and_crop(pixels: torch.Tensor, preprocessing: Preprocessing) -> torch.Tensor:
    """`Preprocessing.pixels` in torch. Like PIL, it resizes across and then down, rounding to 8 bits after each."""
    width, height, left, top = preprocessing.geometry(pixels.shape[3], pixels.shape[2])
    mode = "bilinear" if preprocessing.interpolation == "bilinear" else "bicubic"
    for size in ((pixels.shape[2], width), (height, width)):
        if size != pixels.shape[2:]:
            pixels = F.interpolate(pixels, size, mode=mode, antialias=True)
            pixels = pixels + ((pixels.clamp(0, 1) * 255).round() / 255 - pixels).detach()
    fill = pixels.new_tensor(preprocessing.fill).view(3, 1, 1) / 255
    margins = (-left, preprocessing.crop[1] + left - width, -top, preprocessing.crop[0] + top - height)
    return F.pad(pixels - fill, margins) + fill
