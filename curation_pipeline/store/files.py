"""Hashes, atomic writes and versioned JSON records."""

import hashlib
import json
import os
import uuid
from pathlib import Path
from typing import Any

from curation_pipeline.errors import StoreError


def digest(*parts: Any) -> str:
    """SHA-256 of JSON values. Ids and cache keys depend on this encoding, so it must never change."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_stamp(status: os.stat_result) -> str:
    """Changes whenever a file does. The change time catches edits that restore the size and modification time."""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def temporary_beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")


def write_atomically(path: Path, data: bytes | memoryview) -> None:
    temporary = temporary_beside(path)
    try:
        with temporary.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def encode_record(record: dict[str, Any], version: int) -> bytes:
    return json.dumps({"format_version": version, **record}, indent=1).encode()


def write_record(path: Path, record: dict[str, Any], version: int) -> None:
    write_atomically(path, encode_record(record, version))


def read_record(path: Path, version: int) -> dict[str, Any] | None:
    """The record, or None if it is missing or was not finished. One from a newer release is an error."""
    try:
        record = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    if not isinstance(record, dict) or not isinstance(record.get("format_version"), int):
        return None
    refuse_newer(path, record.pop("format_version"), version)
    return record


def refuse_newer(path: Path, found: int, supported: int) -> None:
    if found > supported:
        raise StoreError(
            f"{path} has format version {found}, but this release reads up to {supported}. Upgrade curation-pipeline."
        )
