"""The marks by which an export is known, so that one which lies among a project's images is not taken for input.

An exported folder holds a hidden file. An exported file has one beside it, whose name holds the file's size and name:
a listing then shows every export, and no file has to be opened.
"""

import glob
import posixpath
from collections.abc import Mapping
from pathlib import Path

from curation_pipeline.core.store.atomic import TEMPORARY_NAME

MARK = ".curation-export"
_TEXT = "This marks an export of curation-pipeline, which is then not read back as input. Delete it to have it read.\n"


def mark_export(written: Path, destination: Path) -> None:
    """Marks the file or folder `written`, which is about to be moved to `destination`."""
    if written.is_dir():
        (written / MARK).write_text(_TEXT)
        return
    for mark in destination.parent.glob(f".*.{glob.escape(destination.name)}{MARK}"):
        if mark.name.split(".", 2)[2] == destination.name + MARK:  # that of an earlier export, which was removed
            mark.unlink()
    destination.with_name(_mark_of_file(destination.name, written.stat().st_size)).write_text(_TEXT)


def is_by_product(name: str) -> bool:
    """Whether this is a mark, or an export that is still being written."""
    return name.endswith(MARK) or (name.endswith(".tmp") and bool(TEMPORARY_NAME.fullmatch(posixpath.basename(name))))


def exports_among(sizes: Mapping[str, int]) -> set[str]:
    """Returns the exported files and folders, given the size of each file below one folder, marks included.

    A folder's name ends with a slash. The top folder's mark does not count: whoever names an export wants it read.
    """
    marks = {name for name in sizes if name.endswith(MARK)}
    if not marks:
        return set()
    folders = {name.removesuffix(MARK) for name in marks if name.endswith(f"/{MARK}")}
    return folders | {name for name, size in sizes.items() if _mark_of_file(name, size) in marks}


def _mark_of_file(name: str, size: int) -> str:
    folder, base = posixpath.split(name)
    return posixpath.join(folder, f".{size}.{base}{MARK}")
