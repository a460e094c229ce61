"""Reading a project's results from its work folder. It needs no Dagster, and takes no lock.

An *asset* is one step of the pipeline, such as `image_scores`. A *checkpoint* is a trained reward model, as a folder.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa

from curation_pipeline.assets.catch_up import assets_behind_the_app
from curation_pipeline.assets.graph import ASSETS, store_for
from curation_pipeline.core.config.loading import load_config
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.progress import log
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
from curation_pipeline.errors import StoreError, did_you_mean

T = TypeVar("T")

SIDE_TABLES = {
    RATERS_TABLE: ("review_queue", RATERS_SCHEMA),
    NEAR_DUPLICATES_TABLE: ("review_queue", NEAR_DUPLICATES_SCHEMA),
    CONSENSUS_TABLE: ("review_queue", CONSENSUS_SCHEMA),
    LEARNING_CURVE_TABLE: ("evaluation", LEARNING_CURVE_SCHEMA),
    TRAINING_TABLE: ("reward_checkpoint", TRAINING_SCHEMA),
}
"""The tables that are stored beside an asset's main one: for each name, that asset and the table's schema."""


def asset_of_table(name: str) -> str:
    """Returns the asset that stores the table of this name."""
    return SIDE_TABLES[name][0] if name in SIDE_TABLES else name


class Project:
    """The results of a project's latest run. Each call reads them anew, and raises StoreError if they are not there."""

    def __init__(self, config: ProjectConfig) -> None:
        self.config = config

    @classmethod
    def load(cls, path: str | os.PathLike[str] = "curation.yaml") -> Self:
        """Opens a project from its project file, or the folder that holds `curation.yaml`. Its plug-ins are run."""
        return cls(load_config(path))

    def table(self, name: str) -> pa.Table:
        """Returns an asset's table, such as `image_scores`, or one that is stored beside it, such as `consensus`."""
        if name in SIDE_TABLES:
            asset, schema = SIDE_TABLES[name]
            return self._load(asset, Output).table_or_empty(name, schema)
        output = self._load(name, Output)
        if not output.has_table(MAIN_TABLE):
            raise StoreError(f"'{name}' is not a table. Its files are in {output.folder}.")
        return self._load(name, pa.Table)

    def metadata(self, asset: str) -> dict[str, Any]:
        """Returns what an asset said of its latest run, with its output's `version` and `path`.

        Every asset counts the items that it `computed`, `reused` and `rejected`, and the `seconds` that it took.
        """
        output = self._load(asset, Output)
        return output.metadata | {"version": output.version, "path": str(output.folder)}

    def embeddings(self, image_ids: Iterable[str]) -> np.ndarray:
        """Returns float32 [n, d]: the encoder's pooled vector of each image, not normalised.

        If the project has several encoders, the vectors are the first one's.

        Args:
            image_ids: From the column `image_id` of any table. A single id may be given by itself.
        """
        embeddings = self._load("image_embeddings", Embeddings)
        ids = [image_ids] if isinstance(image_ids, str) else map(str, image_ids)
        try:
            return embeddings.pooled(ids)
        except ValueError:
            raise StoreError("An image id is 64 hexadecimal digits. Take them from the 'raw_images' table.") from None

    def checkpoint(self) -> Path:
        """Returns the folder of the checkpoint in use, to pass to `load_reward`.

        It logs a warning if a newer checkpoint was trained but was not put in use, or if the app has newer answers.
        """
        is_behind = bool(assets_behind_the_app(self.config, "reward_checkpoint"))
        remedy = "'curation run' or `materialize` takes them in."
        try:
            folder = self._load("reward_checkpoint", Path)
        except StoreError:
            if is_behind:
                raise StoreError(f"No model has been trained on the answers from the app yet. {remedy}") from None
            raise
        if is_behind:
            log.warning("Any answers given in the app since the last finished run are left out. %s", remedy)
        announce_held_back(folder)
        return folder

    def report(self) -> Path:
        """Returns the path of the report, a self-contained HTML file."""
        return self._load("report", Path)

    def _load(self, asset: str, as_type: type[T]) -> T:
        """Returns an asset's latest output as this type."""
        if asset not in ASSETS:
            raise StoreError(f"There is no asset or table '{asset}'. {did_you_mean(asset, [*ASSETS, *SIDE_TABLES])}")
        return store_for(self.config, asset).load(asset, as_type)
