"""The marks by which an export is known, so that one which lies among a project's images is not taken for input.

An exported folder holds a hidden file. An exported file has one beside it, whose name holds the file's name and size:
a listing then shows every export, and no file has to be opened.
"""

import glob
import posixpath
import re
from collections.abc import Mapping
from pathlib import Path

MARK = ".curation-export"
_UNFINISHED = re.compile(r"(^|/)\.[^/]+\.[0-9a-f]{8}\.tmp$")  # as `store.files.temporary_beside` names them
_TEXT = "This marks an export of curation-pipeline, which is then not read back as input. Delete it to have it read.\n"


def mark_export(written: Path, destination: Path) -> None:
    """Marks the file or folder `written`, which is about to be moved to `destination`."""
    if written.is_dir():
        (written / MARK).write_text(_TEXT)
        return
    earlier = re.compile(rf"\.{re.escape(destination.name)}\.\d+{re.escape(MARK)}")
    for mark in destination.parent.glob(f".{glob.escape(destination.name)}.*{MARK}"):
        if earlier.fullmatch(mark.name):
            mark.unlink()
    destination.with_name(_mark_of_file(destination.name, written.stat().st_size)).write_text(_TEXT)


def is_by_product(name: str) -> bool:
    """Whether this is a mark, or an export that is still being written."""
    return name.endswith(MARK) or (name.endswith(".tmp") and bool(_UNFINISHED.search(name)))


def exported_names(sizes: Mapping[str, int]) -> set[str]:
    """Returns the files that belong to exports, given the size of each file below one folder, marks included.

    A mark of that folder itself does not count: whoever names an export means it to be read.
    """
    marks = {name for name in sizes if name.endswith(MARK)}
    if not marks:
        return set()
    folders = tuple(name.removesuffix(MARK) for name in marks if name.endswith(f"/{MARK}"))
    return {name for name, size in sizes.items() if name.startswith(folders) or _mark_of_file(name, size) in marks}


def _mark_of_file(name: str, size: int) -> str:
    folder, base = posixpath.split(name)
    return posixpath.join(folder, f".{base}.{size}{MARK}")
