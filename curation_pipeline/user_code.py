"""Loading functions from a user's own Python file."""

import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from curation_pipeline.errors import ConfigError, first_line, suggest


def read_source(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Correct the path in the project file.") from None


def load_module(path: Path) -> ModuleType:
    """Runs the file from its source, since cached bytecode can miss an edit made within a second."""
    source = read_source(path)
    module = ModuleType(f"curation_user_{hashlib.sha256(source).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    try:
        exec(compile(source, str(path), "exec"), module.__dict__)
    except Exception as error:
        raise ConfigError(f"{path} failed to load: {type(error).__name__}: {first_line(error)}") from error
    return module


def function_in(module: ModuleType, name: str) -> Callable[..., Any]:
    function = getattr(module, name, None)
    if not callable(function):
        defined = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise ConfigError(f"{module.__file__} has no function '{name}'. {suggest(name, defined) if defined else ''}")
    return function
