"""Which files the user's code reads, such as weights, so that a change to one is noticed.

Python reports each file that is opened through it. A library written in another language reads files unseen, as does
another program or a server. Code that may do so is recognised, and its results are not reused.
"""

import dis
import hashlib
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any, NamedTuple, Self

from curation_pipeline.core.hashing.code import PACKAGE, helper_files, is_installed, user_module_files
from curation_pipeline.core.hashing.objects import nested_code, reachable_code

# Libraries that open files through Python, but for the parts that `_READS_UNSEEN` names.
_OPENS_THROUGH_PYTHON = frozenset(
    {PACKAGE, "numpy", "scipy", "sklearn", "pandas", "pyarrow", "PIL", "torch", "torchvision", "einops"}
    | {"pydantic", "tqdm", "yaml", *sys.stdlib_module_names}
) - {"concurrent", "ctypes", "dbm", "importlib", "multiprocessing", "shelve"}
_READS_UNSEEN = frozenset(
    {"jit", "from_file", "read_file", "read_image", "decode_image", "read_video", "read_hdf", "read_parquet"}
    | {"parquet", "feather", "read_feather", "memory_map", "OSFile", "input_stream", "open_file", "open_csv"}
    # Python reports no such question about a file.
    | {"exists", "isfile", "is_file", "isdir", "is_dir", "getsize", "getmtime"}
)
_UNSEEN_EVENTS = {
    **dict.fromkeys(["subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn"], "starts another program"),
    "socket.connect": "uses the network",
    "sqlite3.connect": "opens a database",
}
_FILE_EVENTS = ("open", "os.listdir", "os.scandir")
_NOT_DATA = ("/dev/", "/proc/", "/sys/")


class UserCode(NamedTuple):
    places: frozenset[tuple[str, int]]  # the file and the first line of each function
    unseen: str  # how it may read files unseen, as in "uses safetensors". Empty if it cannot


def find_user_code(*values: Any, already_constructed: Any = None) -> UserCode:
    """The user's code that the values can reach. A `Path` stands for a Python file and those that it imports.

    `already_constructed` is one more value, whose `__init__` methods have run already.
    """
    codes, named = reachable_code([value for value in values if not isinstance(value, Path)])
    made_codes, made_named = reachable_code(already_constructed, with_constructors=False)
    files = [value for value in values if isinstance(value, Path) and value.is_file()]
    files += [helper for file in files for helper in helper_files(file)]
    for file in files:
        with suppress(SyntaxError, ValueError):  # running the file will say what is wrong with it
            codes.append(compile(file.read_bytes(), str(file), "exec"))
    codes = [inner for code in (*codes, *made_codes) for inner in nested_code(code)]
    places = frozenset((code.co_filename, code.co_firstlineno) for code in codes)
    # A value may itself be a library's function.
    named += [getattr(value, "func", value) for value in values if not isinstance(value, Path)]
    unseen = min(_unseen_readers(codes, [*named, *made_named]), default="")
    return UserCode(places, unseen and f"uses {unseen}")


def _unseen_readers(codes: Iterable[CodeType], named: Iterable[Any]) -> Iterator[str]:
    """Yields the libraries and functions among those that the code imports or names which read files unseen."""
    for code in codes:
        yield from _READS_UNSEEN.intersection(part for name in code.co_names for part in name.split("."))
        steps = list(dis.get_instructions(code))
        for level, step in zip(steps, steps[2:], strict=False):  # an import's number of dots lies two steps before it
            if step.opname == "IMPORT_NAME" and not level.argval:
                library = step.argval.partition(".")[0]
                if library not in _OPENS_THROUGH_PYTHON and not user_module_files(
                    library, Path(code.co_filename).parent
                ):
                    yield library
    for value in named:
        module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None) or "builtins"
        library = module.partition(".")[0]
        yield from _READS_UNSEEN.intersection(module.split("."))
        file = getattr(sys.modules.get(library), "__file__", None) or ""
        if library not in _OPENS_THROUGH_PYTHON and is_installed(file):
            yield library


class ReadTracker:
    """Notes what some code reads, on any thread, while this context lasts. Watches may be nested."""

    def __init__(self, code: UserCode) -> None:
        self.unseen = code.unseen
        # True of files whose changes are noticed in another way.
        self.ignores: Callable[[str], bool] = lambda _: False
        self._places = code.places
        self._stamps: dict[str, str] = {}  # when each file was first read
        self._written: set[str] = set()

    def __enter__(self) -> Self:
        _listen()
        _watches.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _watches.remove(self)

    @property
    def files(self) -> dict[str, str]:
        """The stamp of each file and folder that was read, by its path as the code gave it.

        A file that the code also wrote counts as it was left.
        """
        stamps = self._stamps.copy()
        return {path: stamp if stamp and path not in self._written else _stamp(path) for path, stamp in stamps.items()}

    def _note(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _UNSEEN_EVENTS:
            self.unseen = self.unseen or _UNSEEN_EVENTS[event]
            return
        if isinstance(arguments[0], int):
            return  # a file that is open already
        path = os.fsdecode(arguments[0] or ".")
        if self.ignores(path) or path.startswith(_NOT_DATA) or is_installed(path):
            return
        flags = arguments[2] if event == "open" else os.O_RDONLY
        if flags & (os.O_WRONLY | os.O_RDWR):
            self._written.add(path)
        if not flags & os.O_WRONLY and path not in self._stamps:
            # Listing a folder here would be reported in its turn, so that waits until the end.
            self._stamps[path] = "" if os.path.isdir(path) else _stamp(path)


_watches: list[ReadTracker] = []


def report_reads_to_trackers(files: Mapping[str, str], unseen: str = "") -> None:
    """Tells all watches of reads that they cannot see: those of a worker, or those behind a reused result."""
    for watch in _watches:
        for path, stamp in files.items():
            watch._stamps.setdefault(path, stamp)
        watch.unseen = watch.unseen or unseen


def current_stamps(files: Iterable[str]) -> dict[str, str]:
    """Equals an earlier `Watch.files` if none of those has changed."""
    return {path: _stamp(path) for path in files}


def _stamp(path: str) -> str:
    try:
        status = os.stat(path)
        if not stat.S_ISDIR(status.st_mode):
            return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
        names = sorted(name for name in os.listdir(path) if name != "__pycache__")
        return hashlib.sha256(repr(names).encode()).hexdigest()
    except (OSError, ValueError):
        return "missing"


@cache
def _listen() -> None:
    """Python cannot remove an audit hook, so there is one for all watches."""
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if not _watches or not (event in _FILE_EVENTS or event in _UNSEEN_EVENTS):
        return
    callers = set(_callers(sys._getframe().f_back))
    for watch in _watches.copy():
        if not callers.isdisjoint(watch._places):
            watch._note(event, arguments)


def _callers(frame: FrameType | None) -> Iterator[tuple[str, int]]:
    """From the innermost, up to any import of a library: what Python reads to run code is no data."""
    if frame and frame.f_code.co_filename.startswith("<frozen importlib"):
        return
    while frame and not (frame.f_code.co_name == "<module>" and is_installed(frame.f_code.co_filename)):
        yield frame.f_code.co_filename, frame.f_code.co_firstlineno
        frame = frame.f_back
