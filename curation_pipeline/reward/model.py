"""A checkpoint with its encoder: scores for files, and a differentiable reward for pixels.

An *aspect* is what is judged, such as quality, and a *head* is the small model that predicts it from the encoder's
vectors. Those vectors come in named *views*, such as "pooled", "mid" for the middle layers, "patches" and "text"; a
second encoder's names end in "_2". A *sheet* is an encoder's input: the resized image, with any crops of *detail*,
which keep the image's own resolution, stacked below it. *Novelty* is how unlike the training images an image is.
"""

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
from curation_pipeline.core.parallel import batched, map_ahead
from curation_pipeline.core.progress import log
from curation_pipeline.core.store.held_back import announce_held_back
from curation_pipeline.core.threads import usable_cores
from curation_pipeline.encoders.base import Encoder
from curation_pipeline.encoders.cpu_tower import encode_images_quickly
from curation_pipeline.encoders.image_loading import DecodeOptions, prepare_bytes
from curation_pipeline.encoders.info import TEXT, EncoderInfo, split_encoder_suffix, with_encoder_suffix
from curation_pipeline.encoders.openvino_runtime import int8_tower
from curation_pipeline.encoders.pixel_batches import stack_on_device
from curation_pipeline.encoders.spec import EncoderSpec
from curation_pipeline.encoders.tensor_preprocessing import check_pixels, to_sheets
from curation_pipeline.errors import ConfigError, InputError, Rejected, did_you_mean
from curation_pipeline.feedback.kinds.base import CLASSES, REGIONS
from curation_pipeline.feedback.texts import Prompts, one_prompt_each
from curation_pipeline.images.locations import read_location
from curation_pipeline.images.pillow_decoding import to_upright_rgb
from curation_pipeline.reward.arrays.percentiles import percentiles_against
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
from curation_pipeline.reward.heads.features import Views
from curation_pipeline.reward.heads.head import Head

_MAX_DECODING_THREADS = 8


@dataclass(frozen=True)
class EncoderInputs:
    """An image that is decoded and resized already.

    Attributes:
        sheets: One for each of the model's encoders, uint8 [height, width, 3]. The resized image is at the top, and
            each crop of detail, of the same size, lies below it.
    """

    sheets: list[np.ndarray]


ImageInput = str | os.PathLike[str] | bytes | Image.Image | EncoderInputs
Images = ImageInput | Iterable[ImageInput]


class Assessment(NamedTuple):
    """What `RewardModel.assess` finds for one aspect. The last two are None for an aspect that has no novelty.

    Attributes:
        score: [n] the plain score.
        cautious: [n] the score under a ceiling, and lowered for images that are unlike the training images.
        novelty: [n] how unlike those each image is, from 0 to 100.
    """

    score: np.ndarray
    cautious: np.ndarray | None
    novelty: np.ndarray | None


def load_reward(
    path: str | os.PathLike[str], *, device: str | torch.device = "auto", encoder: str | Sequence[str] | None = None
) -> "RewardModel":
    """Loads a checkpoint folder with its encoder, as a frozen module that scores images.

    Args:
        device: By default a GPU if there is one, or the CPU for a checkpoint that was trained on int8 features.
        encoder: Where to find the same encoder's weights on this machine, or a list of places if it has several.
            Any other encoder is refused.
    """
    folder = Path(path)
    checkpoint = Checkpoint.load(folder)
    announce_held_back(folder)
    encoders = [spec.load() for spec in EncoderSpec.of_checkpoint(folder, encoder).members]
    checkpoint.require_encoder(EncoderInfo.side_by_side(*(loaded.info for loaded in encoders)))
    device_name = "cpu" if checkpoint.encoder.int8 and device == "auto" else str(device)
    return RewardModel(checkpoint, *encoders).to(pick_device(device_name))


class RewardModel(torch.nn.Module):
    """Scores images; higher is better. `load_reward` makes one from a checkpoint folder.

    Its methods share three arguments. `images` is one or more paths, encoded files or PIL images. `prompts` is one for
    all, or one for each image. `aspect` says what to score, by default the first that says how good an image is.

    Attributes:
        checkpoint: The heads, and how they were trained.
        encoder: The first encoder.
        beside: Any further encoders.
        batch_size: How many images pass through the encoders at a time, in all methods but `forward`.
        always_float32: Whether those methods do without bfloat16 on a CPU that has it. `forward` always does.
    """

    def __init__(self, checkpoint: Checkpoint, encoder: Encoder, *beside: Encoder) -> None:
        super().__init__()
        self.checkpoint = checkpoint
        self.encoder = encoder
        self.beside = torch.nn.ModuleList(beside)
        self.heads = torch.nn.ModuleList(checkpoint.heads)
        self.batch_size = 16
        self.always_float32 = False
        self._has_warned_of_int8 = False
        self.eval()

    def train(self, mode: bool = True) -> "RewardModel":
        """Stays frozen inside a model that is being trained: dropout and batch norm would change the reward."""
        return super().train(False)

    @property
    def encoders(self) -> list[Encoder]:
        """All the encoders, in the order of the project file."""
        return [self.encoder, *cast(Iterable[Encoder], self.beside)]

    @property
    def aspects(self) -> list[str]:
        """The aspects that it scores. The first is the default."""
        return self.checkpoint.aspects

    def forward(
        self, pixels: torch.Tensor, prompts: Prompts = None, aspect: str | None = None, *, cautious: bool | None = None
    ) -> torch.Tensor:
        """Returns the reward [n] for a trainer to optimise, with gradients, from float pixels [n, 3, h, w] in 0..1.

        It is the cautious score if the aspect has one: under a ceiling, and lower for an image that is unlike the
        training images. `cautious=False` gives the plain score, and `cautious=True` is an error where there is no
        cautious one.
        """
        check_pixels(pixels)
        if cautious is None:
            cautious = self._find_head(aspect).spec.novelty is not None
        head = self._find_head(aspect, needs_novelty=cautious)
        sheets = [
            to_sheets(pixels.to(encoder.device, torch.float32), encoder.preprocessing) for encoder in self.encoders
        ]
        prompt_of_each = one_prompt_each(prompts, len(pixels))
        views = self._encode([head], sheets, prompt_of_each, needs_novelty=cautious, quickly=False)
        return _scores_of(head, views, cautious)

    def score(
        self, images: Images, prompts: Prompts = None, aspect: str | None = None, *, cautious: bool = False
    ) -> np.ndarray:
        """Returns a score [n] for each image, on the rating scale if the aspect has one.

        It is the plain score, as in the table `image_scores`. A `cautious` one has a cap, and is lower for an image
        that is unlike the training images.
        """
        head = self._find_head(aspect, needs_novelty=cautious)
        compute = partial(_scores_of, head, cautious=cautious)
        return self._map_batches(compute, [head], images, prompts, needs_novelty=cautious)

    def score_aspects(self, images: Images, prompts: Prompts = None) -> dict[str, np.ndarray]:
        """Returns the plain scores [n] for every aspect, from one pass through the encoder."""
        heads = [self._find_head(aspect) for aspect in self.aspects]

        def score_all(views: Views) -> torch.Tensor:
            return torch.stack([_scores_of(head, views) for head in heads], dim=1)

        scores = self._map_batches(score_all, heads, images, prompts).reshape(-1, len(heads))
        return dict(zip(self.aspects, scores.T, strict=True))

    def novelty(self, images: Images, prompts: Prompts = None, aspect: str | None = None) -> np.ndarray:
        """Returns [n]: how unlike the aspect's training images each is, as a percentile of held-out ones.

        It takes `prompts` as `score` does, but depends on the image alone.
        """
        head = self._find_head(aspect, needs_novelty=True)
        distances = self._map_batches(head.distances, [], images, prompts, needs_novelty=True)
        return head.spec.require_novelty().percentile(distances)

    def assess(self, images: Images, prompts: Prompts = None) -> dict[str, Assessment]:
        """Returns for every aspect the score, the cautious score and the novelty, from one pass through the encoder."""
        heads = [self._find_head(aspect) for aspect in self.aspects]
        results = self._map_batches(partial(assess_views, heads), heads, images, prompts, needs_novelty=True)
        results_by_head = results.reshape(-1, len(heads), 3).transpose(1, 2, 0)  # [heads, 3, n]
        assessments = {}
        for head, (scores, cautious_scores, distances) in zip(heads, results_by_head, strict=True):
            if novelty := head.spec.novelty:
                assessments[head.spec.aspect] = Assessment(scores, cautious_scores, novelty.percentile(distances))
            else:
                assessments[head.spec.aspect] = Assessment(scores, None, None)
        return assessments

    def percentile(self, scores: np.ndarray, aspect: str | None = None) -> np.ndarray:
        """Returns where scores fall among those of the training images, from 0 to 100.

        It is NaN if the head has no record of those scores: one that was trained elsewhere, or one in the checkpoint of
        fine-tuning's last step.
        """
        quantiles = self._find_head(aspect).spec.score_quantiles
        if not len(quantiles):
            return np.full(np.shape(scores), np.nan)
        return percentiles_against(scores, quantiles)

    def classes(self, aspect: str | None = None) -> list[str]:
        """Returns the names of the aspect's classes. By default it is the first aspect that has any."""
        return list(self._find_head(aspect, CLASSES).spec.classes)

    def class_probabilities(self, images: Images, aspect: str | None = None) -> np.ndarray:
        """Returns [n, classes]: the probability of each class, in the order of `classes()`."""
        head = self._find_head(aspect, CLASSES)
        probabilities = self._map_batches(lambda views: head(views)[:, 0].softmax(-1), [head], images)
        return probabilities.reshape(-1, len(head.spec.classes))

    def heat_map(self, images: Images, aspect: str | None = None) -> np.ndarray:
        """Returns [n, rows, columns]: for each patch of the encoder's crop, the probability that it is in the mask."""
        head = self._find_head(aspect, REGIONS)
        probabilities = self._map_batches(lambda views: head(views).sigmoid(), [head], images)
        return probabilities.reshape(-1, *self.encoder.info.grid)

    def prepare(self, data: bytes) -> EncoderInputs:
        """Decodes and resizes an image file ahead of its scoring, from any thread. Raises Rejected if it cannot."""
        options = [DecodeOptions(encoder.preprocessing) for encoder in self.encoders]
        return EncoderInputs([prepare_bytes(encoder_options, "", data).data for encoder_options in options])

    def _find_head(self, aspect: str | None, name: str | None = None, *, needs_novelty: bool = False) -> Head:
        """Returns the aspect's head with this `name`, "classes" or "regions", or by default the one for its score.

        Without an `aspect`, it takes the first that has such a head. It raises ConfigError if there is no such head, or
        if `needs_novelty` is set and the head has none.
        """
        candidates = [candidate for candidate in self.aspects if not name or self.checkpoint.head(candidate, name)]
        if not candidates:
            raise ConfigError(f"This checkpoint has no head for {name}: it was trained on no such feedback.")
        if aspect is None:
            aspect = candidates[0]
        elif aspect not in candidates:
            wanted = f"'{aspect}' with {name}" if name else f"'{aspect}'"
            raise ConfigError(f"This checkpoint has no aspect {wanted}. {did_you_mean(aspect, candidates)}")
        head = self.checkpoint.head(aspect, name) if name else self.checkpoint.scoring_head(aspect)
        assert head is not None, "every candidate has one"
        if needs_novelty:
            head.spec.require_novelty()
        return head.float()  # even if a trainer has cast the whole module to half precision

    @torch.no_grad()
    def _map_batches(
        self,
        compute: Callable[[Views], torch.Tensor],
        heads: Sequence[Head],
        images: Images,
        prompts: Prompts = None,
        *,
        needs_novelty: bool = False,
    ) -> np.ndarray:
        """Encodes the images a batch at a time as the `heads` need, and joins what `compute` makes of each batch.

        `compute` takes the views of n images, and gives a tensor [n, ...].
        """
        if isinstance(images, torch.Tensor):
            raise InputError("This takes paths, bytes or PIL images. For a tensor, call reward(pixels, prompts).")
        if isinstance(images, str | os.PathLike | bytes | Image.Image | EncoderInputs):
            images = [images]
        images = list(images)
        prompt_batches = batched(one_prompt_each(prompts, len(images)), self.batch_size)
        results = []
        for sheets, batch_prompts in zip(self._pixel_batches(images), prompt_batches, strict=True):
            views = self._encode(
                heads, sheets, batch_prompts, needs_novelty=needs_novelty, quickly=not self.always_float32
            )
            with torch.autocast(self.encoder.device.type, enabled=False):
                results.append(compute(views).cpu())
        return torch.cat(results or [torch.zeros(0)]).numpy()

    def _pixel_batches(self, images: Sequence[ImageInput]) -> Iterator[list[torch.Tensor]]:
        """Yields for each batch a list with every encoder's sheets [n, 3, h, w] in 0..1. Threads decode ahead."""
        # A PIL image that is still backed by its file cannot be loaded from two threads.
        loaded = (to_upright_rgb(image) if isinstance(image, Image.Image) else image for image in images)
        thread_count = min(usable_cores(), _MAX_DECODING_THREADS)
        prepared = map_ahead(self._prepare_any, loaded, workers=thread_count, ahead=2 * self.batch_size)
        for batch in batched(prepared, self.batch_size):
            sheets_by_encoder = zip(*(image.sheets for image in batch), strict=True)
            yield [stack_on_device(sheets, self.encoder.device).float() / 255 for sheets in sheets_by_encoder]

    def _prepare_any(self, image: ImageInput) -> EncoderInputs:
        """As `prepare`, for an image in any form. Raises InputError, with its path, if it cannot be read."""
        if isinstance(image, EncoderInputs):
            return image
        if isinstance(image, Image.Image):
            return EncoderInputs([encoder.preprocessing.sheet(image) for encoder in self.encoders])
        try:
            return self.prepare(image if isinstance(image, bytes) else read_location(os.fspath(image)))
        except Rejected as problem:
            name = "the given bytes" if isinstance(image, bytes) else image
            raise InputError(f"Cannot score {name}: {problem}") from None

    def _encode(
        self,
        heads: Sequence[Head],
        sheets: Sequence[torch.Tensor],
        prompts: Sequence[str | None],
        *,
        needs_novelty: bool,
        quickly: bool,
    ) -> Views:
        """Runs each encoder on its sheets [n, 3, h, w], and returns the vectors [n, ...] by the name of the view.

        The views are those that the `heads` read, and with `needs_novelty` also all those of the whole image. An
        encoder none of whose views is needed is not run. With `quickly`, a CPU may use bfloat16, which gives no
        gradients.
        """
        needed = {view for head in heads for view in head.features.layout.views}
        if needs_novelty:
            needed.update(self.checkpoint.encoder.image_views)
        views = {}
        for number, (encoder, pixels) in enumerate(zip(self.encoders, sheets, strict=True)):
            names = {name for name, encoder_number in map(split_encoder_suffix, needed) if encoder_number == number}
            if not names:
                continue
            for name, vectors in self._encode_images(encoder, pixels, names - {TEXT}, quickly=quickly).items():
                views[with_encoder_suffix(name, number)] = vectors
            if TEXT in names:
                views[with_encoder_suffix(TEXT, number)] = encoder.prompt_vectors(prompts)
        return rounded_like_cache(views)

    def _encode_images(
        self, encoder: Encoder, pixels: torch.Tensor, names: set[str], *, quickly: bool
    ) -> dict[str, torch.Tensor]:
        """Runs one encoder on sheets [n, 3, h, w], and returns the vectors [n, ...] of the views with these `names`.

        It computes in int8 if the heads were trained on such vectors and the device is a CPU.
        """
        if not encoder.int8:
            return encode_images_quickly(encoder, pixels, names) if quickly else encoder.encode_images(pixels, names)
        if encoder.device.type != "cpu":
            if not self._has_warned_of_int8:
                log.warning(
                    "This checkpoint was trained on int8 features, which need a CPU. Scores here differ a little."
                )
                self._has_warned_of_int8 = True
            return encoder.encode_images(pixels, names)

        quantised = int8_tower(encoder)(pixels, names)
        if not (pixels.requires_grad and torch.is_grad_enabled()):
            return quantised
        # Rounding has no gradient, so that of the tower in floats stands in (a straight-through estimator).
        smooth = encoder.encode_images(pixels, names)
        return {name: vectors + (smooth[name] - smooth[name].detach()) for name, vectors in quantised.items()}


def rounded_like_cache(views: Views) -> dict[str, torch.Tensor]:
    """Rounds vectors to float16, as the pipeline stores them, so that its scores match. Gradients pass through."""
    return {name: vectors + (vectors.half().float() - vectors).detach() for name, vectors in views.items()}


def assess_views(heads: Sequence[Head], views: Views) -> torch.Tensor:
    """Returns [n, heads, 3] from the encoder's vectors: the score, the cautious score and novelty's distance.

    A head without novelty gives its score three times.
    """
    by_head = []
    for head in heads:
        scores = head.scores(head(views))
        if head.novelty:
            by_head.append(torch.stack([scores, head.cautious_scores(views), head.distances(views)], dim=1))
        else:
            by_head.append(torch.stack([scores, scores, scores], dim=1))
    return torch.stack(by_head, dim=1)


def _scores_of(head: Head, views: Views, cautious: bool = False) -> torch.Tensor:
    """Returns the head's scores [n] in full precision, whatever autocast the caller has switched on."""
    with torch.autocast(head.linear.weight.device.type, enabled=False):
        return head.cautious_scores(views) if cautious else head.scores(head(views))
