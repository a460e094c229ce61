"""From an asset's value to files in the work folder, and from those to what an annotation asks for.

Dagster's IO managers are these stores with a configuration, and `run_stages` uses them directly.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.errors import ConfigError, StoreError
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
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.images.raw_images_output import RawImages
from curation_pipeline.reward.checkpoints.stored import TrainedCheckpoint

Files = dict[str, pa.Table | bytes | Path]
Loaders = Mapping[str, Callable[[Output], Any]]  # by the class's full name, so that offering a class imports no torch


class Store:
    def __init__(self, config: ProjectConfig) -> None:
        self.work, self.cache = WorkFolder(config.work_path), VectorCache(config.cache_path)

    def files(self, value: Any) -> Files:
        raise NotImplementedError

    def loaders(self, asset: str) -> Loaders:
        raise NotImplementedError

    def serialise(self, asset: str, value: AssetValue) -> Output:
        """An output that has no key yet, and whose files are not yet written."""
        files, metadata = self.files(value) | value.beside, {"computed": 0, "reused": 0, "rejected": 0}
        if isinstance(table := files.get(MAIN_TABLE), pa.Table):
            metadata |= {"computed": len(table), "rows": len(table)}
        if value.undecodable is not None:
            write_undecodable(self.work, value.undecodable)
        preview = markdown_table(table if value.preview is None else value.preview)
        return self.work.draft(asset, "", files, metadata | value.metadata | {"preview": preview})

    def find(self, asset: str, key: str) -> Output | None:
        return self.work.find(asset, key)

    def latest(self, asset: str) -> Output | None:
        return self.work.latest(asset)

    def keep(self, output: Output) -> Output:
        return self.work.store(output)

    def publish(self, output: Output) -> Output:
        return self.work.publish(output)

    def load(self, asset: str, annotation: Any = Output, *, optional: bool = False) -> Any:
        """The asset's latest output. `Any`, `object` and `Output` give a handle, and `Path` the place on disk."""
        output = self.latest(asset) if optional else self.work.require(asset)
        if output is None or annotation in (Any, object, Output):
            return output
        loaders = {_name(Path): lambda own: own.folder, **self.loaders(asset)}
        if _name(annotation) not in loaders:
            raise ConfigError(
                f"'{asset}' cannot be loaded as {_name(annotation)}. Annotate the input with one of "
                f"{', '.join(loaders).replace('pyarrow.lib', 'pyarrow')}, or leave it without an annotation."
            )
        return loaders[_name(annotation)](output)


class TableStore(Store):
    """Immutable Parquet files."""

    def files(self, value: Tables) -> Files:
        return {MAIN_TABLE: value.table}

    def loaders(self, asset: str) -> Loaders:
        reader: Any = {"raw_images": RawImages, "judgements": Judgements}.get(asset)
        if reader is None:
            return {_name(pa.Table): Output.table}

        def opened(output: Output) -> RawImages | Judgements:
            return reader(output, read_undecodable(self.work))

        return {_name(pa.Table): lambda output: opened(output).table(), _name(reader): opened}


class EmbeddingStore(Store):
    """The list of what has vectors, and which encoder's part of the HDF5 cache holds them."""

    def files(self, value: EmbeddingsResult) -> Files:
        if value.embeddings is None:
            return {MAIN_TABLE: value.table}
        encoder = value.embeddings.info.model_dump(mode="json")
        record = {"encoder": encoder, "flip": value.flip, "variant": value.embeddings.variant}
        record |= {"codes": value.embeddings.codes} if value.embeddings.codes else {}
        return {MAIN_TABLE: value.table, ENCODER_FILE: encode_record(record, WORK_FORMAT)}

    def loaders(self, asset: str) -> Loaders:
        return {
            _name(Embeddings): self._embeddings,
            _name(pa.Table): Output.table,
            _name(StoredEmbeddings): lambda output: StoredEmbeddings(output, self.cache),
        }

    def _embeddings(self, output: Output) -> Embeddings:
        if (embeddings := StoredEmbeddings(output, self.cache).open()) is None:
            raise StoreError(f"'{output.asset}' holds no vectors. {output.metadata['note']}")
        return embeddings


class CheckpointStore(Store):
    """A folder of safetensors weights, with its manifest and model card."""

    def files(self, value: TrainedCheckpoint) -> Files:
        if value.checkpoint is None:
            return {}
        return {**value.checkpoint.files(), MODEL_CARD_FILE: value.model_card.encode(), TRAINING_TABLE: value.curves}

    def loaders(self, asset: str) -> Loaders:
        return {
            "curation_pipeline.reward.model.RewardModel": self._reward,
            "curation_pipeline.reward.checkpoints.checkpoint.Checkpoint": self._checkpoint,
            _name(Path): self._folder,
        }

    def _folder(self, output: Output) -> Path:
        if output.is_empty:
            raise StoreError(f"There is no checkpoint. {output.metadata['note']}")
        return output.folder

    def _checkpoint(self, output: Output) -> Any:
        from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint

        return Checkpoint.load(self._folder(output))

    def _reward(self, output: Output) -> Any:
        from curation_pipeline.reward.model import load_reward

        return load_reward(self._folder(output))


class PageStore(Store):
    """A self-contained HTML file."""

    def files(self, value: Html) -> Files:
        return {REPORT_FILE: value.text.encode()}

    def publish(self, output: Output) -> Output:
        """With a copy at a path that stays the same, for bookmarks."""
        published = super().publish(output)
        if self.path_of(published).parent != self.work.path:
            write_atomically(self.work.path / REPORT_FILE, (published.folder / REPORT_FILE).read_bytes())
        return published

    def path_of(self, output: Output) -> Path:
        fixed = self.work.path / REPORT_FILE
        is_copy = fixed.is_file() and file_digest(fixed) == output.checksums[REPORT_FILE]
        return fixed if is_copy else output.folder / REPORT_FILE

    def loaders(self, asset: str) -> Loaders:
        return {
            _name(Path): self.path_of,
            _name(str): lambda output: (output.folder / REPORT_FILE).read_text(encoding="utf-8"),
        }


STORES: dict[str, type[Store]] = {
    Tables.stored_in: TableStore,
    EmbeddingsResult.stored_in: EmbeddingStore,
    TrainedCheckpoint.stored_in: CheckpointStore,
    Html.stored_in: PageStore,
}


def _name(annotation: Any) -> str:
    return f"{annotation.__module__}.{annotation.__qualname__}" if isinstance(annotation, type) else str(annotation)
