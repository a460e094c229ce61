"""Windows' rules for files, imitated on Linux within this process."""

import errno
import os
import sys
from contextlib import suppress
from pathlib import Path

import pytest

_SHARING_VIOLATION = 32


def imitate_windows_files(monkeypatch):
    """Makes renaming and deleting fail for a file that this process has open or mapped, or a folder that holds one.

    Nor can a folder be replaced. Returns a list that gets each refused path, since the code may swallow the error.
    """
    if sys.platform != "linux":
        pytest.skip("It reads /proc")
    refused = []
    real_replace, real_unlink = os.replace, os.unlink

    def refuse(path):
        refused.append(path)
        error = PermissionError(errno.EACCES, "The file is being used by another process", str(path))
        error.winerror = _SHARING_VIOLATION
        raise error

    def refuse_if_held(path):
        real_path = os.path.realpath(path)
        if any(held == real_path or held.startswith(f"{real_path}/") for held in _held_files()):
            refuse(path)

    def replace(source, destination):
        refuse_if_held(source)
        refuse_if_held(destination)
        if os.path.isdir(destination):
            refuse(destination)
        real_replace(source, destination)

    def rename(source, destination):
        if os.path.exists(destination):
            refuse(destination)
        replace(source, destination)

    def unlink(path, *, dir_fd=None):
        refuse_if_held(path if dir_fd is None else f"/proc/self/fd/{dir_fd}/{path}")
        real_unlink(path, dir_fd=dir_fd)

    for name, function in {"replace": replace, "rename": rename, "unlink": unlink, "remove": unlink}.items():
        monkeypatch.setattr(os, name, function)
    return refused


def _held_files():
    """Returns the paths of the files that this process has open or mapped."""
    mappings = Path("/proc/self/maps").read_text().splitlines()
    paths = {line[line.index("/") :] for line in mappings if "/" in line}
    for descriptor in os.listdir("/proc/self/fd"):
        with suppress(OSError):  # it has been closed since
            paths.add(os.readlink(f"/proc/self/fd/{descriptor}"))
    return paths
