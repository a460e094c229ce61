"""Small questions about files, local or remote, and renaming them.

A file's *stamp* is a short text that changes whenever the file does, and that is found without reading the file.
"""

import gc
import os
import time
import uuid
from pathlib import Path
from typing import Any

# What fsspec's file systems call a file's version or its time, the most trustworthy first.
_VERSION_FIELDS = ("ETag", "etag", "md5Hash", "blob_id", "mtime", "LastModified", "Last-Modified", "updated", "created")

# Windows' codes for "access is denied" and "the file is being used by another process".
_IN_USE_ON_WINDOWS = (5, 32)
_SECONDS_BEFORE_RETRIES = (0.01, 0.05, 0.2, 0.5, 1, 3)


def file_stamp(status: os.stat_result) -> str:
    """Returns a text that changes whenever a local file does, given the result of its `stat`.

    It includes the inode's change time, which catches edits that restore the size and the modification time. Windows
    gives the time of creation in its place.
    """
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def stamp_with_inode(status: os.stat_result) -> str:
    """Returns a `file_stamp` that also changes if the file is replaced twice within one tick of the disk's clock."""
    return f"{file_stamp(status)}:{status.st_ino}"


def without_change_time(stamp: str) -> str:
    """Returns the part of a `file_stamp` that renaming the file leaves as it is: its size and time of modification."""
    return stamp.rpartition(":")[0]


def remote_stamp(info: dict[str, Any]) -> str:
    """Returns a text that changes whenever a remote file does, given what fsspec's `info` says of it.

    It is "<size>:<version>". The version is empty if the server gives neither a checksum nor a time.
    """
    version = next((info[field] for field in _VERSION_FIELDS if info.get(field)), "")
    return f"{info.get('size')}:{version}"


def is_remote(path: Path) -> bool:
    """Returns whether this is a `UPath` on an object store or another fsspec file system."""
    return bool(getattr(path, "protocol", ""))


def move(source: Path, destination: Path) -> None:
    """Renames a local file or folder, in place of any file or empty folder at the destination, alike on every system.

    Windows refuses while either one, or a file within it, is open or mapped into memory. A reader, a virus scanner or
    the search index seldom holds a file for long, so there it is tried again for a few seconds.
    """
    if source.is_dir() and destination.is_dir():
        destination.rmdir()  # Windows replaces no folder. This raises unless the folder is empty
    for seconds in _SECONDS_BEFORE_RETRIES:
        try:
            source.replace(destination)
            return
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _IN_USE_ON_WINDOWS:
                raise
        gc.collect()  # a model that is no longer used may still map its weights
        time.sleep(seconds)
    source.replace(destination)


def rename_as_damaged(path: Path) -> None:
    """Moves a damaged file or folder out of the way, to `<name>.<random>.damaged`. It may be remote.

    It is not deleted, since somebody may have edited it or put it there on purpose.
    """
    destination = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.damaged")
    if is_remote(path):
        path.rename(destination)
    else:
        move(path, destination)
