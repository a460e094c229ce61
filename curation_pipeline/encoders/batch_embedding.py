"""The batched engine: reading, decoding, transfer, the model and shard writes, all at once."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from contextlib import closing

import numpy as np
import torch

from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.compute.memory import is_out_of_memory
from curation_pipeline.core.errors import EncoderError, Rejected
from curation_pipeline.core.parallel import batched
from curation_pipeline.core.progress import progress
from curation_pipeline.core.store.vectors import VectorSpace
from curation_pipeline.encoders.base import Encoder
from curation_pipeline.encoders.embeddings import View, prompt_id
from curation_pipeline.encoders.image_tower_runner import NOT_FINITE, ImageTowerRunner
from curation_pipeline.encoders.info import TEXT
from curation_pipeline.encoders.pixel_batches import PixelBatch, pixel_batches
from curation_pipeline.encoders.shard_writer import ShardWriter
from curation_pipeline.images.catalog import StoredImage

_QUEUED_ON_A_GPU = 2  # batches, so that it has work while Python is busy elsewhere
_ByView = dict[View, tuple[Sequence[str], np.ndarray]]


class ImageEmbedder:
    def __init__(self, encoder: Encoder, accelerator: Accelerator) -> None:
        self._preprocessing, self._accelerator = encoder.preprocessing, accelerator
        self._runner = ImageTowerRunner(encoder, accelerator)

    def embed(
        self,
        images: Iterable[StoredImage],
        missing: Mapping[View, Set[str]],
        spaces: Mapping[View, VectorSpace],
        advance: Callable[[int], object] = int,
        left: int | None = None,
    ) -> dict[str, Rejected]:
        """Stores each view of the images that lack it, decoding each once. Returns those that could not be decoded.

        `left` is how many images this device has ahead of it, these included, if more calls are to follow.
        """
        failures: dict[str, Rejected] = {}
        left = left or max(map(len, missing.values()), default=0)
        batches = pixel_batches(self._preprocessing, self._accelerator, images, self._accelerator.batch_size)
        behind = _QUEUED_ON_A_GPU if self._accelerator.device.type == "cuda" else 0
        running: list[Callable[[], _ByView]] = []
        with self._accelerator.running_batches(), ShardWriter(spaces) as writer, closing(batches):
            for batch in batches:
                self._runner.expect(left)
                running.append(self._start_batch(batch, missing))
                if len(running) > behind:
                    writer.add(running.pop(0)())
                failures.update(batch.failed)
                left -= len(batch.ids)
                advance(len(batch.ids) + len(batch.failed))
            for finish in running:
                writer.add(finish())
        return failures

    def _start_batch(self, batch: PixelBatch, missing: Mapping[View, Set[str]]) -> Callable[[], _ByView]:
        started = []
        for mirrored in (False, True):
            lacking = {
                view: np.array([key in keys for key in batch.ids], bool)
                for view, keys in missing.items()
                if view.mirrored == mirrored
            }
            if lacking := {view: rows for view, rows in lacking.items() if rows.any()}:
                needed = np.logical_or.reduce(list(lacking.values()))
                pixels = batch.pixels if needed.all() else batch.pixels[np.flatnonzero(needed).tolist()]
                started.append(
                    (lacking, needed, self._runner.start(pixels, [view.name for view in lacking], mirrored=mirrored))
                )

        def finish() -> _ByView:
            found: _ByView = {}
            for lacking, needed, result in started:
                vectors = result()
                for view, rows in lacking.items():
                    values = vectors[view.name] if rows[needed].all() else vectors[view.name][rows[needed]]
                    found[view] = [batch.ids[row] for row in np.flatnonzero(rows)], values
            return found

        return finish


@torch.no_grad()
def embed_prompts(encoder: Encoder, accelerator: Accelerator, prompts: Sequence[str], space: VectorSpace) -> None:
    """Stores each prompt's vector, followed by one value: 1 if the prompt was cut short, else 0.

    Always in float32: prompts are few beside images, and so one vector serves every precision.
    """
    with (
        accelerator.running_batches(),
        ShardWriter({View(TEXT): space}) as writer,
        progress("Embedding", len(prompts), "prompts") as advance,
    ):
        for batch in batched(prompts, 4 * accelerator.batch_size):
            vectors = _encode_prompts(encoder, batch).cpu().numpy()
            if not np.isfinite(vectors).all():
                raise EncoderError(NOT_FINITE)
            writer.add(
                {View(TEXT): (list(map(prompt_id, batch)), np.column_stack([vectors, encoder.partly_unread(batch)]))}
            )
            advance(len(batch))


def _encode_prompts(encoder: Encoder, prompts: list[str]) -> torch.Tensor:
    try:
        return encoder.encode_prompts(prompts)
    except RuntimeError as error:
        if len(prompts) == 1 or not is_out_of_memory(error):
            raise
    return torch.cat([_encode_prompts(encoder, half) for half in batched(prompts, -(-len(prompts) // 2))])
