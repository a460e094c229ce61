"""Bringing the cache up to what an asset needs of one encoder."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from curation_pipeline.compute.accelerator import Accelerator
from curation_pipeline.encoders.info import TEXT, EncoderInfo
from curation_pipeline.encoders.known import back_end_variant, recall, remember
from curation_pipeline.encoders.spec import EncoderSpec
from curation_pipeline.encoders.views import Embeddings, View, prompt_id
from curation_pipeline.errors import Rejected
from curation_pipeline.images.sources import ImageSource
from curation_pipeline.store.cache import VectorCache
from curation_pipeline.store.vectors import pack_ids

Wanted = Mapping[View, np.ndarray]  # packed ids


class Filled(NamedTuple):
    embeddings: Embeddings
    computed: set[str]
    failures: Mapping[str, Rejected] = {}


@dataclass(frozen=True)
class Embedder:
    """`owner` is the project's work folder. A call's `use` names the record that spares its vectors from cleaning."""

    spec: EncoderSpec
    cache: VectorCache
    accelerator: Accelerator
    sources: Mapping[str, ImageSource]
    owner: Path

    @property
    def known(self) -> EncoderInfo | None:
        """What the encoder was when it was last loaded, unless its files or its code have changed since."""
        return recall(self.cache.path, self.spec, self._code)

    def cached(self) -> Embeddings | None:
        """The vectors that are there so far, also those of a run that is still going."""
        known, variant = self.known, self.accelerator.settings.cache_variant + self._code
        return Embeddings(self.cache, known, variant) if known else None

    def embed_images(self, use: str, images: Callable[[], pa.Table], wanted: Wanted) -> Filled:
        """`images` gives the usable rows of `raw_images`, and is called only if something is missing."""
        embeddings, missing = self._find_missing(use, lambda _: wanted)
        if not (computed := set[str]().union(*missing.values())):
            return Filled(embeddings, computed)
        from curation_pipeline.encoders.jobs import embed_missing

        failures = embed_missing(self.spec, self.accelerator, self.sources, images(), missing, embeddings)
        return Filled(embeddings, computed, failures)

    def embed_prompts(self, use: str, prompts: Sequence[str]) -> Filled:
        by_id = {prompt_id(prompt): prompt for prompt in prompts}
        embeddings, missing = self._find_missing(
            use, lambda info: {View(TEXT): pack_ids(by_id)} if info.has_text else {}
        )
        if new := missing.get(View(TEXT), set()):
            from curation_pipeline.encoders.engine import embed_prompts

            texts = [by_id[key] for key in sorted(new)]
            embed_prompts(self.accelerator.encoder(self.spec), self.accelerator, texts, embeddings.space(View(TEXT)))
        return Filled(embeddings, new)

    @cached_property
    def _code(self) -> str:
        return back_end_variant(self.cache.path, self.spec)

    def _find_missing(
        self, use: str, wanted: Callable[[EncoderInfo], Wanted]
    ) -> tuple[Embeddings, dict[View, set[str]]]:
        """Loads the encoder only if it is new to this cache, or something is missing."""

        def look(info: EncoderInfo) -> tuple[Embeddings, dict[View, set[str]]]:
            embeddings = Embeddings(self.cache, info, self.accelerator.settings.cache_variant + self._code)
            # Before the work, so that cleaning spares what a killed run has finished.
            ids = wanted(info)
            self.cache.record_use(self.owner, use, [(embeddings.description(view), own) for view, own in ids.items()])
            return embeddings, {view: embeddings.missing(view, own) for view, own in ids.items()}

        if known := self.known:
            embeddings, missing = look(known)
            if not any(missing.values()):
                return embeddings, missing
        info = self.accelerator.encoder(self.spec).info
        remember(self.cache.path, self.spec, info, self._code)
        return (embeddings, missing) if info == known else look(info)  # the name may stand for new weights by now
