"""Loading functions from a user's own Python file."""

import hashlib
import os
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import all_suffixes
from pathlib import Path
from types import ModuleType
from typing import Any

from curation_pipeline.core.consent import RunnableCode, require_consent
from curation_pipeline.core.errors import ConfigError, did_you_mean, first_line
from curation_pipeline.core.hashing.code import files_version, helper_files
from curation_pipeline.core.hashing.file_reads import (
    ReadTracker,
    current_stamps,
    find_user_code,
    report_reads_to_trackers,
)

MODULE_PREFIX = "curation_user_"
_versions_run: dict[Path, str] = {}  # of the plug-in files and helpers that this process has run
_read_while_loading: dict[Path, dict[str, str]] = {}  # for each of those, the stamps of files such as weights
_loaded_unseen: set[Path] = set()  # those that may have read more


def read_source(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Correct the path in the project file.") from None


def load_module(path: Path) -> ModuleType:
    """Runs the file from its source, since cached bytecode can miss an edit made within a second."""
    source = read_source(path)
    require_consent(code_loaded_by(path))
    helpers = helper_files(path)
    _forget_outdated(helpers)
    module = ModuleType(f"{MODULE_PREFIX}{hashlib.sha256(source).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    try:
        with ReadTracker(find_user_code(path)) as watch:
            for helper in helpers:  # one that Python has kept reads nothing this time
                report_reads_to_trackers(_read_while_loading.get(helper, {}))
            exec(compile(source, str(path), "exec"), module.__dict__)
    except Exception as error:
        raise ConfigError(f"{path} failed to load: {type(error).__name__}: {first_line(error)}") from error
    _read_while_loading.update(dict.fromkeys([path, *helpers], watch.files))
    if watch.unseen:
        _loaded_unseen.update(helpers)
    return module


def code_loaded_by(path: Path) -> list[RunnableCode]:
    """Returns what loading this file can run: itself, the user's files that it imports, and the modules beside it.

    Its folder joins `sys.path`, where any library's optional import would find a module of the right name.
    """
    used = [path, *helper_files(path)]
    neighbours = [file for file in _modules_in(path.parent) if file not in used and os.access(file, os.R_OK)]
    return [
        RunnableCode(str(file.resolve()), hashlib.sha256(read_source(file)).hexdigest(), is_neighbour=file not in used)
        for file in [*used, *sorted(neighbours)]
    ]


def _modules_in(folder: Path) -> Iterator[Path]:
    """Yields the files of the modules and packages that Python can import from this folder."""
    suffixes = tuple(all_suffixes())
    for entry in os.scandir(folder):
        if entry.name.endswith(suffixes) and entry.is_file():
            yield Path(entry)
        elif entry.name.isidentifier() and any(os.path.isfile(f"{entry.path}/__init__{end}") for end in suffixes):
            files = (file for file in Path(entry).rglob("*") if file.name.endswith(suffixes) and file.is_file())
            yield from (file for file in files if file.parent.name != "__pycache__")


def load_plugin(path: Path) -> None:
    """Runs a file that registers plug-ins, unless this process has run it as it now stands."""
    read_source(path)
    version = files_version([path, *helper_files(path)])
    if _versions_run.get(path) != version or _has_outdated_data(path):
        load_module(path)
        _versions_run[path] = version


def _has_outdated_data(file: Path) -> bool:
    read = _read_while_loading.get(file, {})
    return current_stamps(read) != read


def _forget_outdated(helpers: list[Path]) -> None:
    """Python would keep the helpers that it imported earlier, and the key would stand for code that did not run."""
    versions = {file: files_version([file]) for file in helpers}
    is_edited = any(_versions_run.get(file, version) != version for file, version in versions.items())
    if is_edited or any(file in _loaded_unseen or _has_outdated_data(file) for file in helpers):
        for file in helpers:
            _read_while_loading.pop(file, None)
            _loaded_unseen.discard(file)
        for name, module in list(sys.modules.items()):
            if Path(getattr(module, "__dict__", {}).get("__file__") or "") in versions:
                del sys.modules[name]
    _versions_run.update(versions)


def get_function(module: ModuleType, name: str) -> Callable[..., Any]:
    function = getattr(module, name, None)
    if not callable(function):
        defined = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise ConfigError(
            f"{module.__file__} has no function '{name}'. {did_you_mean(name, defined) if defined else ''}"
        )
    return function
