"""Changes several files of a local folder as one: after a crash, either none has changed or all can be.

The new files are first written to a staging folder. Renaming that folder to `.change` commits them. They are then moved
into place, which `finish_change` does again after a crash. Whoever calls these functions holds the folder's lock.
"""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from curation_pipeline.core.store.files import move
from curation_pipeline.core.store.records import encode_record, read_irreplaceable_record
from curation_pipeline.errors import StoreError

LOCK_FILE = ".lock"
_STAGING_FOLDER = ".change.tmp"
_COMMITTED_FOLDER = ".change"
_PLAN_FILE = "plan.json"  # the staged files beside it are named 0, 1, 2, ... for their places in its list `write`
_PLAN_FORMAT = 1


def write_together(folder: Path, contents_by_name: Mapping[str, bytes | None]) -> None:
    """Writes the files, deletes those whose content is None, and returns once all that is on disk.

    A name is relative to the folder, with `/` between its parts. A reader who takes no lock sees each file whole. They
    change in the order given, and deletions come last, so what is moved between two files is never absent from both.
    """
    staging = folder / _STAGING_FOLDER
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    written = {name: content for name, content in contents_by_name.items() if content is not None}
    plan = {"write": list(written), "delete": [name for name in contents_by_name if name not in written]}
    try:
        for number, content in enumerate(written.values()):
            _write_to_disk(staging / str(number), content)
        _write_to_disk(staging / _PLAN_FILE, encode_record(plan, _PLAN_FORMAT))
        sync_folder(staging)
        move(staging, folder / _COMMITTED_FOLDER)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    sync_folder(folder)
    finish_change(folder)


def has_unfinished_change(folder: Path) -> bool:
    """Whether a change is being moved into place, or was when its process died."""
    return (folder / _COMMITTED_FOLDER).exists()


def finish_change(folder: Path) -> None:
    """Moves into place what is left of a committed change, if there is one."""
    committed = folder / _COMMITTED_FOLDER
    if not committed.exists():
        return
    remedy = f"It lists the files of a change that was interrupted. Move {committed} away to go on without that change."
    plan = read_irreplaceable_record(committed / _PLAN_FILE, _PLAN_FORMAT, ["write", "delete"], remedy)
    if plan is not None:  # else only the empty folder was left
        destinations = [_path_within(folder, name) for name in plan["write"]]
        for number, destination in enumerate(destinations):
            if (committed / str(number)).exists():
                destination.parent.mkdir(exist_ok=True)
                move(committed / str(number), destination)
        for name in plan["delete"]:
            _delete(_path_within(folder, name), destinations)
        for parent in {folder, *(destination.parent for destination in destinations)}:
            sync_folder(parent)
    shutil.rmtree(committed)


def sync_folder(folder: Path) -> None:
    """Writes a folder's list of names to disk, since a power cut could otherwise undo the renaming of a file."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _path_within(folder: Path, name: str) -> Path:
    """Returns the path of a file in a plan. A plan may have come with somebody else's project, so it is checked."""
    path = folder / name
    if not path.parent.resolve().is_relative_to(folder.resolve()) or ".." in path.parts[len(folder.parts) :]:
        raise StoreError(f"{folder / _COMMITTED_FOLDER} names {name}, which is outside its folder. Move it away.")
    return path


def _delete(path: Path, written: list[Path]) -> None:
    """Deletes a file, unless the disk ignores case and takes it for one that was just written. That one is renamed."""
    if not path.exists():
        return
    same_file = next((other for other in written if other.exists() and other.samefile(path)), None)
    if same_file:
        move(path, same_file)
    else:
        path.unlink()


def _write_to_disk(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
