"""Embedding the images that a cache lacks, here or spread over workers."""

import sys
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.compute.dispatch import map_on_workers
from curation_pipeline.core.errors import EncoderError, Rejected
from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.progress import progress
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.encoders.batch_embedding import ImageEmbedder
from curation_pipeline.encoders.embeddings import Embeddings, View
from curation_pipeline.encoders.spec import EncoderSpec
from curation_pipeline.images.catalog import ImageAddress, StoredImage, first_addresses, read_at_addresses
from curation_pipeline.images.sources import ImageSource

_MOST_IN_JOB = 16_384


class _Job(NamedTuple):
    places: list[ImageAddress]
    missing: dict[View, set[str]]
    left: int  # about how many images its worker has ahead of it


@dataclass(frozen=True)
class _Setup:
    spec: EncoderSpec
    sources: Mapping[str, ImageSource]
    target: Embeddings

    def __call__(self, accelerator: Accelerator) -> Callable[[_Job], tuple[int, dict[str, Rejected]]]:
        encoder, target = accelerator.load_encoder(self.spec), self.target
        if not encoder.info.same_as(target.info):
            raise EncoderError(f"A worker has other weights for '{self.spec.text}'. Give every machine the same ones.")
        embedder = ImageEmbedder(encoder, accelerator)

        def work(job: _Job) -> tuple[int, dict[str, Rejected]]:
            # Shards carry the job's name, so that a worker which takes over from a dead one doubles nothing.
            own = Embeddings(
                target.cache, target.info, target.variant, json_digest([p.image_id for p in job.places])[:16]
            )
            missing = {view: own.missing(view, pack_ids(ids)) for view, ids in job.missing.items()}
            places = [place for place in job.places if any(place.image_id in ids for ids in missing.values())]
            spaces = {view: own.space(view) for view in missing}
            return len(job.places), embedder.embed(
                read_at_addresses(self.sources, places), missing, spaces, left=job.left
            )

        return work


def embed_missing(
    spec: EncoderSpec,
    accelerator: Accelerator,
    sources: Mapping[str, ImageSource],
    images: pa.Table,
    missing: Mapping[View, Set[str]],
    embeddings: Embeddings,
) -> dict[str, Rejected]:
    """`images` is the `raw_images` table. Returns the images that could not be decoded."""
    places, failures = first_addresses(images, set[str]().union(*missing.values())), dict[str, Rejected]()
    with progress("Embedding", len(places), "images") as advance:
        if not _worth_spreading(accelerator, len(places)):
            spaces = {view: embeddings.space(view) for view in missing}
            embedder = ImageEmbedder(accelerator.load_encoder(spec), accelerator)
            return embedder.embed(read_at_addresses(sources, places), missing, spaces, advance)

        def job(part: slice) -> _Job:
            ids = {place.image_id for place in places[part]}
            left = (len(places) - part.start) // (
                accelerator.settings.ray.actors or len(accelerator.process_settings())
            )
            return _Job(places[part], {view: ids & lacking for view, lacking in missing.items()}, left)

        embeddings.reload_manifests()
        for count, failed in map_on_workers(
            accelerator, _Setup(spec, sources, embeddings), job, len(places), max_job_size=_MOST_IN_JOB
        ):
            failures |= failed
            advance(count)
    return failures


def embed_scanned_images(
    spec: EncoderSpec,
    accelerator: Accelerator,
    images: Iterable[StoredImage],
    missing: Mapping[View, Set[str]],
    embeddings: Embeddings,
    expected: Callable[[], int | None],
) -> None:
    """For images that are still being found, as `missing` grows. It does nothing that workers would do sooner."""
    if _worth_spreading(accelerator, expected() or sys.maxsize):
        return
    encoder = accelerator.load_encoder(spec)
    if encoder.info.same_as(embeddings.info):  # its name may stand for new weights by now
        spaces = {view: embeddings.space(view) for view in missing}
        with progress("Embedding", expected, "images") as advance:
            ImageEmbedder(encoder, accelerator).embed(images, missing, spaces, advance, expected())


def _worth_spreading(accelerator: Accelerator, images: int) -> bool:
    """Unless it is asked for, not where one card would be done before the others' processes had started."""
    settings = accelerator.settings
    if settings.engine == "ray":
        return True
    return len(accelerator.process_settings()) > 1 and (settings.processes is not None or images >= 2 * _MOST_IN_JOB)
