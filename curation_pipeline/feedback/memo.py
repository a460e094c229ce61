"""A cache of tables in a folder: each is computed again if it is out of date, missing or damaged."""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from curation_pipeline.core.hashing.digests import bytes_digest, file_digest, json_digest
from curation_pipeline.core.store.atomic import TEMPORARY_NAME, write_atomically
from curation_pipeline.core.store.records import encode_record, read_record
from curation_pipeline.core.store.tables import encode_table, read_table_or_none
from curation_pipeline.feedback.arrays import ROWS_AT_ONCE

MEMO_FORMAT = 1
_ENTRY_FILE_NAME = re.compile(r"[0-9a-f]{32}\.(json|parquet)")


class MemoEntry(NamedTuple):
    """A remembered table, and the JSON values that were stored beside it."""

    table: pa.Table
    notes: dict[str, Any]


class Memo:
    """Remembers one table for each *subject*, such as a feedback file, under a *version*, such as its size and time.

    Subjects and versions are any JSON values, and a new version replaces the old. An entry is `<name>.parquet`, which
    counts once `<name>.json` holds its checksum.

    Args:
        folder: Where the entries lie.
        code: The version of the code that computes the tables. It is part of every entry's version.
    """

    def __init__(self, folder: Path, code: str) -> None:
        self._folder = folder
        self._code = code
        self._used_names: set[str] = set()

    def get(self, subject: Any, version: Any) -> MemoEntry | None:
        """Returns what was put for this subject and version, or None if that is missing or damaged."""
        table_file, record_file = self._claim_files(subject)
        record = read_record(record_file, MEMO_FORMAT) or {}
        if record.get("version") != json_digest(self._code, version) or not table_file.is_file():
            return None
        if record.get("checksum") != json_digest(file_digest(table_file), record.get("notes")):
            return None
        table = read_table_or_none(table_file)
        return None if table is None else MemoEntry(table.replace_schema_metadata(), record["notes"])

    def put(self, subject: Any, version: Any, table: pa.Table, notes: dict[str, Any]) -> None:
        """Stores a table, and any JSON values as `notes`, in place of the subject's earlier entry."""
        table_file, record_file = self._claim_files(subject)
        data = encode_table(table)
        checksum = json_digest(bytes_digest(data), notes)
        record = {"version": json_digest(self._code, version), "checksum": checksum, "notes": notes}
        write_atomically(table_file, data)
        write_atomically(record_file, encode_record(record, MEMO_FORMAT))

    def get_or_compute(self, subject: Any, version: Any, compute: Callable[[], pa.Table]) -> pa.Table:
        """Returns the remembered table, or else computes and remembers it."""
        if entry := self.get(subject, version):
            return entry.table
        table = compute()
        self.put(subject, version, table, {})
        return table

    def forget_unused(self) -> None:
        """Removes every entry that this object was not asked for, such as those of files that are gone."""
        for path in self._folder.glob("*"):
            is_unused_entry = _ENTRY_FILE_NAME.fullmatch(path.name) and path.stem not in self._used_names
            if is_unused_entry or TEMPORARY_NAME.fullmatch(path.name):
                path.unlink(missing_ok=True)

    def _claim_files(self, subject: Any) -> tuple[Path, Path]:
        """Returns the files of a subject's table and record, and notes that they are in use."""
        name = json_digest(MEMO_FORMAT, subject)[:32]
        self._used_names.add(name)
        return self._folder / f"{name}.parquet", self._folder / f"{name}.json"


def table_digest(table: pa.Table) -> str:
    """Hashes a table's content for use in a version. Equal tables may differ in it, but different ones never agree."""
    digest = hashlib.sha256()
    for start in range(0, len(table), ROWS_AT_ONCE):
        for batch in table.slice(start, ROWS_AT_ONCE).combine_chunks().to_batches():
            digest.update(batch.serialize())
    return digest.hexdigest()
