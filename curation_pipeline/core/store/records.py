"""Records: JSON files that hold one object, whose key `format_version` says which layout the rest has."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from curation_pipeline.core.store.atomic import write_atomically
from curation_pipeline.core.store.files import rename_as_damaged
from curation_pipeline.errors import NewerFormatError, StoreError


def encode_record(record: dict[str, Any], version: int) -> bytes:
    """Returns the bytes of a JSON file that holds the record, with `version` as its `format_version`."""
    return json.dumps({"format_version": version, **record}, indent=1).encode()


def write_record(path: Path, record: dict[str, Any], version: int) -> None:
    """Writes the record atomically as JSON, with `version` as its `format_version`.

    A damaged file at the path is kept under another name. One from a newer release is an error, and stays.
    """
    is_damaged = read_record(path, version) is None and path.exists()
    if is_damaged:
        rename_as_damaged(path)
    write_atomically(path, encode_record(record, version))


def read_record(path: Path, version: int) -> dict[str, Any] | None:
    """Returns a JSON record without its `format_version`, or None if the file is missing or damaged.

    This suits records that a run can make again. Read any other with `read_irreplaceable_record`.

    Raises:
        NewerFormatError: The file's format is later than `version`, the newest that the caller understands.
    """
    try:
        record = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    if not isinstance(record, dict) or not isinstance(record.get("format_version"), int):
        return None
    refuse_newer_format(path, record.pop("format_version"), version)
    return record


def read_irreplaceable_record(path: Path, version: int, fields: Collection[str], remedy: str) -> dict[str, Any] | None:
    """Returns a JSON record that no run can make again, or None if there is no such file.

    Raises:
        StoreError: The file is damaged or lacks one of the `fields`. The message ends with the `remedy`.
        NewerFormatError: The file's format is later than `version`.
    """
    if not path.exists():
        return None
    record = read_record(path, version)
    if record is None or any(field not in record for field in fields):
        raise StoreError(f"{path} is damaged. {remedy}")
    return record


def refuse_newer_format(path: Path, stored: int, supported: int) -> None:
    """Raises NewerFormatError if the format version `stored` in the file is later than the `supported` one."""
    if stored > supported:
        raise NewerFormatError(
            f"{path} has format version {stored}, but this release reads up to {supported}. Upgrade curation-pipeline."
        )
