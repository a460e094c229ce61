"""Tables that only save work: each is computed again if it is out of date, missing or damaged."""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa

from curation_pipeline.core.hashing.digests import bytes_digest, file_digest, json_digest
from curation_pipeline.core.store.atomic import TEMPORARY_NAME, write_atomically
from curation_pipeline.core.store.records import encode_record, read_record
from curation_pipeline.core.store.tables import encode_table, read_table_or_none
from curation_pipeline.feedback.arrays import ROWS_AT_ONCE

MEMO_FORMAT = 1
_OWN_NAME = re.compile(r"[0-9a-f]{32}\.(json|parquet)")


class Memo:
    """An entry is `<name>.parquet`, which counts once `<name>.json` holds its checksum.

    Each *subject* has one entry, so a new *version* of it replaces the old. Both are JSON values, and `code` is part
    of every version.
    """

    def __init__(self, folder: Path, code: str) -> None:
        self._folder, self._code = folder, code
        self._used: set[str] = set()

    def get(self, subject: Any, version: Any) -> tuple[pa.Table, dict[str, Any]] | None:
        """Returns the table and the notes that were put for this version."""
        table_file, record_file = self._files(subject)
        record = read_record(record_file, MEMO_FORMAT) or {}
        if record.get("version") != json_digest(self._code, version) or not table_file.is_file():
            return None
        if record.get("checksum") != json_digest(file_digest(table_file), record.get("notes")):
            return None
        table = read_table_or_none(table_file)
        return None if table is None else (table.replace_schema_metadata(), record["notes"])

    def put(self, subject: Any, version: Any, table: pa.Table, notes: dict[str, Any]) -> None:
        (table_file, record_file), data = self._files(subject), encode_table(table)
        checksum = json_digest(bytes_digest(data), notes)
        record = {"version": json_digest(self._code, version), "checksum": checksum, "notes": notes}
        write_atomically(table_file, data)
        write_atomically(record_file, encode_record(record, MEMO_FORMAT))

    def get_or_compute(self, subject: Any, version: Any, compute: Callable[[], pa.Table]) -> pa.Table:
        if found := self.get(subject, version):
            return found[0]
        self.put(subject, version, table := compute(), {})
        return table

    def forget_unused(self) -> None:
        """Removes every entry that was not asked for, such as those of files that are gone."""
        for path in self._folder.glob("*"):
            if TEMPORARY_NAME.fullmatch(path.name) or (_OWN_NAME.fullmatch(path.name) and path.stem not in self._used):
                path.unlink(missing_ok=True)

    def _files(self, subject: Any) -> tuple[Path, Path]:
        self._used.add(name := json_digest(MEMO_FORMAT, subject)[:32])
        return self._folder / f"{name}.parquet", self._folder / f"{name}.json"


def table_digest(table: pa.Table) -> str:
    """Hashes a table's content for use in a version. Equal tables may differ in it, but different ones never agree."""
    hashed = hashlib.sha256()
    for start in range(0, len(table), ROWS_AT_ONCE):
        for batch in table.slice(start, ROWS_AT_ONCE).combine_chunks().to_batches():
            hashed.update(batch.serialize())
    return hashed.hexdigest()
