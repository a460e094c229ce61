"""Finding which vectors the cache lacks, and having those computed.

A *view* is one kind of vector that an encoder gives, such as an image's pooled vector or a summary of its middle
layers. *Packed ids* are SHA-256 ids as an array of 32 bytes each. An encoder's *info* is its identity and the widths of
its views. `raw_images` is the table of all the project's images.

The modules that run a model are imported only once something is missing, so a run with nothing to do imports no torch.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.progress import progress
from curation_pipeline.core.store.cache import VectorCache
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.encoders.embeddings import Embeddings, View, prompt_id
from curation_pipeline.encoders.info import PATCHES, TEXT, EncoderInfo, split_encoder_suffix
from curation_pipeline.encoders.info_records import (
    needs_loading,
    plugin_code_variant,
    read_encoder_info,
    save_encoder_info,
)
from curation_pipeline.encoders.spec import EncoderSpec
from curation_pipeline.errors import Rejected
from curation_pipeline.images.catalog import StoredImage
from curation_pipeline.images.single_read import ImageBlock
from curation_pipeline.images.sources import ImageSource
from curation_pipeline.images.uncached import ListedAmount, UncachedImages

WantedViews = Callable[[EncoderInfo], Mapping[View, np.ndarray]]
"""Returns the packed ids that need each view. It is a function, since the encoder decides which views there are."""

_MissingIds = dict[View, set[str]]
# Computes and stores what one encoder lacks, and returns the images that could not be decoded.
_Compute = Callable[[EncoderSpec, _MissingIds, Embeddings], Mapping[str, Rejected]]


def want_image_views(ids: np.ndarray, masked: np.ndarray | None = None, *, flip: bool = False) -> WantedViews:
    """Returns a request for all the views that a reward model reads of some images.

    Args:
        ids: The packed ids of the images.
        masked: The packed ids of the images that have a mask. Only they need patch tokens, which are large.
        flip: Whether each view of the mirror image is wanted too.
    """

    def wanted(info: EncoderInfo) -> dict[View, np.ndarray]:
        ids_by_name = dict.fromkeys(info.image_views, ids)
        if masked is not None and len(masked):
            ids_by_name[PATCHES] = masked
        return {view: ids_by_name[view.name] for view in _views(ids_by_name, flip=flip)}

    return wanted


def _views(names: Iterable[str], *, flip: bool) -> list[View]:
    """Returns the view of each name, and with `flip` the mirrored one after it."""
    mirrorings = (False, True) if flip else (False,)
    return [View(name, mirrored) for name in names for mirrored in mirrorings]


class FillResult(NamedTuple):
    """The result of filling the cache.

    Attributes:
        embeddings: The cached vectors, old and new.
        computed: The ids that lacked a vector, including those that then failed.
        failures: Why each failed image could not be read or decoded, by its id.
    """

    embeddings: Embeddings
    computed: set[str]
    failures: Mapping[str, Rejected] = {}


@dataclass(frozen=True)
class CachingEmbedder:
    """Embeds a project's images and prompts, computing only what the cache lacks.

    Each `embed_` method takes a `use`: a name, such as "image_embeddings", under which the cache records that this
    project needs these vectors. `curation gc` spares what is so recorded.

    Attributes:
        spec: The project's encoder, or several side by side.
        cache: Where vectors are stored.
        accelerator: The device, which is taken only if a model must be loaded.
        sources: The project's image sources, by label.
        workdir: The project's work folder, by which the cache knows the project.
        expected_info: What a checkpoint says of the encoder, which may spare loading it.
    """

    spec: EncoderSpec
    cache: VectorCache
    accelerator: Accelerator
    sources: Mapping[str, ImageSource]
    workdir: Path
    expected_info: EncoderInfo | None = None

    @property
    def known_info(self) -> EncoderInfo | None:
        """What the encoders were when last loaded. None if one never was, or its files or code have changed since."""
        infos = [info for info in self._recorded_infos() if info]
        if len(infos) < len(self.spec.members):
            return None
        return EncoderInfo.side_by_side(*infos)

    def cached_embeddings(self) -> Embeddings | None:
        """Returns the vectors that are there so far, also from a run that is still going. None without `known_info`."""
        info = self.known_info
        return self._open_embeddings(info) if info else None

    def embed_images(self, use: str, images: Callable[[], pa.Table], wanted: WantedViews) -> FillResult:
        """Computes the `wanted` views of the project's images where the cache lacks them.

        `images` returns the usable rows of `raw_images`. It is called only if something is missing.
        """

        def compute(spec: EncoderSpec, missing: _MissingIds, target: Embeddings) -> Mapping[str, Rejected]:
            from curation_pipeline.encoders.worker_jobs import embed_missing

            return embed_missing(spec, self.accelerator, self.sources, images(), missing, target)

        return self._fill(use, wanted, compute)

    def embed_generated(
        self, use: str, make: Callable[[set[str]], Iterable[StoredImage]], wanted: WantedViews, title: str
    ) -> FillResult:
        """Computes the `wanted` views of a few pictures that are made in memory, such as noisy copies of images.

        `make` is given the ids that the cache lacks, and returns those pictures. `title` heads the progress bar.
        """

        def compute(spec: EncoderSpec, missing: _MissingIds, target: Embeddings) -> Mapping[str, Rejected]:
            from curation_pipeline.encoders.batch_embedding import ImageEmbedder

            embedder = ImageEmbedder(self.accelerator.load_encoder(spec), self.accelerator)
            ids = set[str]().union(*missing.values())
            with progress(title, len(ids), "altered copies") as advance:
                pictures = make(ids)
                spaces = {view: target.space(view) for view in missing}
                return embedder.embed(pictures, missing, spaces, advance)

        return self._fill(use, wanted, compute)

    def embed_prompts(self, use: str, prompts: Sequence[str]) -> FillResult:
        """Computes the prompts' vectors that the cache lacks, under each encoder that has a text tower."""
        prompts_by_id = {prompt_id(prompt): prompt for prompt in prompts}

        def wanted(info: EncoderInfo) -> dict[View, np.ndarray]:
            return {View(name): pack_ids(prompts_by_id) for name in info.text_views}

        def compute(spec: EncoderSpec, missing: _MissingIds, target: Embeddings) -> Mapping[str, Rejected]:
            from curation_pipeline.encoders.batch_embedding import embed_prompts

            texts = [prompts_by_id[missing_id] for missing_id in sorted(missing[View(TEXT)])]
            embed_prompts(self.accelerator.load_encoder(spec), self.accelerator, texts, target.space(View(TEXT)))
            return {}

        return self._fill(use, wanted, compute)

    def embed_during_scan(
        self, use: str, blocks: Iterable[ImageBlock], amount: ListedAmount, *, flip: bool
    ) -> set[str]:
        """Embeds images with the first encoder while `raw_images` reads them, so that they are not read twice.

        If several processes would be quicker, it returns early and leaves the work to `embed_images`.

        Args:
            use: The name under which the cache records the need for these vectors.
            blocks: The images, as the scan hands them on.
            amount: How much the sources' listings hold, for the progress bar.
            flip: Whether the mirror images are embedded too.

        Returns:
            The ids of the images that were seen to lack a vector.
        """
        spec = self.spec.members[0]
        code_variant = self._code_variants[0]
        info = self._recorded_infos()[0]
        if info is None or needs_loading(spec, info):
            info = self.accelerator.load_encoder(spec).info
        save_encoder_info(self.cache.path, spec, info, code_variant)

        target = Embeddings(self.cache, info, self.accelerator.settings.cache_variant + code_variant)
        views = _views(info.image_views, flip=flip)
        cache_keys = [target.cache_key(view) for view in views]
        with UncachedImages(blocks, amount, self.cache, self.workdir, use, cache_keys) as uncached:
            images = map(StoredImage.from_scan, uncached)
            first_image = next(images, None)
            if first_image:
                from curation_pipeline.encoders.worker_jobs import embed_scanned_images

                missing = dict(zip(views, uncached.missing_by_space, strict=True))
                all_images = chain([first_image], images)
                embed_scanned_images(spec, self.accelerator, all_images, missing, target, uncached.expected_count)
        return uncached.ids

    def _fill(self, use: str, wanted: WantedViews, compute: _Compute) -> FillResult:
        """Calls `compute` for one encoder after another, each with what it lacks of the `wanted` views."""
        embeddings, missing_by_encoder = self._find_missing(use, wanted)
        computed: set[str] = set()
        failures: dict[str, Rejected] = {}
        for index, (spec, missing) in enumerate(zip(self.spec.members, missing_by_encoder, strict=True)):
            if not missing:
                continue
            target = embeddings.for_encoder(index)
            failures |= compute(spec, missing, target)
            computed.update(*missing.values())
            if target is not embeddings:
                embeddings.reload_manifests()
        return FillResult(embeddings, computed, failures)

    def _find_missing(self, use: str, wanted: WantedViews) -> tuple[Embeddings, list[_MissingIds]]:
        """Returns the cached vectors, and what each encoder lacks of the `wanted` views.

        An encoder is loaded only if its record in the cache is absent or cannot be trusted, or if it lacks something.
        """
        infos = []
        for index, recorded in enumerate(self._recorded_infos()):
            if recorded and (self.expected_info or not needs_loading(self.spec.members[index], recorded)):
                infos.append(recorded)
            else:
                infos.append(self._load_info(index))
        embeddings, missing_by_encoder = self._compare_with_cache(use, wanted, infos)

        # An encoder that lacks something must be loaded anyway, and its name may stand for new weights by now.
        fresh_infos = [
            self._load_info(index) if missing_by_encoder[index] else info for index, info in enumerate(infos)
        ]
        if fresh_infos != infos:
            return self._compare_with_cache(use, wanted, fresh_infos)
        return embeddings, missing_by_encoder

    def _compare_with_cache(
        self, use: str, wanted: WantedViews, infos: Sequence[EncoderInfo]
    ) -> tuple[Embeddings, list[_MissingIds]]:
        """Records the `use`, and returns the cached vectors and, for each encoder, the ids that lack each view.

        There the views have their plain names: the second encoder's "mid_2" is "mid".
        """
        embeddings = self._open_embeddings(EncoderInfo.side_by_side(*infos))
        ids_by_view = wanted(embeddings.info)
        # Recorded before the work, so that cleaning spares what a killed run has finished.
        needs = [(embeddings.cache_key(view), ids) for view, ids in ids_by_view.items()]
        self.cache.record_use(self.workdir, use, needs)

        missing_by_encoder = [_MissingIds() for _ in self.spec.members]
        for view, ids in ids_by_view.items():
            if missing_ids := embeddings.missing(view, ids):
                plain_name, index = split_encoder_suffix(view.name)
                missing_by_encoder[index][View(plain_name, view.mirrored)] = missing_ids
        return embeddings, missing_by_encoder

    def _load_info(self, index: int) -> EncoderInfo:
        """Loads one of the encoders, records its info in the cache, and returns that info."""
        spec = self.spec.members[index]
        info = self.accelerator.load_encoder(spec).info
        save_encoder_info(self.cache.path, spec, info, self._code_variants[index])
        return info

    def _recorded_infos(self) -> list[EncoderInfo | None]:
        """Returns each encoder's info as the checkpoint or the cache recorded it, or None where neither did."""
        if self.expected_info:
            return list(self.expected_info.members)
        return [
            read_encoder_info(self.cache.path, spec, code_variant)
            for spec, code_variant in zip(self.spec.members, self._code_variants, strict=True)
        ]

    def _open_embeddings(self, info: EncoderInfo) -> Embeddings:
        return Embeddings(self.cache, info, self.accelerator.settings.cache_variant, codes=self._code_variants)

    @cached_property
    def _code_variants(self) -> list[str]:
        """For each encoder, a text that is added to its cache keys. It is empty but for a plug-in with edited code."""
        return [plugin_code_variant(self.cache.path, spec) for spec in self.spec.members]
