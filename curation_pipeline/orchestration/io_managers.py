"""IO managers. They publish an asset's output to the work folder, and hand the latest one to later assets.

What they load is a handle, so a step that finds its result stored reads no table.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dagster as dg
import pyarrow.parquet as pq

from curation_pipeline.config.project import ProjectConfig
from curation_pipeline.errors import CurationError, full_disk_explained
from curation_pipeline.stages.embeddings import stored_encoder
from curation_pipeline.stages.pictures import pictures_of
from curation_pipeline.stages.report import REPORT_FILE
from curation_pipeline.stages.reward_checkpoint import has_model
from curation_pipeline.stages.schemas import COLUMN_MEANINGS
from curation_pipeline.store.layout import MODEL_CARD
from curation_pipeline.store.workdir import MAIN_TABLE, Output, WorkFolder


@contextmanager
def plain_failures() -> Iterator[None]:
    """A mistake in the user's input ends the run with its one message, and is not retried."""
    try:
        with full_disk_explained():
            yield
    except CurationError as error:
        raise dg.Failure(str(error), allow_retries=False) from None


class WorkFolderIOManager(dg.IOManager):
    def __init__(self, config: ProjectConfig) -> None:
        self._config, self._work = config, WorkFolder(config.work_path)

    def handle_output(self, context: dg.OutputContext, obj: Output) -> None:
        with plain_failures():
            published = self._work.publish(obj)
            pictures = {name: dg.MetadataValue.md(text) for name, text in pictures_of(self._config, published).items()}
        context.add_output_metadata(
            {**pictures, "path": dg.MetadataValue.path(published.folder), **self.describe(published)}
        )

    def load_input(self, context: dg.InputContext) -> Output:
        with plain_failures():
            return self._work.require(context.asset_key.path[-1])

    def describe(self, output: Output) -> dict[str, Any]:
        return {}


class ParquetIOManager(WorkFolderIOManager):
    """Tables, as immutable Parquet files."""

    def describe(self, output: Output) -> dict[str, Any]:
        table = pq.read_metadata(output.folder / f"{MAIN_TABLE}.parquet")
        columns = [
            dg.TableColumn(f.name, str(f.type), COLUMN_MEANINGS.get(f.name)) for f in table.schema.to_arrow_schema()
        ]
        return {"dagster/row_count": table.num_rows, "dagster/column_schema": dg.TableSchema(columns)}


class EmbeddingIOManager(WorkFolderIOManager):
    """Vectors in the HDF5 cache. Shards are written as they fill; this publishes which vectors the project uses."""

    def describe(self, output: Output) -> dict[str, Any]:
        encoder = stored_encoder(output)
        return {"cache": dg.MetadataValue.path(str(self._config.cache_path))} | (
            {"weights": encoder.weights} if encoder else {}
        )


class CheckpointIOManager(WorkFolderIOManager):
    """A folder of safetensors weights, with its manifest and model card."""

    def describe(self, output: Output) -> dict[str, Any]:
        if not has_model(output):
            return {}
        return {"model_card": dg.MetadataValue.md((output.folder / MODEL_CARD).read_text(encoding="utf-8"))}


class PageIOManager(WorkFolderIOManager):
    """A self-contained HTML file."""

    def describe(self, output: Output) -> dict[str, Any]:
        return {"path": dg.MetadataValue.path(output.folder / REPORT_FILE)}
