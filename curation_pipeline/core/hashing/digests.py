"""SHA-256 digests, in hexadecimal, of JSON values, bytes and files."""

import hashlib
import json
from pathlib import Path
from typing import Any


def json_digest(*parts: Any) -> str:
    """Returns the SHA-256 of values that JSON can hold. The order of a dict's keys plays no part.

    Ids and cache keys depend on this encoding, so it must never change.
    """
    text = json.dumps(parts, sort_keys=True, separators=(",", ":"))
    return bytes_digest(text.encode())


def bytes_digest(data: bytes | memoryview) -> str:
    """Returns the SHA-256 of these bytes."""
    return hashlib.sha256(data).hexdigest()


def file_digest(path: Path) -> str:
    """Returns the SHA-256 of a file's content, which is read a block at a time."""
    with path.open("rb") as file:
        return stream_digest(file)


def stream_digest(file: Any) -> str:
    """Returns the SHA-256 of a file object that has just been opened in binary mode."""
    return hashlib.file_digest(file, "sha256").hexdigest()
