"""Versions of source files, together with the files that they import.

Comments, docstrings and layout play no part. Nothing is imported to find a version.
"""

import ast
import hashlib
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

PACKAGE = __name__.partition(".")[0]
_ROOT = Path(__file__).parents[3]
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")})
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


class _Source(NamedTuple):
    version: str
    imports: list[tuple[int, str]]  # how many dots each name starts with, and the rest of it


@cache
def module_version(*modules: str) -> str:
    """For modules of this package, with every module of it that they import, in functions too."""
    files = _with_imports((file for module in modules for file in _files_of(module, [_ROOT])), [_ROOT], _own_source)
    return _joined(_own_source(file).version for file in files)


def helper_files(file: Path) -> list[Path]:
    """The user's own files that this one imports, directly or through others. Installed libraries are left out."""
    return [found for found in _with_imports([file], _user_folders(file.parent), _source) if found != file]


def files_version(files: Iterable[Path]) -> str:
    return _joined(_source(file).version for file in files)


def user_module_files(name: str, beside: Path) -> list[Path]:
    """The user's own files that `import name` would run. Empty for an installed library."""
    folders = _user_folders(beside)
    return _with_imports(_files_of(name, folders), folders, _source)


def is_installed(file: str) -> bool:
    """Whether the file belongs to Python or to an installed library."""
    return file.startswith((*_LIBRARIES, "<frozen")) or "site-packages" in file or "dist-packages" in file


def _user_folders(first: Path) -> list[Path]:
    return [folder for folder in (first, *map(Path, sys.path)) if not is_installed(str(folder.absolute()))]


def _with_imports(files: Iterable[Path], folders: Sequence[Path], read: Callable[[Path], _Source]) -> list[Path]:
    found = list(dict.fromkeys(files))
    seen = set(found)
    for file in found:
        for dots, name in read(file).imports:
            if read is _source and name.partition(".")[0] == PACKAGE:
                continue
            new = [own for own in _files_of(name, [file.parents[dots - 1]] if dots else folders) if own not in seen]
            seen.update(new)
            found += new
    return found


def _files_of(module: str, folders: Sequence[Path]) -> list[Path]:
    """A module's file and those of the packages above it. The last part of the name may be an attribute."""
    parts = module.split(".")
    for folder in folders:
        places = (folder.joinpath(*parts[:end]) for end in range(1, len(parts) + 1))
        if files := [f for place in places for f in (place / "__init__.py", Path(f"{place}.py")) if f.is_file()]:
            return files
    return []


def _source(file: Path) -> _Source:
    text = file.read_bytes()
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):  # running the file will say what is wrong with it
        return _Source(hashlib.sha256(text).hexdigest(), [])
    imports = []
    for statement in _statements(tree):
        if isinstance(statement, ast.Import):
            imports += [(0, alias.name) for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            package = f"{statement.module}." if statement.module else ""
            imports += [(statement.level, package + alias.name) for alias in statement.names]
        elif isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):
            statement.value.value = None
    return _Source(hashlib.sha256(ast.dump(tree, annotate_fields=False).encode()).hexdigest(), imports)


_own_source = cache(_source)


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """All that can run, which those under `if TYPE_CHECKING` cannot."""
    for block in _BLOCKS:
        if block == "body" and isinstance(node, ast.If) and getattr(node.test, "id", "") == "TYPE_CHECKING":
            continue
        for statement in getattr(node, block, ()):
            yield statement
            yield from _statements(statement)


def _joined(versions: Iterable[str]) -> str:
    return hashlib.sha256(" ".join(sorted(versions)).encode()).hexdigest()[:16]
