"""Bringing the cache up to what an asset needs of a project's encoders."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.errors import Rejected
from curation_pipeline.core.progress import progress
from curation_pipeline.core.store.cache import VectorCache
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.encoders.embeddings import Embeddings, View, prompt_id
from curation_pipeline.encoders.info import PATCHES, TEXT, EncoderInfo, split_encoder_suffix
from curation_pipeline.encoders.info_records import (
    back_end_variant,
    needs_loading,
    read_encoder_info,
    save_encoder_info,
)
from curation_pipeline.encoders.spec import EncoderSpec
from curation_pipeline.images.catalog import StoredImage
from curation_pipeline.images.single_read import ImageBlock
from curation_pipeline.images.sources import ImageSource
from curation_pipeline.images.uncached import ListedAmount, UncachedImages

WantedViews = Callable[[EncoderInfo], Mapping[View, np.ndarray]]  # packed ids
_Missing = dict[View, set[str]]


def want_image_views(ids: np.ndarray, masked: np.ndarray | None = None, *, flip: bool = False) -> WantedViews:
    """Every image view of the packed ids, and the patch tokens of the `masked` ones."""
    patches = {PATCHES: masked} if masked is not None and len(masked) else {}
    return lambda info: {
        View(name, mirrored): own
        for name, own in (dict.fromkeys(info.image_views, ids) | patches).items()
        for mirrored in ((False, True) if flip else (False,))
    }


class FillResult(NamedTuple):
    embeddings: Embeddings
    computed: set[str]
    failures: Mapping[str, Rejected] = {}


@dataclass(frozen=True)
class CachingEmbedder:
    """`owner` is the project's work folder. A call's `use` names the record that spares its vectors from cleaning."""

    spec: EncoderSpec
    cache: VectorCache
    accelerator: Accelerator
    sources: Mapping[str, ImageSource]
    workdir: Path
    expected_info: EncoderInfo | None = None  # what a checkpoint says of the encoder, which may spare loading it

    @property
    def known_info(self) -> EncoderInfo | None:
        """What the encoder was when it was last loaded, unless its files or its code have changed since."""
        known = [own for own in self._recalled() if own]
        return EncoderInfo.side_by_side(*known) if len(known) == len(self.spec.members) else None

    def cached_embeddings(self) -> Embeddings | None:
        """The vectors that are there so far, also those of a run that is still going."""
        return self._embeddings(known) if (known := self.known_info) else None

    def embed_images(self, use: str, images: Callable[[], pa.Table], wanted: WantedViews) -> FillResult:
        """`images` gives the usable rows of `raw_images`, and is called only if something is missing."""

        def embed(spec: EncoderSpec, missing: _Missing, into: Embeddings) -> Mapping[str, Rejected]:
            from curation_pipeline.encoders.worker_jobs import embed_missing

            return embed_missing(spec, self.accelerator, self.sources, images(), missing, into)

        return self._fill(use, wanted, embed)

    def embed_during_scan(
        self, use: str, blocks: Iterable[ImageBlock], extent: ListedAmount, *, flip: bool
    ) -> set[str]:
        """The first encoder's views of the images that a scan hands on. Returns the ids of those that lacked them.

        It leaves them all to several processes.
        """
        spec, code, known = self.spec.members[0], self._codes[0], self._recalled()[0]
        info = known if known and not needs_loading(spec, known) else self.accelerator.load_encoder(spec).info
        save_encoder_info(self.cache.path, spec, info, code)
        into = Embeddings(self.cache, info, self.accelerator.settings.cache_variant + code)
        views = [View(name, mirrored) for name in info.image_views for mirrored in (False, True)[: 1 + flip]]
        with UncachedImages(
            blocks, extent, self.cache, self.workdir, use, list(map(into.cache_key, views))
        ) as arrivals:
            images = (StoredImage(image, partial(bytes, data)) for image, data in arrivals)
            if first := next(images, None):
                from curation_pipeline.encoders.worker_jobs import embed_scanned_images

                missing = dict(zip(views, arrivals.missing_by_space, strict=True))
                embed_scanned_images(spec, self.accelerator, chain([first], images), missing, into, arrivals.expected)
        return arrivals.given

    def embed_generated(
        self, use: str, make: Callable[[set[str]], Iterable[StoredImage]], wanted: WantedViews
    ) -> FillResult:
        """For a few pictures that are in no source. `make` gives those with the ids that are missing."""

        def embed(spec: EncoderSpec, missing: _Missing, into: Embeddings) -> Mapping[str, Rejected]:
            from curation_pipeline.encoders.batch_embedding import ImageEmbedder

            embedder = ImageEmbedder(self.accelerator.load_encoder(spec), self.accelerator)
            ids = set[str]().union(*missing.values())
            with progress("Embedding", len(ids), "pictures") as advance:
                return embedder.embed(make(ids), missing, {v: into.space(v) for v in missing}, advance)

        return self._fill(use, wanted, embed)

    def embed_prompts(self, use: str, prompts: Sequence[str]) -> FillResult:
        by_id = {prompt_id(prompt): prompt for prompt in prompts}

        def embed(spec: EncoderSpec, missing: _Missing, into: Embeddings) -> Mapping[str, Rejected]:
            from curation_pipeline.encoders.batch_embedding import embed_prompts

            texts = [by_id[key] for key in sorted(missing[View(TEXT)])]
            embed_prompts(self.accelerator.load_encoder(spec), self.accelerator, texts, into.space(View(TEXT)))
            return {}

        return self._fill(use, lambda info: {View(name): pack_ids(by_id) for name in info.text_views}, embed)

    def _fill(
        self,
        use: str,
        wanted: WantedViews,
        embed: Callable[[EncoderSpec, _Missing, Embeddings], Mapping[str, Rejected]],
    ) -> FillResult:
        """One encoder after another, each for what it lacks."""
        embeddings, missing = self._find_missing(use, wanted)
        failures: dict[str, Rejected] = {}
        for number, (spec, own) in enumerate(zip(self.spec.members, missing, strict=True)):
            if own:
                failures |= embed(spec, own, part := embeddings.for_encoder(number))
                if part is not embeddings:
                    embeddings.reload_manifests()
        return FillResult(embeddings, set[str]().union(*(ids for own in missing for ids in own.values())), failures)

    @cached_property
    def _codes(self) -> list[str]:
        return [back_end_variant(self.cache.path, spec) for spec in self.spec.members]

    def _recalled(self) -> list[EncoderInfo | None]:
        if self.expected_info:
            return list(self.expected_info.members)
        return [
            read_encoder_info(self.cache.path, spec, code)
            for spec, code in zip(self.spec.members, self._codes, strict=True)
        ]

    def _embeddings(self, info: EncoderInfo) -> Embeddings:
        return Embeddings(self.cache, info, self.accelerator.settings.cache_variant, codes=self._codes)

    def _find_missing(self, use: str, wanted: WantedViews) -> tuple[Embeddings, list[_Missing]]:
        """By encoder, under the views' plain names. Loads one only if it is new to this cache, or lacks something."""
        specs = self.spec.members

        def loaded(number: int) -> EncoderInfo:
            info = self.accelerator.load_encoder(specs[number]).info
            save_encoder_info(self.cache.path, specs[number], info, self._codes[number])
            return info

        def look(members: Sequence[EncoderInfo]) -> tuple[Embeddings, list[_Missing]]:
            embeddings, missing = self._embeddings(EncoderInfo.side_by_side(*members)), [_Missing() for _ in specs]
            # Before the work, so that cleaning spares what a killed run has finished.
            ids = wanted(embeddings.info)
            self.cache.record_use(self.workdir, use, [(embeddings.cache_key(view), own) for view, own in ids.items()])
            for view, own in ids.items():
                if lacking := embeddings.missing(view, own):
                    name, number = split_encoder_suffix(view.name)
                    missing[number][View(name, view.mirrored)] = lacking
            return embeddings, missing

        known = [
            info if info and (self.expected_info or not needs_loading(specs[number], info)) else loaded(number)
            for number, info in enumerate(self._recalled())
        ]
        embeddings, missing = look(known)
        found = [loaded(number) if missing[number] else info for number, info in enumerate(known)]
        return (embeddings, missing) if found == known else look(found)  # a name may stand for new weights by now
