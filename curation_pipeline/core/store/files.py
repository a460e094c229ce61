"""Hashes, atomic writes and versioned JSON records."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Collection
from pathlib import Path
from typing import Any

from curation_pipeline.core.errors import NewerFormat, StoreError

TEMPORARY_NAME = re.compile(r"\..+\.[0-9a-f]{8}\.tmp")
_VERSION_FIELDS = ("ETag", "etag", "md5Hash", "blob_id", "mtime", "LastModified", "Last-Modified", "updated", "created")


def digest(*parts: Any) -> str:
    """SHA-256 of JSON values. Ids and cache keys depend on this encoding, so it must never change."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        hashed = hashlib.sha256()
        while block := file.read(1 << 20):
            hashed.update(block)
    return hashed.hexdigest()


def file_stamp(status: os.stat_result) -> str:
    """Changes whenever a file does. The change time catches edits that restore the size and modification time."""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def remote_stamp(info: dict[str, Any]) -> str:
    """The same, from what an fsspec file system says of a file."""
    return f"{info.get('size')}:{next((info[name] for name in _VERSION_FIELDS if info.get(name)), '')}"


def temporary_beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")


def is_remote(path: Path) -> bool:
    """Whether this is a `UPath` on an object store or another fsspec file system."""
    return bool(getattr(path, "protocol", ""))


def write_atomically(path: Path, data: bytes | memoryview) -> None:
    if is_remote(path):
        store: Any = path
        if store.protocol in ("file", "local", "sftp", "ssh"):
            store.parent.mkdir(parents=True, exist_ok=True)
        store.fs.pipe_file(store.path, bytes(data))  # an object appears whole or not at all
        return
    temporary = temporary_beside(path)
    try:
        with temporary.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def set_aside(path: Path) -> None:
    """Somebody may have edited it or put it there on purpose, so it is kept under another name."""
    path.rename(path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.damaged"))


def encode_record(record: dict[str, Any], version: int) -> bytes:
    return json.dumps({"format_version": version, **record}, indent=1).encode()


def write_record(path: Path, record: dict[str, Any], version: int) -> None:
    if read_record(path, version) is None and path.exists():
        set_aside(path)
    write_atomically(path, encode_record(record, version))


def read_record(path: Path, version: int) -> dict[str, Any] | None:
    """Returns the record, or None if it is missing or damaged. One from a newer release is an error.

    It is for records that a run can make again. Read any other with `read_sound_record`.
    """
    try:
        record = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    if not isinstance(record, dict) or not isinstance(record.get("format_version"), int):
        return None
    refuse_newer(path, record.pop("format_version"), version)
    return record


def read_sound_record(path: Path, version: int, fields: Collection[str], remedy: str) -> dict[str, Any] | None:
    """Returns the record, or None if there is no such file.

    One that is damaged or lacks one of the `fields` is an error, whose message ends with the `remedy`.
    """
    if not path.exists():
        return None
    record = read_record(path, version)
    if record is None or not record.keys() >= set(fields):
        raise StoreError(f"{path} is damaged. {remedy}")
    return record


def refuse_newer(path: Path, found: int, supported: int) -> None:
    if found > supported:
        raise NewerFormat(
            f"{path} has format version {found}, but this release reads up to {supported}. Upgrade curation-pipeline."
        )
