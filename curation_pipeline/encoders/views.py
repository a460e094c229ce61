"""Reading cached vectors."""

import hashlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from curation_pipeline.encoders.info import POOLED, EncoderInfo
from curation_pipeline.store.cache import VectorCache
from curation_pipeline.store.vectors import VectorSpace, pack_ids, unpack_ids


class View(NamedTuple):
    name: str
    mirrored: bool = False


def prompt_id(prompt: str) -> str:
    return hashlib.sha256(prompt.encode()).hexdigest()


class Embeddings:
    """One encoder's part of a cache. A view's manifests are read when it is first used."""

    def __init__(self, cache: VectorCache, info: EncoderInfo, variant: str = "", job: str | None = None) -> None:
        self.variant, self._job = variant, job
        self.cache = cache
        self.info = info
        self._spaces: dict[View, VectorSpace] = {}

    def description(self, view: View) -> dict[str, Any]:
        return self.info.space(view.name, mirrored=view.mirrored, variant=self.variant)

    def space(self, view: View) -> VectorSpace:
        if view not in self._spaces:
            self._spaces[view] = self.cache.space(self.description(view), self._job)
        return self._spaces[view]

    def forget(self) -> None:
        """Manifests are read anew, to see what other processes add."""
        self._spaces = {}

    def missing(self, view: View, ids: np.ndarray) -> set[str]:
        """Those of the packed ids that have no vector in the view, in hexadecimal."""
        return set(unpack_ids(ids[self.space(view).locate(ids) < 0]))

    def pooled(self, image_ids: Iterable[str]) -> np.ndarray:
        """float32 [n, d]: the encoder's own vector for each image, not normalised."""
        space = self.space(View(POOLED))
        return space.read(space.require(pack_ids(image_ids))).astype(np.float32).reshape(-1, self.info.pooled_dim)
