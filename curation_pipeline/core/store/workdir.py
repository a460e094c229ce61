"""The work folder: each asset's outputs, immutable and named by their content.

<asset>/<version>/...      the files of one output
<asset>/keys/<key>.json    which output a set of inputs gave
<asset>/latest.json        the current output, replaced atomically
"""

import hashlib
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from curation_pipeline.core.errors import StoreError
from curation_pipeline.core.hashing.digests import file_digest, json_digest
from curation_pipeline.core.store.atomic import atomic_path, write_atomically
from curation_pipeline.core.store.files import file_stamp, rename_as_damaged
from curation_pipeline.core.store.locks import hold_lock, is_lock_held
from curation_pipeline.core.store.records import read_record, write_record
from curation_pipeline.core.store.tables import encode_table, read_table

WORK_FORMAT = 1
MAIN_TABLE = "table"
LOCK_FILE = ".curation.lock"
LATEST_FILE = "latest.json"


@dataclass(frozen=True)
class Output:
    """One materialization of an asset. Until it is published, `pending` holds its files.

    `made_from` holds a version of each input, setting and watched file, to tell later what has changed.
    """

    asset: str
    key: str
    folder: Path
    checksums: dict[str, str]
    metadata: dict[str, Any]
    pending: Mapping[str, bytes | Path] = field(default_factory=dict, repr=False)
    made_from: Mapping[str, str] = field(default_factory=dict)
    overrides: Mapping[str, Any] = field(default_factory=dict)  # the run configuration that it was made with

    @property
    def version(self) -> str:
        return self.folder.name

    @property
    def is_empty(self) -> bool:
        """True of a checkpoint when there was nothing to train on."""
        return not self.checksums

    def file(self, name: str) -> Path | None:
        return self.folder / name if name in self.checksums else None

    def table_version(self, name: str = MAIN_TABLE) -> str:
        return self.checksums[f"{name}.parquet"][:16]

    def has_table(self, name: str) -> bool:
        return f"{name}.parquet" in self.checksums

    def table(self, name: str = MAIN_TABLE, columns: Sequence[str] | None = None) -> pa.Table:
        return read_table(self.folder / f"{name}.parquet", columns)

    def table_or_empty(self, name: str, schema: pa.Schema) -> pa.Table:
        """A table beside the main one, which an empty output or an earlier release's does not have."""
        return self.table(name) if self.has_table(name) else schema.empty_table()


class WorkFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def lock(self, waiting: Callable[[], object] = tuple) -> AbstractContextManager[None]:
        return hold_lock(self.path / LOCK_FILE, str(self.path), waiting)

    def is_locked(self) -> bool:
        return is_lock_held(self.path / LOCK_FILE)

    def draft(
        self, asset: str, key: str, files: Mapping[str, pa.Table | bytes | Path], metadata: dict[str, Any]
    ) -> Output:
        """An unpublished output. A table is stored as `<name>.parquet`; a Path is linked, so it must be our own."""
        pending: dict[str, bytes | Path] = {}
        for name, content in files.items():
            if isinstance(content, bytes | Path):
                pending[name] = content
            else:
                pending[f"{name}.parquet"] = encode_table(content)
        checksums = {
            name: file_digest(content) if isinstance(content, Path) else hashlib.sha256(content).hexdigest()
            for name, content in pending.items()
        }
        return Output(asset, key, self.path / asset / json_digest(checksums)[:16], checksums, metadata, pending)

    def store(self, output: Output) -> Output:
        """Keeps the output for `find`, without making it the latest."""
        if output.pending and not _intact(output, {}):
            _write_folder(output)
        write_record(self.path / output.asset / "keys" / f"{output.key}.json", _record(output), WORK_FORMAT)
        return replace(output, pending={})

    def publish(self, output: Output) -> Output:
        """Makes the output its asset's latest. Readers see the old one or the new one, never a part."""
        stored = self.store(output)
        write_record(self.path / output.asset / LATEST_FILE, _record(stored), WORK_FORMAT)
        return stored

    def find(self, asset: str, key: str) -> Output | None:
        """The output that these inputs gave before, if it is still whole."""
        return self._read(asset, self.path / asset / "keys" / f"{key}.json")

    def latest(self, asset: str) -> Output | None:
        return self._read(asset, self.path / asset / LATEST_FILE)

    def require(self, asset: str) -> Output:
        output = self.latest(asset)
        if output is None:
            state = "is damaged" if (self.path / asset / LATEST_FILE).exists() else "has not been materialized"
            raise StoreError(f"'{asset}' {state} in {self.path}. Materialize it, or select '*'.")
        return output

    def _read(self, asset: str, path: Path) -> Output | None:
        record = read_record(path, WORK_FORMAT)
        if record is None:
            return None
        folder = self.path / asset / record["version"]
        origin = record["made_from"], record.get("overrides", {})
        output = Output(asset, record["key"], folder, record["checksums"], record["metadata"], {}, *origin)
        return output if _intact(output, record["stamps"]) else None


def _record(output: Output) -> dict[str, Any]:
    return {
        "key": output.key,
        "version": output.version,
        "checksums": output.checksums,
        "stamps": {name: file_stamp((output.folder / name).stat()) for name in output.checksums},
        "metadata": output.metadata,
        "made_from": dict(output.made_from),
        "overrides": dict(output.overrides),
    }


def _intact(output: Output, stamps: Mapping[str, str]) -> bool:
    try:
        return all(
            file_stamp((output.folder / name).stat()) == stamps.get(name)
            or file_digest(output.folder / name) == checksum
            for name, checksum in output.checksums.items()
        )
    except FileNotFoundError:
        return False


def _write_folder(output: Output) -> None:
    with atomic_path(output.folder) as temporary:
        for name, content in output.pending.items():
            if isinstance(content, Path):
                _link_or_copy(content, temporary / name)
            else:
                write_atomically(temporary / name, content)
        if output.folder.exists():
            rename_as_damaged(output.folder)


def _link_or_copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
