"""Embedding the images that the cache lacks, in this process or as jobs for several GPUs or a Ray cluster.

A *view* is one kind of vector that an encoder gives, such as an image's pooled vector or a summary of its middle
layers. `raw_images` is the table of all the project's images. A *shard* is one of the cache's files of vectors.
"""

import sys
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.compute.dispatch import map_on_workers
from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.progress import progress
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.encoders.batch_embedding import ImageEmbedder
from curation_pipeline.encoders.embeddings import Embeddings, View
from curation_pipeline.encoders.spec import EncoderSpec
from curation_pipeline.errors import EncoderError, Rejected
from curation_pipeline.images.catalog import ImageAddress, StoredImage, first_addresses, read_at_addresses
from curation_pipeline.images.sources import ImageSource

_MAX_IMAGES_PER_JOB = 16_384
# With fewer, one card would be done before the other cards' processes had started.
_MIN_IMAGES_FOR_WORKERS = 2 * _MAX_IMAGES_PER_JOB


def embed_missing(
    spec: EncoderSpec,
    accelerator: Accelerator,
    sources: Mapping[str, ImageSource],
    images: pa.Table,
    missing: Mapping[View, Set[str]],
    embeddings: Embeddings,
) -> dict[str, Rejected]:
    """Reads and embeds the images that lack a view, on several workers if that pays.

    Args:
        spec: The one encoder to run.
        accelerator: The device, and the settings that say how many workers there may be.
        sources: The project's image sources, by label.
        images: The usable rows of `raw_images`, which say where each image lies.
        missing: The ids of the images that lack each view.
        embeddings: Where the vectors are stored.

    Returns:
        Why each failed image could not be read or decoded, by its id.
    """
    addresses = first_addresses(images, set[str]().union(*missing.values()))
    with progress("Embedding", len(addresses), "images") as advance:
        if not _should_use_workers(accelerator, len(addresses)):
            spaces = {view: embeddings.space(view) for view in missing}
            embedder = ImageEmbedder(accelerator.load_encoder(spec), accelerator)
            return embedder.embed(read_at_addresses(sources, addresses), missing, spaces, advance)

        def make_job(part: slice) -> _Job:
            job_ids = {address.image_id for address in addresses[part]}
            worker_count = accelerator.settings.ray.actors or len(accelerator.process_settings())
            return _Job(
                addresses=addresses[part],
                missing={view: job_ids & missing_ids for view, missing_ids in missing.items()},
                images_left=(len(addresses) - part.start) // worker_count,
            )

        embeddings.reload_manifests()
        setup = _WorkerSetup(spec, sources, embeddings)
        failures: dict[str, Rejected] = {}
        for result in map_on_workers(accelerator, setup, make_job, len(addresses), max_job_size=_MAX_IMAGES_PER_JOB):
            failures |= result.failures
            advance(result.image_count)
        return failures


def embed_scanned_images(
    spec: EncoderSpec,
    accelerator: Accelerator,
    images: Iterable[StoredImage],
    missing: Mapping[View, Set[str]],
    embeddings: Embeddings,
    expected_count: Callable[[], int | None],
) -> None:
    """Embeds images in this process while the scan of the project's files is still finding them.

    It does nothing if workers would be quicker, or if the loaded encoder is not the one that `embeddings` are for.

    Args:
        spec: The one encoder to run.
        accelerator: The device.
        images: The images that lack a view, as they arrive.
        missing: The ids of the images that lack each view. The sets grow as images arrive.
        embeddings: Where the vectors are stored.
        expected_count: Returns the latest estimate of the number of images, or None if there is none.
    """
    if _should_use_workers(accelerator, expected_count() or sys.maxsize):
        return
    encoder = accelerator.load_encoder(spec)
    if not encoder.info.same_as(embeddings.info):  # its name may stand for new weights by now
        return
    spaces = {view: embeddings.space(view) for view in missing}
    with progress("Embedding", expected_count, "images") as advance:
        ImageEmbedder(encoder, accelerator).embed(images, missing, spaces, advance, expected_count())


def _should_use_workers(accelerator: Accelerator, image_count: int) -> bool:
    """Whether the settings ask for several workers, or there are several cards and enough images for them."""
    settings = accelerator.settings
    if settings.engine == "ray":
        return True
    if len(accelerator.process_settings()) <= 1:
        return False
    return settings.processes is not None or image_count >= _MIN_IMAGES_FOR_WORKERS


class _Job(NamedTuple):
    """The images that one worker is to embed next."""

    addresses: list[ImageAddress]
    missing: dict[View, set[str]]
    images_left: int  # about how many its worker has ahead of it, these included


class _JobResult(NamedTuple):
    image_count: int
    failures: dict[str, Rejected]


@dataclass(frozen=True)
class _WorkerSetup:
    """What each worker is sent once, before its jobs."""

    spec: EncoderSpec
    sources: Mapping[str, ImageSource]
    target: Embeddings

    def __call__(self, accelerator: Accelerator) -> Callable[[_Job], _JobResult]:
        """In a worker: loads the encoder, and returns the function that runs a job.

        Raises EncoderError if this machine's weights differ from those that the `target` vectors are for.
        """
        encoder = accelerator.load_encoder(self.spec)
        if not encoder.info.same_as(self.target.info):
            raise EncoderError(f"A worker has other weights for '{self.spec.text}'. Give every machine the same ones.")
        embedder = ImageEmbedder(encoder, accelerator)
        return lambda job: self._run_job(embedder, job)

    def _run_job(self, embedder: ImageEmbedder, job: _Job) -> _JobResult:
        """Embeds the job's images, except those that an earlier attempt at the same job has stored.

        Shards carry the job's name, so that a worker which takes over from a dead one doubles nothing.
        """
        job_name = json_digest([address.image_id for address in job.addresses])[:16]
        job_shards = Embeddings(self.target.cache, self.target.info, self.target.variant, job_name)
        missing = {view: job_shards.missing(view, pack_ids(ids)) for view, ids in job.missing.items()}
        missing_ids = set[str]().union(*missing.values())
        addresses = [address for address in job.addresses if address.image_id in missing_ids]
        spaces = {view: job_shards.space(view) for view in missing}
        images = read_at_addresses(self.sources, addresses)
        failures = embedder.embed(images, missing, spaces, images_left=job.images_left)
        return _JobResult(len(job.addresses), failures)
