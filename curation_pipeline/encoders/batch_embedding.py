"""The loop over batches on one device. Reading, decoding, transfer, the model and writing all overlap.

A *view* is one kind of vector that an encoder gives, such as an image's pooled vector or a summary of its middle
layers. A *mirrored* view is that of the mirror image. A *space* is the part of the cache that holds one kind of vector,
by id.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from contextlib import closing
from typing import NamedTuple

import numpy as np
import torch

from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.compute.memory import is_out_of_memory
from curation_pipeline.core.parallel import batched
from curation_pipeline.core.progress import progress
from curation_pipeline.core.store.vectors import VectorSpace
from curation_pipeline.encoders.base import Encoder
from curation_pipeline.encoders.embeddings import View, prompt_id
from curation_pipeline.encoders.image_tower_runner import NOT_FINITE_MESSAGE, ImageTowerRunner, VectorsByName
from curation_pipeline.encoders.info import TEXT
from curation_pipeline.encoders.pixel_batches import PixelBatch, pixel_batches
from curation_pipeline.encoders.shard_writer import ShardWriter
from curation_pipeline.errors import EncoderError, Rejected
from curation_pipeline.images.catalog import StoredImage

_BATCHES_QUEUED_ON_GPU = 2  # so that it has work while Python is busy elsewhere
_PROMPTS_PER_IMAGE_IN_BATCH = 4  # a batch of prompts is this many times the size of a batch of images


class _ForwardPass(NamedTuple):
    """A pass of the model, over some images of a batch, that may still be running on the device."""

    image_ids: list[str]
    lacks_view: dict[View, np.ndarray]  # bool [images]: which of them lack each view
    wait_for_vectors: Callable[[], VectorsByName]


class ImageEmbedder:
    """Runs one loaded encoder over images, and writes their vectors to the cache."""

    def __init__(self, encoder: Encoder, accelerator: Accelerator) -> None:
        self._preprocessing = encoder.preprocessing
        self._accelerator = accelerator
        self._runner = ImageTowerRunner(encoder, accelerator)

    def embed(
        self,
        images: Iterable[StoredImage],
        missing: Mapping[View, Set[str]],
        spaces: Mapping[View, VectorSpace],
        advance: Callable[[int], object] = lambda count: None,
        images_left: int | None = None,
    ) -> dict[str, Rejected]:
        """Computes and stores each view for the images that lack it. Each image is decoded once.

        Args:
            images: The images to embed.
            missing: The ids of the images that lack each view.
            spaces: Where each view's vectors are stored.
            advance: Is called with the number of newly finished images.
            images_left: How many images this device has ahead of it, these included, if more calls are to follow.
                It decides whether compiling the model pays.

        Returns:
            Why each failed image could not be read or decoded, by its id.
        """
        failures: dict[str, Rejected] = {}
        images_left = images_left or max(map(len, missing.values()), default=0)
        batches = pixel_batches(self._preprocessing, self._accelerator, images, self._accelerator.batch_size)
        max_queued = _BATCHES_QUEUED_ON_GPU if self._accelerator.device.type == "cuda" else 0
        queued: deque[list[_ForwardPass]] = deque()
        with self._accelerator.running_batches(), ShardWriter(spaces) as writer, closing(batches):
            for batch in batches:
                self._runner.compile_if_worthwhile(images_left)
                queued.append(self._start_batch(batch, missing))
                if len(queued) > max_queued:
                    writer.add(_collect_vectors(queued.popleft()))
                failures.update(batch.failed)
                images_left -= len(batch.ids)
                advance(len(batch.ids) + len(batch.failed))
            for passes in queued:
                writer.add(_collect_vectors(passes))
        return failures

    def _start_batch(self, batch: PixelBatch, missing: Mapping[View, Set[str]]) -> list[_ForwardPass]:
        """Starts a pass for the images that lack an unmirrored view, and one for those that lack a mirrored one."""
        passes = []
        for mirrored in (False, True):
            lacks_view = {}
            for view, missing_ids in missing.items():
                if view.mirrored == mirrored and any(image_id in missing_ids for image_id in batch.ids):
                    lacks_view[view] = np.array([image_id in missing_ids for image_id in batch.ids], bool)
            if lacks_view:
                passes.append(self._start_pass(batch, lacks_view, mirrored=mirrored))
        return passes

    def _start_pass(self, batch: PixelBatch, lacks_view: Mapping[View, np.ndarray], *, mirrored: bool) -> _ForwardPass:
        """Starts the model on the batch's images that lack any of the views. `lacks_view` holds bool [batch size]."""
        is_needed = np.logical_or.reduce(list(lacks_view.values()))
        rows = np.flatnonzero(is_needed).tolist()
        pixels = batch.pixels if is_needed.all() else batch.pixels[rows]
        return _ForwardPass(
            image_ids=[batch.ids[row] for row in rows],
            lacks_view={view: lacks[is_needed] for view, lacks in lacks_view.items()},
            wait_for_vectors=self._runner.start(pixels, [view.name for view in lacks_view], mirrored=mirrored),
        )


def _collect_vectors(passes: Iterable[_ForwardPass]) -> dict[View, tuple[Sequence[str], np.ndarray]]:
    """Waits for the passes, and returns for each view the ids of the images that lacked it, and their vectors."""
    collected: dict[View, tuple[Sequence[str], np.ndarray]] = {}
    for forward_pass in passes:
        vectors_by_name = forward_pass.wait_for_vectors()
        for view, lacks in forward_pass.lacks_view.items():
            ids = [forward_pass.image_ids[row] for row in np.flatnonzero(lacks)]
            vectors = vectors_by_name[view.name]
            collected[view] = ids, vectors if lacks.all() else vectors[lacks]
    return collected


@torch.no_grad()
def embed_prompts(encoder: Encoder, accelerator: Accelerator, prompts: Sequence[str], space: VectorSpace) -> None:
    """Stores each prompt's vector in `space`, followed by one value: 1 if the prompt was cut short, else 0.

    It always computes in float32: prompts are few beside images, and so one vector serves every precision.
    """
    with (
        accelerator.running_batches(),
        ShardWriter({View(TEXT): space}) as writer,
        progress("Embedding", len(prompts), "prompts") as advance,
    ):
        for batch in batched(prompts, _PROMPTS_PER_IMAGE_IN_BATCH * accelerator.batch_size):
            vectors = _encode_within_memory(encoder, batch).cpu().numpy()
            if not np.isfinite(vectors).all():
                raise EncoderError(NOT_FINITE_MESSAGE)
            ids = [prompt_id(prompt) for prompt in batch]
            rows = np.column_stack([vectors, encoder.partly_unread(batch)])
            writer.add({View(TEXT): (ids, rows)})
            advance(len(batch))


def _encode_within_memory(encoder: Encoder, prompts: list[str]) -> torch.Tensor:
    """Returns the prompts' vectors [n, width], halving the batch whenever the device runs out of memory."""
    try:
        return encoder.encode_prompts(prompts)
    except RuntimeError as error:
        if len(prompts) == 1 or not is_out_of_memory(error):
            raise
    halves = batched(prompts, math.ceil(len(prompts) / 2))
    return torch.cat([_encode_within_memory(encoder, half) for half in halves])
