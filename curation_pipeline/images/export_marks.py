"""The marks by which an export is known, so that one which lies among a project's images is not taken for input.

An *export* is a file or folder that this package writes for the user, such as the curated images. A *mark* is a hidden
file. An exported folder holds one. An exported file has one beside it, whose name holds the file's size and name: a
listing then shows every export, and no file has to be opened.
"""

import glob
import posixpath
from collections.abc import Mapping
from pathlib import Path

from curation_pipeline.core.store.atomic import TEMPORARY_NAME

MARK = ".curation-export"  # the name of a folder's mark, and the ending of a file's
_MARK_TEXT = (
    "This marks an export of curation-pipeline, which is then not read back as input. Delete it to have it read.\n"
)


def mark_export(written: Path, destination: Path) -> None:
    """Marks the file or folder `written` as an export. It is about to be moved to `destination`."""
    if written.is_dir():
        (written / MARK).write_text(_MARK_TEXT, encoding="utf-8")
        return
    # An earlier export of this name, since removed, may have left its mark.
    for old_mark in destination.parent.glob(f".*.{glob.escape(destination.name)}{MARK}"):
        _, _size, marked_name = old_mark.name.split(".", 2)
        if marked_name == destination.name + MARK:
            old_mark.unlink()
    mark = destination.with_name(_mark_of_file(destination.name, written.stat().st_size))
    mark.write_text(_MARK_TEXT, encoding="utf-8")


def is_mark_or_unfinished(name: str) -> bool:
    """Whether a listed file is an export's mark, or an export that is still being written under a temporary name."""
    if name.endswith(MARK):
        return True
    return name.endswith(".tmp") and bool(TEMPORARY_NAME.fullmatch(posixpath.basename(name)))


def exports_among(sizes: Mapping[str, int]) -> set[str]:
    """Returns the names of the exported files and folders. A folder's name ends with a slash.

    Args:
        sizes: The size of each file below one folder, marks included, by its relative name. That folder's own mark
            does not count: whoever names an export as a source wants it read.
    """
    marks = {name for name in sizes if name.endswith(MARK)}
    if not marks:
        return set()
    folders = {mark.removesuffix(MARK) for mark in marks if mark.endswith(f"/{MARK}")}
    files = {name for name, size in sizes.items() if _mark_of_file(name, size) in marks}
    return folders | files


def _mark_of_file(name: str, size: int) -> str:
    """Returns the name of a file's mark: "a/.120.b.tar.curation-export" for "a/b.tar" of 120 bytes."""
    folder, base_name = posixpath.split(name)
    return posixpath.join(folder, f".{size}.{base_name}{MARK}")
