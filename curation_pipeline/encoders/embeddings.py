"""Reading an encoder's vectors from the cache."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from curation_pipeline.core.hashing.digests import bytes_digest
from curation_pipeline.core.store.cache import VectorCache
from curation_pipeline.core.store.vectors import VectorSpace, pack_ids, unpack_ids
from curation_pipeline.encoders.info import POOLED, EncoderInfo, split_encoder_suffix


class View(NamedTuple):
    """One kind of cached vector.

    Attributes:
        name: "pooled", "mid", "detail", "patches" or "text". For a second encoder it ends in "_2", and so on.
        mirrored: Whether the vectors are those of the mirror images.
    """

    name: str
    mirrored: bool = False


def prompt_id(prompt: str) -> str:
    """Returns the id under which a prompt's vector is cached: the SHA-256 of its text."""
    return bytes_digest(prompt.encode())


class Embeddings:
    """The cached vectors of an encoder, or of several side by side.

    Each view is a *space* of the cache: a folder of shards. A space's manifests, which say what ids its shards hold,
    are read when the view is first used. *Packed* ids are SHA-256 ids as an array of 32 bytes each.
    """

    def __init__(
        self,
        cache: VectorCache,
        info: EncoderInfo,
        variant: str = "",
        job: str | None = None,
        codes: Sequence[str] = (),
    ) -> None:
        """Opens no file yet.

        Args:
            cache: The whole cache.
            info: The encoders whose vectors these are.
            variant: What the compute settings add to cache keys, such as for `exact`. Usually empty.
            job: The name of a worker's job, to see and write only that job's shards.
            codes: For each encoder, a text to add to its cache keys. It is empty but for a plug-in with edited code.
        """
        self.cache = cache
        self.info = info
        self.variant = variant
        self.codes = tuple(codes) if any(codes) else ()
        self._job = job
        self._spaces: dict[View, VectorSpace] = {}

    def cache_key(self, view: View) -> dict[str, Any]:
        """Returns what identifies a view's space in the cache: the weights, the preprocessing and so on."""
        _, encoder_index = split_encoder_suffix(view.name)
        return self.info.cache_key(view.name, mirrored=view.mirrored, variant=self._variant_of(encoder_index))

    def for_encoder(self, index: int) -> "Embeddings":
        """Returns the vectors of one of the encoders, in which "mid_2", say, is named "mid". It may be `self`."""
        if not (self.info.beside or self.codes):
            return self
        return Embeddings(self.cache, self.info.members[index], self._variant_of(index), self._job)

    def _variant_of(self, encoder_index: int) -> str:
        return self.variant + (self.codes[encoder_index] if self.codes else "")

    def space(self, view: View) -> VectorSpace:
        """Returns the store of a view's vectors, through which they are found by id, read and added."""
        if view not in self._spaces:
            self._spaces[view] = self.cache.space(self.cache_key(view), self._job)
        return self._spaces[view]

    def reload_manifests(self) -> None:
        """Has each space opened anew on its next use, to see the shards that others have added."""
        self._spaces = {}

    def missing(self, view: View, ids: np.ndarray) -> set[str]:
        """Returns those of the packed `ids` that have no vector in the view, in hexadecimal."""
        is_missing = self.space(view).locate(ids) < 0
        return set(unpack_ids(ids[is_missing]))

    def pooled(self, image_ids: Iterable[str]) -> np.ndarray:
        """Returns float32 [n, pooled_dim]: the first encoder's own vector for each image, not normalised.

        Raises StoreError if an image has none.
        """
        space = self.space(View(POOLED))
        vectors = space.read(space.require(pack_ids(image_ids)))
        return vectors.astype(np.float32).reshape(-1, self.info.pooled_dim)
