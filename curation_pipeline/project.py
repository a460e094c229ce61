"""Reading a project's results from its work folder. Needs no Dagster history, and takes no lock."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from curation_pipeline.config.loading import load_config
from curation_pipeline.config.project import ProjectConfig
from curation_pipeline.errors import StoreError, suggest
from curation_pipeline.stages.embeddings import open_embeddings
from curation_pipeline.stages.evaluation import CURVE_TABLE
from curation_pipeline.stages.failures import failures_in, mark_images, mark_judgements
from curation_pipeline.stages.graph import STAGES
from curation_pipeline.stages.report import REPORT_FILE
from curation_pipeline.stages.review_queue import CONSENSUS_TABLE, DUPLICATES_TABLE, RATERS_TABLE
from curation_pipeline.stages.reward_checkpoint import TRAINING_TABLE, has_model
from curation_pipeline.stages.schemas import CONSENSUS, LEARNING_CURVE, NEAR_DUPLICATES, RATERS, TRAINING
from curation_pipeline.store.cache import VectorCache
from curation_pipeline.store.workdir import MAIN_TABLE, Output, WorkFolder

SIDE_TABLES = {
    RATERS_TABLE: ("review_queue", RATERS),
    DUPLICATES_TABLE: ("review_queue", NEAR_DUPLICATES),
    CONSENSUS_TABLE: ("review_queue", CONSENSUS),
    CURVE_TABLE: ("evaluation", LEARNING_CURVE),
    TRAINING_TABLE: ("reward_checkpoint", TRAINING),
}
_SHOW_FAILURES = {"raw_images": mark_images, "judgements": mark_judgements}


class Project:
    def __init__(self, config: ProjectConfig) -> None:
        self.config = config
        self._work = WorkFolder(config.work_path)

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
        if name in _SHOW_FAILURES:
            failures = failures_in(self._work.latest("image_embeddings"), self._work.latest("sample_losses"))
            return _SHOW_FAILURES[name](output.table(), failures)
        return output.table()

    def metadata(self, asset: str) -> dict[str, Any]:
        """Of the asset's latest materialization: `computed`, `reused`, `rejected`, `seconds` and more."""
        output = self._output(asset)
        return output.metadata | {"version": output.version, "path": str(output.folder)}

    def embeddings(self, image_ids: Iterable[str]) -> np.ndarray:
        """float32 [n, d]: the encoder's pooled vectors, not normalised."""
        output = self._output("image_embeddings")
        embeddings = open_embeddings(VectorCache(self.config.cache_path), output)
        if embeddings is None:
            raise StoreError(output.metadata["note"])
        try:
            return embeddings.pooled([image_ids] if isinstance(image_ids, str) else map(str, image_ids))
        except ValueError:
            raise StoreError("An image id is 64 hexadecimal digits. Take them from the 'raw_images' table.") from None

    def checkpoint(self) -> Path:
        """The folder to pass to `load_reward`."""
        output = self._output("reward_checkpoint")
        if not has_model(output):
            raise StoreError(f"There is no checkpoint. {output.metadata['note']}")
        return output.folder

    def report(self) -> Path:
        """The HTML file."""
        return self._output("report").folder / REPORT_FILE

    def _output(self, asset: str) -> Output:
        if asset not in STAGES:
            raise StoreError(f"There is no asset or table '{asset}'. {suggest(asset, [*STAGES, *SIDE_TABLES])}")
        return self._work.require(asset)
