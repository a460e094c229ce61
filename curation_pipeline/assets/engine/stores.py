"""Turns an asset's value into files in the work folder, and loads those as the type that a later asset asks for.

An *asset* is one step of the pipeline. There is a store for each type of value that assets return. Dagster's IO
managers wrap these stores, and `run_stages` uses them directly.
"""

from collections.abc import Callable, Mapping
from operator import attrgetter
from pathlib import Path
from typing import Any

import pyarrow as pa

from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.hashing.digests import file_digest
from curation_pipeline.core.markdown import markdown_table
from curation_pipeline.core.store.atomic import write_atomically
from curation_pipeline.core.store.cache import VectorCache
from curation_pipeline.core.store.layout import ENCODER_FILE, MODEL_CARD_FILE, REPORT_FILE
from curation_pipeline.core.store.records import encode_record
from curation_pipeline.core.store.schemas import TRAINING_TABLE
from curation_pipeline.core.store.undecodable import read_undecodable, write_undecodable
from curation_pipeline.core.store.values import AssetValue, Html, Tables
from curation_pipeline.core.store.workdir import MAIN_TABLE, WORK_FORMAT, Output, WorkFolder
from curation_pipeline.encoders.asset_outputs import EmbeddingsResult, StoredEmbeddings
from curation_pipeline.encoders.embeddings import Embeddings
from curation_pipeline.errors import ConfigError, StoreError
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.images.raw_images_output import RawImages
from curation_pipeline.reward.checkpoints.stored import TrainedCheckpoint

# By file name: a table (which gets the suffix .parquet), a file's bytes, or the path of a file to link to.
FileContents = dict[str, pa.Table | bytes | Path]
# By the full name of the class that each returns. Names, so that offering a class imports no torch.
Loaders = Mapping[str, Callable[[Output], Any]]


class Store:
    """Saves and loads the outputs of one project's assets. A subclass handles one type of value.

    An `Output` is a handle on one result of an asset: its folder of files and its metadata.
    """

    def __init__(self, config: ProjectConfig) -> None:
        self.work = WorkFolder(config.work_path)
        self.cache = VectorCache(config.cache_path)

    def files(self, value: Any) -> FileContents:
        """Returns the files that hold what an asset returned."""
        raise NotImplementedError

    def loaders(self, asset: str) -> Loaders:
        """Returns a function for each type that the asset's output can be loaded as, by the type's full name."""
        raise NotImplementedError

    def serialise(self, asset: str, value: AssetValue) -> Output:
        """Returns the value as an output that has no cache key yet, and whose files are still in memory.

        If the value lists images that failed to decode, the project's record of those is updated at once.
        """
        files = self.files(value) | value.beside
        main_table = files.get(MAIN_TABLE)
        counts = {"computed": 0, "reused": 0, "rejected": 0}
        if isinstance(main_table, pa.Table):
            counts |= {"computed": len(main_table), "rows": len(main_table)}
        if value.undecodable is not None:
            write_undecodable(self.work, value.undecodable)
        preview = markdown_table(main_table if value.preview is None else value.preview)
        return self.work.draft(asset, "", files, counts | value.metadata | {"preview": preview})

    def find(self, asset: str, key: str) -> Output | None:
        """Returns the asset's output that is stored under this cache key, if there is one."""
        return self.work.find(asset, key)

    def latest(self, asset: str) -> Output | None:
        """Returns the asset's current output, or None if it has none."""
        return self.work.latest(asset)

    def save(self, output: Output) -> Output:
        """Writes the output's files so that `find` returns it, without making it the asset's current output."""
        return self.work.store(output)

    def publish(self, output: Output) -> Output:
        """Writes the output's files, and makes it the asset's current output."""
        return self.work.publish(output)

    def load(self, asset: str, annotation: Any = Output, *, optional: bool = False) -> Any:
        """Returns the asset's current output as the type `annotation`.

        `Any`, `object` and `Output` give the handle, and `Path` gives its place on disk. For an asset that has no
        output, it returns None if `optional` is set, and otherwise raises StoreError. A type that `loaders` does not
        offer is a ConfigError.
        """
        output = self.latest(asset) if optional else self.work.require(asset)
        if output is None or annotation in (Any, object, Output):
            return output
        loaders: Loaders = {_full_name(Path): attrgetter("folder"), **self.loaders(asset)}
        wanted_type = _full_name(annotation)
        if wanted_type not in loaders:
            offered_types = ", ".join(loaders).replace("pyarrow.lib", "pyarrow")
            raise ConfigError(
                f"'{asset}' cannot be loaded as {wanted_type}. Annotate the input with one of {offered_types}, "
                "or leave it without an annotation."
            )
        return loaders[wanted_type](output)


class TableStore(Store):
    """Stores tables, as Parquet files."""

    def files(self, value: Tables) -> FileContents:
        """Returns the main table."""
        return {MAIN_TABLE: value.table}

    def loaders(self, asset: str) -> Loaders:
        """Offers a `pyarrow.Table`, and for `raw_images` and `judgements` also a reader of that table.

        In those two tables, the rows of images that have since failed to decode are marked as they are loaded.
        """
        reader_class: Any = {"raw_images": RawImages, "judgements": Judgements}.get(asset)
        if reader_class is None:
            return {_full_name(pa.Table): Output.table}

        def open_reader(output: Output) -> RawImages | Judgements:
            return reader_class(output, read_undecodable(self.work))

        return {
            _full_name(pa.Table): lambda output: open_reader(output).table(),
            _full_name(reader_class): open_reader,
        }


class EmbeddingStore(Store):
    """Stores which images or prompts are embedded, and by which encoder. The vectors themselves are in the cache."""

    def files(self, value: EmbeddingsResult) -> FileContents:
        """Returns the table of what is embedded and, if anything is, a record that describes the encoder."""
        if value.embeddings is None:
            return {MAIN_TABLE: value.table}
        record: dict[str, Any] = {
            "encoder": value.embeddings.info.model_dump(mode="json"),
            "flip": value.flip,
            "variant": value.embeddings.variant,
        }
        if value.embeddings.codes:
            record["codes"] = value.embeddings.codes
        return {MAIN_TABLE: value.table, ENCODER_FILE: encode_record(record, WORK_FORMAT)}

    def loaders(self, asset: str) -> Loaders:
        """Offers the vectors, the table of what is embedded, or a handle that opens the vectors when asked."""
        return {
            _full_name(Embeddings): self._open_embeddings,
            _full_name(pa.Table): Output.table,
            _full_name(StoredEmbeddings): lambda output: StoredEmbeddings(output, self.cache),
        }

    def _open_embeddings(self, output: Output) -> Embeddings:
        embeddings = StoredEmbeddings(output, self.cache).open()
        if embeddings is None:
            raise StoreError(f"'{output.asset}' holds no vectors. {output.metadata['note']}")
        return embeddings


class CheckpointStore(Store):
    """Stores a checkpoint, or trained reward model: a folder of weights, with its manifest and its model card."""

    def files(self, value: TrainedCheckpoint) -> FileContents:
        """Returns the checkpoint's files and its training curves, or no file if nothing was trained."""
        if value.checkpoint is None:
            return {}
        return {**value.checkpoint.files(), MODEL_CARD_FILE: value.model_card.encode(), TRAINING_TABLE: value.curves}

    def loaders(self, asset: str) -> Loaders:
        """Offers a model that scores images, its small scoring heads without the encoder, or the folder's path."""
        return {
            "curation_pipeline.reward.model.RewardModel": self._load_reward,
            "curation_pipeline.reward.checkpoints.checkpoint.Checkpoint": self._load_checkpoint,
            _full_name(Path): self._require_folder,
        }

    def _require_folder(self, output: Output) -> Path:
        if output.is_empty:
            raise StoreError(f"There is no checkpoint. {output.metadata['note']}")
        return output.folder

    def _load_checkpoint(self, output: Output) -> Any:
        from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint

        return Checkpoint.load(self._require_folder(output))

    def _load_reward(self, output: Output) -> Any:
        from curation_pipeline.reward.model import load_reward

        return load_reward(self._require_folder(output))


class PageStore(Store):
    """Stores the report, as one self-contained HTML file."""

    def files(self, value: Html) -> FileContents:
        """Returns the page."""
        return {REPORT_FILE: value.text.encode()}

    def publish(self, output: Output) -> Output:
        """Makes the page the current one, and copies it to the top of the work folder, where it can be bookmarked."""
        published = super().publish(output)
        if not self._is_copied(published):
            write_atomically(self.work.path / REPORT_FILE, (published.folder / REPORT_FILE).read_bytes())
        return published

    def loaders(self, asset: str) -> Loaders:
        """Offers the page's path or its text."""
        return {
            _full_name(Path): self._page_path,
            _full_name(str): lambda output: (output.folder / REPORT_FILE).read_text(encoding="utf-8"),
        }

    def _page_path(self, output: Output) -> Path:
        """Returns the copy at the top of the work folder if that is this page, and otherwise the output's own file."""
        folder = self.work.path if self._is_copied(output) else output.folder
        return folder / REPORT_FILE

    def _is_copied(self, output: Output) -> bool:
        """Whether the page at the top of the work folder is this one."""
        copy = self.work.path / REPORT_FILE
        return copy.is_file() and file_digest(copy) == output.checksums[REPORT_FILE]


# By the name of the IO manager.
STORES: dict[str, type[Store]] = {
    Tables.stored_in: TableStore,
    EmbeddingsResult.stored_in: EmbeddingStore,
    TrainedCheckpoint.stored_in: CheckpointStore,
    Html.stored_in: PageStore,
}


def _full_name(annotation: Any) -> str:
    """Returns a class's name with its module, or any other annotation as text."""
    if isinstance(annotation, type):
        return f"{annotation.__module__}.{annotation.__qualname__}"
    return str(annotation)
