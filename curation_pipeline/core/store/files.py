"""Small questions about files, local or remote.

A file's *stamp* is a short text that changes whenever the file does, and that is found without reading the file.
"""

import os
import uuid
from pathlib import Path
from typing import Any

# What fsspec's file systems call a file's version or its time, the most trustworthy first.
_VERSION_FIELDS = ("ETag", "etag", "md5Hash", "blob_id", "mtime", "LastModified", "Last-Modified", "updated", "created")


def file_stamp(status: os.stat_result) -> str:
    """Returns a text that changes whenever a local file does, given the result of its `stat`.

    It includes the inode's change time, which catches edits that restore the size and the modification time.
    """
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def remote_stamp(info: dict[str, Any]) -> str:
    """Returns a text that changes whenever a remote file does, given what fsspec's `info` says of it.

    It is "<size>:<version>". The version is empty if the server gives neither a checksum nor a time.
    """
    version = next((info[field] for field in _VERSION_FIELDS if info.get(field)), "")
    return f"{info.get('size')}:{version}"


def is_remote(path: Path) -> bool:
    """Returns whether this is a `UPath` on an object store or another fsspec file system."""
    return bool(getattr(path, "protocol", ""))


def rename_as_damaged(path: Path) -> None:
    """Moves a damaged file or folder out of the way, to `<name>.<random>.damaged`.

    It is not deleted, since somebody may have edited it or put it there on purpose.
    """
    path.rename(path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.damaged"))
