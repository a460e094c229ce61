"""The work folder: each asset's outputs, which never change and are named by their content.

An *asset* is one step of the pipeline, such as `image_scores`. An output's *version* is a hash of its files. Its *key*
is a hash of all that it was made from, so an asset whose key is known need not run.

<asset>/<version>/...      the files of one output
<asset>/keys/<key>.json    which output those inputs gave
<asset>/latest.json        the current output, replaced atomically
"""

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from curation_pipeline.core.hashing.digests import bytes_digest, file_digest, json_digest
from curation_pipeline.core.store.atomic import atomic_path, write_atomically
from curation_pipeline.core.store.files import file_stamp, rename_as_damaged
from curation_pipeline.core.store.locks import hold_lock, is_lock_held
from curation_pipeline.core.store.records import read_record, write_record
from curation_pipeline.core.store.tables import encode_table, read_table
from curation_pipeline.errors import StoreError

WORK_FORMAT = 1
MAIN_TABLE = "table"
LOCK_FILE = ".curation.lock"
LATEST_FILE = "latest.json"


@dataclass(frozen=True)
class Output:
    """One result of an asset: a folder of files, and what is known about them.

    Attributes:
        asset: The asset's name.
        key: A hash of all that it was made from.
        folder: Where its files are, or will be.
        checksums: The SHA-256 of each file, by its name within the folder.
        metadata: Counts and notes, as Dagster shows them.
        pending: Each file's bytes, or a path to link to, by name. Empty once the output is stored.
        made_from: A hash of each input, setting and watched set of files, by a label such as "the image files", to tell
            later what has changed.
        overrides: The settings that were changed for the one run that made it.
    """

    asset: str
    key: str
    folder: Path
    checksums: dict[str, str]
    metadata: dict[str, Any]
    pending: Mapping[str, bytes | Path] = field(default_factory=dict, repr=False)
    made_from: Mapping[str, str] = field(default_factory=dict)
    overrides: Mapping[str, Any] = field(default_factory=dict)

    @property
    def version(self) -> str:
        """A hash of its files, which is also its folder's name."""
        return self.folder.name

    @property
    def is_empty(self) -> bool:
        """Whether it has no files, as a checkpoint has none when there was nothing to train on."""
        return not self.checksums

    def summary_line(self) -> str:
        """Returns a line for a log, such as "image_embeddings: 60 computed, 0 reused, 0 rejected.", with any note."""
        counts = ", ".join(f"{self.metadata[name]:,} {name}" for name in ("computed", "reused", "rejected"))
        return f"{self.asset}: {counts}. {self.metadata.get('note', '')}".strip()

    def file(self, name: str) -> Path | None:
        """Returns the path of one of its files, or None if it has no file of this name."""
        return self.folder / name if name in self.checksums else None

    def table_version(self, name: str = MAIN_TABLE) -> str:
        """Returns a hash of one of its tables alone."""
        return self.checksums[f"{name}.parquet"][:16]

    def has_table(self, name: str) -> bool:
        """Returns whether it has a table of this name."""
        return f"{name}.parquet" in self.checksums

    def table(self, name: str = MAIN_TABLE, columns: Sequence[str] | None = None) -> pa.Table:
        """Reads one of its tables, by default the main one, or only these of its columns."""
        return read_table(self.folder / f"{name}.parquet", columns)

    def table_or_empty(self, name: str, schema: pa.Schema) -> pa.Table:
        """Reads one of its tables. If it has none of this name, returns a table with this schema and no rows."""
        return self.table(name) if self.has_table(name) else schema.empty_table()


class WorkFolder:
    """A project's stored outputs. An output is first drafted in memory, then stored, then published as the latest."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def lock(self, waiting: Callable[[], object] | None = None) -> AbstractContextManager[None]:
        """Returns a context that keeps other runs of the project out. `waiting` is called now and then as it waits."""
        return hold_lock(self.path / LOCK_FILE, str(self.path), waiting)

    @property
    def is_read_only(self) -> bool:
        """Whether the folder exists, and this user may not write to it."""
        return self.path.exists() and not os.access(self.path, os.W_OK)

    def is_locked(self) -> bool:
        """Returns whether another process or thread holds the lock, as a run does throughout."""
        return is_lock_held(self.path / LOCK_FILE)

    def draft(
        self, asset: str, key: str, files: Mapping[str, pa.Table | bytes | Path], metadata: dict[str, Any]
    ) -> Output:
        """Returns an output with these files, and with its version, without writing anything.

        Args:
            files: By name. A table becomes `<name>.parquet`. A Path will be hard-linked, so it must be a file of ours
                that never changes.
        """
        pending: dict[str, bytes | Path] = {}
        for name, content in files.items():
            if isinstance(content, bytes | Path):
                pending[name] = content
            else:
                pending[f"{name}.parquet"] = encode_table(content)
        checksums = {
            name: file_digest(content) if isinstance(content, Path) else bytes_digest(content)
            for name, content in pending.items()
        }
        version = json_digest(checksums)[:16]
        return Output(asset, key, self.path / asset / version, checksums, metadata, pending)

    def store(self, output: Output) -> Output:
        """Writes the output so that `find` gives it for its key, without making it the latest. Returns it as stored."""
        if output.pending and not _has_intact_files(output, known_stamps={}):
            _write_folder(output)
        write_record(self._key_file(output.asset, output.key), _as_record(output), WORK_FORMAT)
        return replace(output, pending={})

    def publish(self, output: Output) -> Output:
        """Stores the output and makes it its asset's latest. Readers see the old one or the new one, never a part."""
        stored = self.store(output)
        write_record(self.path / output.asset / LATEST_FILE, _as_record(stored), WORK_FORMAT)
        return stored

    def find(self, asset: str, key: str) -> Output | None:
        """Returns the output that the inputs with this key gave before. None if there is none, or it is damaged."""
        return self._read_output(asset, self._key_file(asset, key))

    def latest(self, asset: str) -> Output | None:
        """Returns the asset's current output. None if there is none, or it is damaged."""
        return self._read_output(asset, self.path / asset / LATEST_FILE)

    def require(self, asset: str) -> Output:
        """Returns the asset's current output, or raises a StoreError that says how to make it."""
        output = self.latest(asset)
        if output is None:
            state = "is damaged" if (self.path / asset / LATEST_FILE).exists() else "has not been materialized"
            raise StoreError(f"'{asset}' {state} in {self.path}. 'curation run' makes it.")
        return output

    def _key_file(self, asset: str, key: str) -> Path:
        return self.path / asset / "keys" / f"{key}.json"

    def _read_output(self, asset: str, record_file: Path) -> Output | None:
        """Returns the output that a record names, if the record and all the output's files are intact."""
        record = read_record(record_file, WORK_FORMAT)
        if record is None:
            return None
        output = Output(
            asset=asset,
            key=record["key"],
            folder=self.path / asset / record["version"],
            checksums=record["checksums"],
            metadata=record["metadata"],
            made_from=record["made_from"],
            overrides=record.get("overrides", {}),
        )
        return output if _has_intact_files(output, record["stamps"]) else None


def _as_record(output: Output) -> dict[str, Any]:
    """Returns what is written of a stored output under its key, and in `latest.json`."""
    return {
        "key": output.key,
        "version": output.version,
        "checksums": output.checksums,
        "stamps": {name: file_stamp((output.folder / name).stat()) for name in output.checksums},
        "metadata": output.metadata,
        "made_from": dict(output.made_from),
        "overrides": dict(output.overrides),
    }


def _has_intact_files(output: Output, known_stamps: Mapping[str, str]) -> bool:
    """Returns whether all of the output's files are there and match their checksums.

    `known_stamps` has, by name, a file's size and times when it was last intact. A file that still has those is not
    read.
    """
    try:
        for name, checksum in output.checksums.items():
            path = output.folder / name
            is_untouched = file_stamp(path.stat()) == known_stamps.get(name)
            if not is_untouched and file_digest(path) != checksum:
                return False
    except FileNotFoundError:
        return False
    return True


def _write_folder(output: Output) -> None:
    """Writes the pending files as the output's folder, whole or not at all. A damaged one is moved out of the way."""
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
    except OSError:  # not every file system has hard links
        shutil.copyfile(source, target)
