"""Writing a file or folder so that it appears whole or not at all: first under a temporary name, then renamed."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from curation_pipeline.core.store.files import is_remote, move

TEMPORARY_NAME = re.compile(r"\.[^/]+\.[0-9a-f]{8}\.tmp")
"""Matches the name of a write that is unfinished, such as one that a killed process left behind."""

_PROTOCOLS_WITH_FOLDERS = ("file", "local", "sftp", "ssh")


@contextmanager
def atomic_path(destination: Path) -> Iterator[Path]:
    """Yields a temporary path at which to make a file or a folder, and then renames that to `destination`.

    The temporary path lies beside the destination, whose parent folders are created. A file replaces any file that is
    there; a folder that is there and not empty gives an OSError. If the block raises, or the renaming fails, what was
    written is removed.
    """
    destination.parent.mkdir(parents=True, exist_ok=True)
    temporary = destination.with_name(f".{destination.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        yield temporary
        move(temporary, destination)
    finally:
        if temporary.is_dir():
            shutil.rmtree(temporary, ignore_errors=True)
        else:
            temporary.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes | memoryview) -> None:
    """Writes a file so that readers see its old content or its new one, never a part. The path may be remote."""
    if is_remote(path):
        _upload(path, data)
        return
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _upload(remote_path: Any, data: bytes | memoryview) -> None:
    """Writes a remote file in one request. In an object store it appears whole or not at all, with no renaming."""
    if remote_path.protocol in _PROTOCOLS_WITH_FOLDERS:
        remote_path.parent.mkdir(parents=True, exist_ok=True)
    remote_path.fs.pipe_file(remote_path.path, bytes(data))
