"""Loading a user's own Python file: a plug-in, a score file or a rating function. Nothing else runs such files.

A file's *helpers* are the user's other files that it imports. A process can outlive edits to them, and to the data
that they read as they load, so this module notes what it has run and runs it again after a change. A file's *stamp* is
a text that changes when the file does. Code reads *unseen* if it may read files in ways that Python does not report.
"""

import os
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import all_suffixes
from pathlib import Path
from types import ModuleType
from typing import Any

from curation_pipeline.core.consent import RunnableCode, require_consent
from curation_pipeline.core.hashing.code import files_version, helper_files
from curation_pipeline.core.hashing.code_inspection import find_user_code
from curation_pipeline.core.hashing.digests import bytes_digest
from curation_pipeline.core.hashing.file_reads import ReadTracker, current_stamps, report_reads_to_trackers
from curation_pipeline.errors import ConfigError, did_you_mean, first_line

MODULE_PREFIX = "curation_user_"  # starts the name, in `sys.modules`, of each file that is loaded here

# What this process knows of the Python files that it has run, each by its path.
_version_run: dict[Path, str] = {}  # the version of its source at the time
_data_read_on_load: dict[Path, dict[str, str]] = {}  # the stamps of the files, such as weights, that it read then
_may_have_read_unseen: set[Path] = set()  # the helpers whose reads cannot all be tracked


def read_source(path: Path) -> bytes:
    """Returns the bytes of a Python file that the project file names. Raises ConfigError if it cannot be read."""
    try:
        return path.read_bytes()
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Correct the path in the project file.") from None


def load_module(path: Path) -> ModuleType:
    """Runs a user's Python file, once they have allowed it, and returns it as a module.

    It runs from its source, since cached bytecode can miss an edit made within a second. Its folder is added to
    `sys.path`, so that it can import the files beside it.

    Raises:
        ConfigError: The file cannot be read, is not allowed, or raises an error.
    """
    source = read_source(path)
    require_consent(code_loaded_by(path))
    helpers = helper_files(path)
    _unload_if_outdated(helpers)
    module = ModuleType(f"{MODULE_PREFIX}{bytes_digest(source)[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    try:
        with ReadTracker(find_user_code(path)) as tracker:
            for helper in helpers:  # a helper that is imported already reads nothing now, yet still holds that data
                report_reads_to_trackers(_data_read_on_load.get(helper, {}))
            exec(compile(source, str(path), "exec"), module.__dict__)
    except Exception as error:
        raise ConfigError(f"{path} failed to load: {type(error).__name__}: {first_line(error)}") from error
    _data_read_on_load.update(dict.fromkeys([path, *helpers], tracker.files))
    if tracker.unseen:
        _may_have_read_unseen.update(helpers)
    return module


def load_plugin(path: Path) -> None:
    """Runs a file that registers plug-ins, unless this process has run it with the same code and the same data."""
    read_source(path)  # for its plain error if the file is missing
    version = files_version([path, *helper_files(path)])
    if _version_run.get(path) != version or _has_outdated_data(path):
        load_module(path)
        _version_run[path] = version


def get_function(module: ModuleType, name: str) -> Callable[..., Any]:
    """Returns the function of this name in a user's module. Raises a ConfigError that suggests the nearest other."""
    function = getattr(module, name, None)
    if not callable(function):
        defined = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        suggestion = did_you_mean(name, defined) if defined else ""
        raise ConfigError(f"{module.__file__} has no function '{name}'. {suggestion}")
    return function


def code_loaded_by(path: Path) -> list[RunnableCode]:
    """Returns what loading this file could run: itself, the user's files that it imports, and the modules beside it.

    Those beside it count since its folder joins `sys.path`, where any library's optional import would find a module of
    the right name.
    """
    used = [path, *helper_files(path)]
    neighbours = [file for file in _importable_files(path.parent) if file not in used and os.access(file, os.R_OK)]
    return [
        RunnableCode(str(file.resolve()), bytes_digest(read_source(file)), is_neighbour=file not in used)
        for file in [*used, *sorted(neighbours)]
    ]


def _importable_files(folder: Path) -> Iterator[Path]:
    """Yields the files of the modules and packages that Python can import from this folder."""
    suffixes = tuple(all_suffixes())
    for entry in os.scandir(folder):
        if entry.name.endswith(suffixes) and entry.is_file():
            yield Path(entry)
        elif entry.name.isidentifier() and any(os.path.isfile(f"{entry.path}/__init__{end}") for end in suffixes):
            for file in Path(entry).rglob("*"):
                if file.name.endswith(suffixes) and file.is_file() and file.parent.name != "__pycache__":
                    yield file


def _has_outdated_data(file: Path) -> bool:
    """Returns whether any file that this Python file read as it was loaded has changed since."""
    stamps_then = _data_read_on_load.get(file, {})
    return current_stamps(stamps_then) != stamps_then


def _unload_if_outdated(helpers: list[Path]) -> None:
    """Takes all the helpers out of `sys.modules` if the code or the data of any has changed, or may have.

    Python would keep those that it imported earlier, and a cache key would then stand for code that did not run.
    """
    versions = {file: files_version([file]) for file in helpers}
    is_edited = any(_version_run.get(file, version) != version for file, version in versions.items())
    if is_edited or any(file in _may_have_read_unseen or _has_outdated_data(file) for file in helpers):
        for file in helpers:
            _data_read_on_load.pop(file, None)
            _may_have_read_unseen.discard(file)
        for name, module in list(sys.modules.items()):
            # Through `__dict__`, since asking a lazy module for an attribute would import it.
            module_file = getattr(module, "__dict__", {}).get("__file__") or ""
            if Path(module_file) in versions:
                del sys.modules[name]
    _version_run.update(versions)
