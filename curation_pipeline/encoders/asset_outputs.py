"""What the assets `image_embeddings` and `prompt_embeddings` return, and how later assets read it.

An *asset* is one step of the pipeline, with its result.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

from curation_pipeline.core.store.cache import VectorCache
from curation_pipeline.core.store.layout import ENCODER_FILE
from curation_pipeline.core.store.records import read_record
from curation_pipeline.core.store.values import AssetValue
from curation_pipeline.core.store.workdir import WORK_FORMAT, Output
from curation_pipeline.encoders.embeddings import Embeddings
from curation_pipeline.encoders.info import EncoderInfo
from curation_pipeline.errors import EncoderError


@dataclass
class EmbeddingsResult(AssetValue):
    """What an embeddings asset returns. The vectors are in the cache already, since shards are written as they fill.

    Attributes:
        table: A row for each image or prompt that has vectors.
        embeddings: Those vectors. None if nothing was embedded.
        flip: Whether the mirror images were embedded too.
    """

    stored_in = "embeddings"
    table: pa.Table
    embeddings: Embeddings | None = None
    flip: bool = False


@dataclass(frozen=True)
class StoredEmbeddings:
    """The stored output of an embeddings asset. It names the encoder, whose vectors are in the `cache`."""

    output: Output
    cache: VectorCache

    @cached_property
    def encoder(self) -> EncoderInfo | None:
        """The encoder that made the vectors. None if nothing was embedded."""
        return EncoderInfo.model_validate(self._record["encoder"]) if self._record else None

    @property
    def has_mirrored(self) -> bool:
        """Whether the mirror images were embedded too. Ask only if there is an `encoder`."""
        return self._record["flip"]

    def open(self, prompts: "StoredEmbeddings | None" = None) -> Embeddings | None:
        """Returns the cached vectors, or None if nothing was embedded.

        Args:
            prompts: The output of `prompt_embeddings`, if its vectors will be read through the result too. It is an
                error if they come from other weights.
        """
        if self.encoder and prompts and prompts.encoder and not self.encoder.same_as(prompts.encoder):
            raise EncoderError(
                "image_embeddings and prompt_embeddings come from different weights. Use 'curation run' first."
            )
        return self._embeddings

    @cached_property
    def _embeddings(self) -> Embeddings | None:
        if self.encoder is None:
            return None
        return Embeddings(self.cache, self.encoder, self._record["variant"], codes=self._record.get("codes", ()))

    @cached_property
    def _record(self) -> dict[str, Any]:
        """What was stored beside the table, or an empty dict if nothing was embedded.

        "encoder" is its info, and "flip" is `has_mirrored`. "variant" and any "codes" are parts of the cache keys.
        """
        return read_record(self.output.folder / ENCODER_FILE, WORK_FORMAT) or {}
