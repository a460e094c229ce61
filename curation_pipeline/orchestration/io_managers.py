"""IO managers. They write an asset's value to the work folder, and load it as an input's annotation asks."""

from pathlib import Path
from typing import Any, ClassVar

import dagster as dg
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import Field

from curation_pipeline.assets.engine.stores import CheckpointStore, EmbeddingStore, PageStore, Store, TableStore
from curation_pipeline.core.hashing.code import module_version
from curation_pipeline.core.store.layout import MODEL_CARD_FILE
from curation_pipeline.core.store.records import read_record, write_record
from curation_pipeline.core.store.schemas import COLUMN_MEANINGS
from curation_pipeline.core.store.workdir import MAIN_TABLE, WORK_FORMAT, Output
from curation_pipeline.core.urls import without_secrets
from curation_pipeline.encoders.asset_outputs import StoredEmbeddings
from curation_pipeline.evaluation.report.previews import has_previews, previews_of
from curation_pipeline.feedback.inputs import Inputs
from curation_pipeline.images.raw_images_output import RawImages
from curation_pipeline.orchestration.reporting import plain_failures
from curation_pipeline.orchestration.resources import UNBOUND

OPTIONAL = "curation/optional"  # in an input's metadata: it is None if its asset has not been materialized


class WorkFolderIOManager(dg.ConfigurableIOManager):
    """An input with no annotation gets a handle, whose `table()` and `folder` read nothing until they are used."""

    store_class: ClassVar[type[Store]]
    exported_as: ClassVar[type]  # what another IO manager is given, where one is swapped in

    pictures: bool = Field(True, description="Whether to draw contact sheets and plots for Dagster's UI.")
    project: dg.ResourceDependency[Any] = UNBOUND

    @property
    def store(self) -> Store:
        return self.store_class(self.project)

    def handle_output(self, context: dg.OutputContext, obj: Output) -> None:
        context.add_output_metadata(self.publish(obj))

    def publish(self, output: Output) -> dict[str, Any]:
        """Returns the metadata for the UI."""
        with plain_failures():
            published = self.store.publish(output)
            pictures = self._pictures(published) if self.pictures and has_previews(published) else {}
        shown = {title: dg.MetadataValue.md(text) for title, text in pictures.items()}
        return shown | {"path": dg.MetadataValue.path(published.folder)} | self.describe(published)

    def load_input(self, context: dg.InputContext) -> Any:
        optional = bool((context.definition_metadata or {}).get(OPTIONAL))
        with plain_failures():
            return self.store.load(context.asset_key.path[-1], context.dagster_type.typing_type, optional=optional)

    def describe(self, output: Output) -> dict[str, Any]:
        """More metadata for the UI."""
        return {}

    def _pictures(self, output: Output) -> dict[str, str]:
        """Drawn once for each version of the output."""
        path = self.store.work.path / output.asset / "pictures.json"
        stored, version = read_record(path, WORK_FORMAT), [output.version, module_version(previews_of.__module__)]
        if stored is None or stored["version"] != version:
            images = TableStore(self.project).load("raw_images", RawImages)
            stored = {"version": version, "pictures": previews_of(output, images, Inputs(self.project).sources)}
            write_record(path, stored, WORK_FORMAT)
        return stored["pictures"]


class ParquetIOManager(WorkFolderIOManager):
    """Tables, as immutable Parquet files. Loads `pyarrow.Table`."""

    store_class = TableStore
    exported_as = pa.Table

    def describe(self, output: Output) -> dict[str, Any]:
        table = pq.read_metadata(output.folder / f"{MAIN_TABLE}.parquet")
        columns = [
            dg.TableColumn(f.name, str(f.type), COLUMN_MEANINGS.get(f.name)) for f in table.schema.to_arrow_schema()
        ]
        return {"dagster/row_count": table.num_rows, "dagster/column_schema": dg.TableSchema(columns)}


class EmbeddingIOManager(WorkFolderIOManager):
    """Vectors in the HDF5 cache. Loads `Embeddings`, or the list of what is embedded as `pyarrow.Table`."""

    store_class = EmbeddingStore
    exported_as = pa.Table

    def describe(self, output: Output) -> dict[str, Any]:
        encoder, shown = (
            StoredEmbeddings(output, self.store.cache).encoder,
            dg.MetadataValue.path(without_secrets(str(self.store.cache.path))),
        )
        return {"cache": shown} | ({"weights": encoder.weights} if encoder else {})


class CheckpointIOManager(WorkFolderIOManager):
    """A folder of safetensors weights, a manifest and a model card. Loads `RewardModel`, `Checkpoint` or `Path`."""

    store_class = CheckpointStore
    exported_as = Path

    def describe(self, output: Output) -> dict[str, Any]:
        card = output.file(MODEL_CARD_FILE)
        return {"model_card": dg.MetadataValue.md(card.read_text(encoding="utf-8"))} if card else {}


class PageIOManager(WorkFolderIOManager):
    """A self-contained HTML file. Loads `str` or `Path`."""

    store_class = PageStore
    exported_as = str

    def describe(self, output: Output) -> dict[str, Any]:
        return {"path": dg.MetadataValue.path(self.store.load(output.asset, Path))}


class CopyingIOManager(dg.IOManager):
    """Gives each value to an IO manager of the user's too. Reuse, pins and `Project` still need the work folder."""

    def __init__(self, own: WorkFolderIOManager, theirs: dg.IOManager) -> None:
        self.store, self._own, self._theirs = own.store, own, theirs

    def handle_output(self, context: dg.OutputContext, obj: Output) -> None:
        shown = self._own.publish(obj)
        if not obj.is_empty:
            self._theirs.handle_output(context, self.store.load(obj.asset, self._own.exported_as))
        theirs = context.get_logged_metadata()  # Dagster refuses a key that is given twice
        context.add_output_metadata({key: own for key, own in shown.items() if key not in theirs})

    def load_input(self, context: dg.InputContext) -> Any:
        is_ours = OPTIONAL in (context.definition_metadata or {})
        return (self._own if is_ours else self._theirs).load_input(context)


IO_MANAGERS = {
    "tables": ParquetIOManager,
    "embeddings": EmbeddingIOManager,
    "checkpoints": CheckpointIOManager,
    "pages": PageIOManager,
}
