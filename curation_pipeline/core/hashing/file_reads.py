"""Tracking which files the user's code reads, such as weights, so that a change to one is noticed.

It rests on Python's audit events (PEP 578). Each file is noted with a *stamp*, a text that changes when the file does.
Code that starts a program, uses the network or opens a database may read more than the events show. That is called
reading *unseen*, and such code's results are not reused.
"""

import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from types import FrameType
from typing import Any, Self

from curation_pipeline.core.hashing.code import is_installed
from curation_pipeline.core.hashing.code_inspection import CodeLocation, UserCode
from curation_pipeline.core.hashing.digests import bytes_digest
from curation_pipeline.core.hashing.remembered import remembered_folder

_FILE_EVENTS = ("open", "os.listdir", "os.scandir")
_HOW_EVENTS_READ_UNSEEN = {
    **dict.fromkeys(["subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn"], "starts another program"),
    "socket.connect": "uses the network",
    "sqlite3.connect": "opens a database",
}
_SYSTEM_FOLDERS = ("/dev/", "/proc/", "/sys/")  # they hold no data
_STAMP_LATER = ""


class ReadTracker:
    """Notes the files that some code of the user's reads, on any thread, while this context lasts.

    A read counts if one of that code's functions is on the call stack. Trackers may be nested.

    Attributes:
        unseen: How the code may have read files that are not noted, as in "uses the network". Empty if it cannot have.
        ignores: Set it to a test for the paths whose changes are noticed in another way.
    """

    def __init__(self, code: UserCode) -> None:
        self.unseen = code.unseen
        self.ignores: Callable[[str], bool] = lambda _: False
        self._code_locations = code.locations
        self._stamps_at_first_read: dict[str, str] = {}
        self._written_paths: set[str] = set()

    def __enter__(self) -> Self:
        _install_audit_hook()
        _active_trackers.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _active_trackers.remove(self)

    @property
    def files(self) -> dict[str, str]:
        """The stamp of each file and folder that was read, by its path as the code gave it.

        A file has the stamp from when it was first read. A folder, or a file that the code also wrote, has its
        present one.
        """
        stamps = self._stamps_at_first_read.copy()  # another thread may be adding to it
        for path, stamp in stamps.items():
            if stamp == _STAMP_LATER or path in self._written_paths:
                stamps[path] = _stamp(path)
        return stamps

    def _note_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Notes the file that an audit event of the user's code opens or lists, or else that the code reads unseen."""
        if event in _HOW_EVENTS_READ_UNSEEN:
            self.unseen = self.unseen or _HOW_EVENTS_READ_UNSEEN[event]
            return
        target = arguments[0]
        if isinstance(target, int):
            return  # the descriptor of a file that is open already
        path = os.fsdecode(target or ".")
        if self.ignores(path) or path.startswith((*_SYSTEM_FOLDERS, remembered_folder())) or is_installed(path):
            return
        flags = arguments[2] if event == "open" else os.O_RDONLY  # `open` gives the path, the mode and the flags
        if flags & (os.O_WRONLY | os.O_RDWR):
            self._written_paths.add(path)
        is_read = not flags & os.O_WRONLY
        if is_read and path not in self._stamps_at_first_read:
            # A folder's stamp needs a listing, which here would be reported as an event in its turn.
            self._stamps_at_first_read[path] = _STAMP_LATER if os.path.isdir(path) else _stamp(path)


_active_trackers: list[ReadTracker] = []


def report_reads_to_trackers(files: Mapping[str, str], unseen: str = "") -> None:
    """Tells every active tracker of reads that it cannot see: those of a worker, or those behind a reused result.

    Args:
        files: The stamp of each path that was read.
        unseen: How more files may have been read, if they may.
    """
    for tracker in _active_trackers:
        for path, stamp in files.items():
            tracker._stamps_at_first_read.setdefault(path, stamp)
        tracker.unseen = tracker.unseen or unseen


def current_stamps(files: Iterable[str]) -> dict[str, str]:
    """Returns each path's present stamp. That equals an earlier `ReadTracker.files` if none of them has changed."""
    return {path: _stamp(path) for path in files}


def _stamp(path: str) -> str:
    """Returns a file's inode, size and times, or a hash of the names in a folder, or "missing"."""
    try:
        status = os.stat(path)
        if not stat.S_ISDIR(status.st_mode):
            return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
        names = sorted(name for name in os.listdir(path) if name != "__pycache__")
        return bytes_digest(repr(names).encode())
    except (OSError, ValueError):
        return "missing"


@cache
def _install_audit_hook() -> None:
    """Adds the audit hook, on the first call only. Python cannot remove one, so it serves all trackers."""
    sys.addaudithook(_on_audit_event)


def _on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    """Passes the event to each active tracker whose code is on the call stack."""
    if not _active_trackers:
        return
    if event not in _FILE_EVENTS and event not in _HOW_EVENTS_READ_UNSEEN:
        return
    callers = set(_calling_functions(sys._getframe().f_back))
    for tracker in _active_trackers.copy():  # another thread may change the list
        if not callers.isdisjoint(tracker._code_locations):
            tracker._note_event(event, arguments)


def _calling_functions(frame: FrameType | None) -> Iterator[CodeLocation]:
    """Yields the functions on the call stack from this frame outwards, but not beyond the import of a library.

    What Python reads in order to import, and what a library reads as it is imported, is not the user's data.
    """
    if frame and frame.f_code.co_filename.startswith("<frozen importlib"):
        return
    while frame:
        code = frame.f_code
        is_library_being_imported = code.co_name == "<module>" and is_installed(code.co_filename)
        if is_library_being_imported:
            return
        yield code.co_filename, code.co_firstlineno
        frame = frame.f_back
