"""Reading a project's results from its work folder. Needs no Dagster history, and takes no lock."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa

from curation_pipeline.assets.graph import ASSETS, store_for
from curation_pipeline.core.config.loading import load_config
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.errors import StoreError, did_you_mean
from curation_pipeline.core.store.held_back import announce_held_back
from curation_pipeline.core.store.schemas import (
    CONSENSUS_SCHEMA,
    CONSENSUS_TABLE,
    LEARNING_CURVE_SCHEMA,
    LEARNING_CURVE_TABLE,
    NEAR_DUPLICATES_SCHEMA,
    NEAR_DUPLICATES_TABLE,
    RATERS_SCHEMA,
    RATERS_TABLE,
    TRAINING_SCHEMA,
    TRAINING_TABLE,
)
from curation_pipeline.core.store.workdir import MAIN_TABLE, Output
from curation_pipeline.encoders.embeddings import Embeddings

T = TypeVar("T")
SIDE_TABLES = {
    RATERS_TABLE: ("review_queue", RATERS_SCHEMA),
    NEAR_DUPLICATES_TABLE: ("review_queue", NEAR_DUPLICATES_SCHEMA),
    CONSENSUS_TABLE: ("review_queue", CONSENSUS_SCHEMA),
    LEARNING_CURVE_TABLE: ("evaluation", LEARNING_CURVE_SCHEMA),
    TRAINING_TABLE: ("reward_checkpoint", TRAINING_SCHEMA),
}


class Project:
    def __init__(self, config: ProjectConfig) -> None:
        self.config = config

    @classmethod
    def load(cls, path: str | os.PathLike[str] = "curation.yaml") -> Self:
        """From a project file, or the folder that holds `curation.yaml`."""
        return cls(load_config(path))

    def table(self, name: str) -> pa.Table:
        """An asset's latest table, or one that is stored beside it, such as `consensus` or `raters`."""
        if name in SIDE_TABLES:
            asset, schema = SIDE_TABLES[name]
            return self._output(asset).table_or_empty(name, schema)
        if not (output := self._output(name)).has_table(MAIN_TABLE):
            raise StoreError(f"'{name}' is not a table. Its files are in {output.folder}.")
        return self._load(name, pa.Table)

    def metadata(self, asset: str) -> dict[str, Any]:
        """Of the asset's latest materialization: `computed`, `reused`, `rejected`, `seconds` and more."""
        output = self._output(asset)
        return output.metadata | {"version": output.version, "path": str(output.folder)}

    def embeddings(self, image_ids: Iterable[str]) -> np.ndarray:
        """float32 [n, d]: the encoder's pooled vectors, not normalised."""
        embeddings = self._load("image_embeddings", Embeddings)
        try:
            return embeddings.pooled([image_ids] if isinstance(image_ids, str) else map(str, image_ids))
        except ValueError:
            raise StoreError("An image id is 64 hexadecimal digits. Take them from the 'raw_images' table.") from None

    def checkpoint(self) -> Path:
        """The folder to pass to `load_reward`. It logs a warning if a newer checkpoint is held back."""
        folder = self._load("reward_checkpoint", Path)
        announce_held_back(folder)
        return folder

    def report(self) -> Path:
        """The HTML file."""
        return self._load("report", Path)

    def _output(self, asset: str) -> Output:
        return self._load(asset, Output)

    def _load(self, asset: str, annotation: type[T]) -> T:
        if asset not in ASSETS:
            raise StoreError(f"There is no asset or table '{asset}'. {did_you_mean(asset, [*ASSETS, *SIDE_TABLES])}")
        return store_for(self.config, asset).load(asset, annotation)
