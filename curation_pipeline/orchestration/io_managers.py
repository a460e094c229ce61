"""IO managers, which write an asset's output to the work folder, and load it as an input's annotation asks.

An *asset* is one step of the pipeline, such as `image_scores`. An `Output` is a handle on one of its results: a folder
of files, with metadata. A *contact sheet* is a grid of thumbnails.
"""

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
from curation_pipeline.encoders.asset_outputs import StoredEmbeddings
from curation_pipeline.evaluation.report.previews import has_previews, previews_of
from curation_pipeline.feedback.inputs import Inputs
from curation_pipeline.images.raw_images_output import RawImages
from curation_pipeline.orchestration.reporting import plain_failures
from curation_pipeline.orchestration.resources import UNBOUND
from curation_pipeline.urls import without_secrets


class WorkFolderIOManager(dg.ConfigurableIOManager):
    """Stores outputs in a project's work folder. Each subclass handles one kind of value.

    An input with no annotation gets a handle, whose `table()` and `folder` read nothing until they are used.
    """

    store_class: ClassVar[type[Store]]  # does the reading and writing, without Dagster
    exported_as: ClassVar[type]  # the type in which an IO manager of the user's is given the value

    pictures: bool = Field(True, description="Whether to draw contact sheets and plots for Dagster's UI.")
    project: dg.ResourceDependency[Any] = UNBOUND

    @property
    def store(self) -> Store:
        """The reader and writer of this kind of value in the project's work folder."""
        return self.store_class(self.project)

    def handle_output(self, context: dg.OutputContext, obj: Output) -> None:
        """Makes the output its asset's latest, and shows it in Dagster's UI."""
        context.add_output_metadata(self.publish(obj))

    def load_input(self, context: dg.InputContext) -> Any:
        """Returns the upstream asset's latest output, as the type that the input is annotated with."""
        asset = context.asset_key.path[-1]
        with plain_failures():
            return self.store.load(asset, context.dagster_type.typing_type)

    def publish(self, output: Output) -> dict[str, Any]:
        """Makes the output its asset's latest. Returns metadata for the UI: any pictures, its path, and `describe`."""
        with plain_failures():
            published = self.store.publish(output)
            pictures = self._draw_pictures(published) if self.pictures and has_previews(published) else {}
        metadata: dict[str, Any] = {title: dg.MetadataValue.md(markdown) for title, markdown in pictures.items()}
        metadata["path"] = dg.MetadataValue.path(published.folder)
        return metadata | self.describe(published)

    def describe(self, output: Output) -> dict[str, Any]:
        """Returns the metadata for the UI that is particular to this kind of value."""
        return {}

    def _draw_pictures(self, output: Output) -> dict[str, str]:
        """Returns the output's contact sheets and plots as Markdown, by title.

        They are kept in a file, and drawn again only if the output or the code that draws them has changed.
        """
        path = self.store.work.path / output.asset / "pictures.json"
        version = [output.version, module_version(previews_of.__module__)]
        record = read_record(path, WORK_FORMAT)
        if record is None or record["version"] != version:
            images = TableStore(self.project).load("raw_images", RawImages)
            record = {"version": version, "pictures": previews_of(output, images, Inputs(self.project).sources)}
            write_record(path, record, WORK_FORMAT)
        return record["pictures"]


class ParquetIOManager(WorkFolderIOManager):
    """Stores tables, as immutable Parquet files. Loads `pyarrow.Table`."""

    store_class = TableStore
    exported_as = pa.Table

    def describe(self, output: Output) -> dict[str, Any]:
        """Returns the table's number of rows and its columns, with what each means."""
        footer = pq.read_metadata(output.folder / f"{MAIN_TABLE}.parquet")
        columns = [
            dg.TableColumn(field.name, str(field.type), COLUMN_MEANINGS.get(field.name))
            for field in footer.schema.to_arrow_schema()
        ]
        return {"dagster/row_count": footer.num_rows, "dagster/column_schema": dg.TableSchema(columns)}


class EmbeddingIOManager(WorkFolderIOManager):
    """Stores which vectors of the HDF5 cache a project has. Loads `Embeddings`, or their list as `pyarrow.Table`."""

    store_class = EmbeddingStore
    exported_as = pa.Table

    def describe(self, output: Output) -> dict[str, Any]:
        """Returns where the cache is and, if anything was embedded, the fingerprint of the encoder's weights."""
        cache = self.store.cache
        metadata: dict[str, Any] = {"cache": dg.MetadataValue.path(without_secrets(str(cache.path)))}
        encoder = StoredEmbeddings(output, cache).encoder
        if encoder:
            metadata["weights"] = encoder.weights
        return metadata


class CheckpointIOManager(WorkFolderIOManager):
    """Stores a folder with the weights, a manifest and a model card. Loads `RewardModel`, `Checkpoint` or `Path`."""

    store_class = CheckpointStore
    exported_as = Path

    def describe(self, output: Output) -> dict[str, Any]:
        """Returns the checkpoint's model card, if anything was trained."""
        card = output.file(MODEL_CARD_FILE)
        if card is None:
            return {}
        return {"model_card": dg.MetadataValue.md(card.read_text(encoding="utf-8"))}


class PageIOManager(WorkFolderIOManager):
    """Stores a self-contained HTML file. Loads `str` or `Path`."""

    store_class = PageStore
    exported_as = str

    def describe(self, output: Output) -> dict[str, Any]:
        """Returns the path of the page itself, in place of its folder's."""
        return {"path": dg.MetadataValue.path(self.store.load(output.asset, Path))}


class CopyingIOManager(dg.IOManager):
    """Stores each value in the work folder, which reuse, pins and `Project` need, and with the user's IO manager."""

    def __init__(self, ours: WorkFolderIOManager, users: dg.IOManager) -> None:
        self.store = ours.store
        self._ours = ours
        self._users = users

    def handle_output(self, context: dg.OutputContext, obj: Output) -> None:
        """Publishes the output in the work folder, and gives the user's IO manager its table, path or page."""
        our_metadata = self._ours.publish(obj)
        if not obj.is_empty:
            self._users.handle_output(context, self.store.load(obj.asset, self._ours.exported_as))
        already_logged = context.get_logged_metadata()  # Dagster refuses a key that is given twice
        context.add_output_metadata({key: value for key, value in our_metadata.items() if key not in already_logged})

    def load_input(self, context: dg.InputContext) -> Any:
        """Loads with the user's IO manager, for the user's assets. The project's own read from `store`."""
        return self._users.load_input(context)


IO_MANAGERS = {
    "tables": ParquetIOManager,
    "embeddings": EmbeddingIOManager,
    "checkpoints": CheckpointIOManager,
    "pages": PageIOManager,
}
