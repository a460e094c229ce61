"""Loading functions from a user's own Python file."""

import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from curation_pipeline.errors import ConfigError, first_line, suggest
from curation_pipeline.hashing.code import files_version, helper_files

MODULE_PREFIX = "curation_user_"
_versions_run: dict[Path, str] = {}  # of the plug-in files and helpers that this process has run


def read_source(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Correct the path in the project file.") from None


def load_module(path: Path) -> ModuleType:
    """Runs the file from its source, since cached bytecode can miss an edit made within a second."""
    source = read_source(path)
    _forget_edited(helper_files(path))
    module = ModuleType(f"{MODULE_PREFIX}{hashlib.sha256(source).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    try:
        exec(compile(source, str(path), "exec"), module.__dict__)
    except Exception as error:
        raise ConfigError(f"{path} failed to load: {type(error).__name__}: {first_line(error)}") from error
    return module


def load_plugin(path: Path) -> None:
    """Runs a file that registers plug-ins, unless this process has run it as it now stands."""
    read_source(path)
    version = files_version([path, *helper_files(path)])
    if _versions_run.get(path) != version:
        load_module(path)
        _versions_run[path] = version


def _forget_edited(helpers: list[Path]) -> None:
    """Python would keep the helpers that it imported earlier, and the key would stand for code that did not run."""
    versions = {file: files_version([file]) for file in helpers}
    if any(_versions_run.get(file, version) != version for file, version in versions.items()):
        for name, module in list(sys.modules.items()):
            if Path(getattr(module, "__dict__", {}).get("__file__") or "") in versions:
                del sys.modules[name]
    _versions_run.update(versions)


def function_in(module: ModuleType, name: str) -> Callable[..., Any]:
    function = getattr(module, name, None)
    if not callable(function):
        defined = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise ConfigError(f"{module.__file__} has no function '{name}'. {suggest(name, defined) if defined else ''}")
    return function
