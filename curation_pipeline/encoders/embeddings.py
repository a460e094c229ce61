"""Reading cached vectors."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from curation_pipeline.core.hashing.digests import bytes_digest
from curation_pipeline.core.store.cache import VectorCache
from curation_pipeline.core.store.vectors import VectorSpace, pack_ids, unpack_ids
from curation_pipeline.encoders.info import POOLED, EncoderInfo, split_encoder_suffix


class View(NamedTuple):
    name: str
    mirrored: bool = False


def prompt_id(prompt: str) -> str:
    return bytes_digest(prompt.encode())


class Embeddings:
    """The part of a cache that belongs to an encoder, or to several. A view's manifests are read when it is first used.

    `codes` tells apart, for each encoder, the versions of a plug-in's code.
    """

    def __init__(
        self,
        cache: VectorCache,
        info: EncoderInfo,
        variant: str = "",
        job: str | None = None,
        codes: Sequence[str] = (),
    ) -> None:
        self.variant, self._job, self.codes = variant, job, tuple(codes) if any(codes) else ()
        self.cache = cache
        self.info = info
        self._spaces: dict[View, VectorSpace] = {}

    def cache_key(self, view: View) -> dict[str, Any]:
        return self.info.cache_key(
            view.name, mirrored=view.mirrored, variant=self._variant_of(split_encoder_suffix(view.name)[1])
        )

    def for_encoder(self, number: int) -> "Embeddings":
        """One encoder's part, in which its views have their plain names."""
        if not (self.info.beside or self.codes):
            return self
        return Embeddings(self.cache, self.info.members[number], self._variant_of(number), self._job)

    def _variant_of(self, member: int) -> str:
        return self.variant + (self.codes[member] if self.codes else "")

    def space(self, view: View) -> VectorSpace:
        if view not in self._spaces:
            self._spaces[view] = self.cache.space(self.cache_key(view), self._job)
        return self._spaces[view]

    def reload_manifests(self) -> None:
        """Manifests are read anew, to see what other processes add."""
        self._spaces = {}

    def missing(self, view: View, ids: np.ndarray) -> set[str]:
        """Those of the packed ids that have no vector in the view, in hexadecimal."""
        return set(unpack_ids(ids[self.space(view).locate(ids) < 0]))

    def pooled(self, image_ids: Iterable[str]) -> np.ndarray:
        """float32 [n, d]: the encoder's own vector for each image, not normalised."""
        space = self.space(View(POOLED))
        return space.read(space.require(pack_ids(image_ids))).astype(np.float32).reshape(-1, self.info.pooled_dim)
