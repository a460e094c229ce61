"""Versions of source files: hashes that change when the code does, or the code of a file that it imports.

They are made from syntax trees, so comments, docstrings and layout play no part, and nothing is imported for them.
"""

import ast
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from curation_pipeline.core.hashing.digests import bytes_digest

PACKAGE = __name__.partition(".")[0]
_FOLDER_ABOVE_PACKAGE = Path(__file__).parents[3]
_LIBRARY_FOLDERS = tuple({sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")})
_FIELDS_WITH_STATEMENTS = ("body", "orelse", "finalbody", "handlers", "cases")  # of the nodes of a syntax tree


class _Import(NamedTuple):
    """One imported name. `from ..a import b` has the level 2 and the name "a.b"."""

    level: int
    name: str


class _ParsedFile(NamedTuple):
    """A hash of one file's code, and the names that it imports."""

    version: str
    imports: list[_Import]


@cache
def module_version(*modules: str) -> str:
    """Returns one version for these modules of this package, and all of its modules that they import, even lazily."""
    files = [file for module in modules for file in _package_files_run_by_import(module)]
    files = _with_imported_files(files, _package_files_imported_by)
    return _combined_version(_parse_package_file(file).version for file in files)


def files_version(files: Iterable[Path]) -> str:
    """Returns one version for the present code of these Python files. Their imports are not followed."""
    return _combined_version(_parse(file).version for file in files)


def helper_files(file: Path) -> list[Path]:
    """Returns the user's own files that this one imports, directly or through others. Libraries are left out."""
    reached = _with_imported_files([file], partial(_user_files_imported_by, folders=_user_folders(file.parent)))
    return [other for other in reached if other != file]


def user_module_files(name: str, beside: Path) -> list[Path]:
    """Returns the user's own files that `import name` would run from the folder `beside`. Empty for a library."""
    folders = _user_folders(beside)
    return _with_imported_files(_files_run_by_import(name, folders), partial(_user_files_imported_by, folders=folders))


def is_installed(file: str) -> bool:
    """Returns whether the path belongs to Python or to an installed library, as against the user's own files."""
    return file.startswith((*_LIBRARY_FOLDERS, "<frozen")) or "site-packages" in file or "dist-packages" in file


def _user_folders(first: Path) -> list[Path]:
    """Returns where the user's own modules may lie: in this folder, and in those of `sys.path` that are theirs."""
    folders = [first, *map(Path, sys.path)]
    return [folder for folder in folders if not is_installed(str(folder.absolute()))]


def _with_imported_files(files: Iterable[Path], imported_by: Callable[[Path], list[Path]]) -> list[Path]:
    """Returns the files, followed by every file that they import, directly or through others."""
    reached = list(dict.fromkeys(files))
    seen = set(reached)
    for file in reached:  # the list grows as it is walked
        for imported in imported_by(file):
            if imported not in seen:
                seen.add(imported)
                reached.append(imported)
    return reached


def _user_files_imported_by(file: Path, folders: Sequence[Path]) -> list[Path]:
    """Returns the files within the folders that a user's file imports directly, but none of this package's."""
    files = []
    for level, name in _parse(file).imports:
        if name.partition(".")[0] != PACKAGE:
            files += _files_run_by_import(name, [file.parents[level - 1]] if level else folders)
    return files


# Unlike the user's files, this package's do not change while a process runs. Every run needs the versions of most of
# them, so each is parsed, and each name looked up, only once.


@cache
def _package_files_imported_by(file: Path) -> list[Path]:
    """Returns the files of this package that one of its files imports directly."""
    files = []
    for level, name in _parse_package_file(file).imports:
        files += _files_run_by_import(name, [file.parents[level - 1]]) if level else _package_files_run_by_import(name)
    return list(dict.fromkeys(files))


@cache
def _package_files_run_by_import(name: str) -> list[Path]:
    """Returns the files of this package that importing a dotted name runs. Empty for a name from anywhere else."""
    if name.partition(".")[0] != PACKAGE:
        return []
    parent, _, _ = name.rpartition(".")
    return _package_files_run_by_import(parent) + _files_named(name, _FOLDER_ABOVE_PACKAGE)


@cache
def _parse_package_file(file: Path) -> _ParsedFile:
    return _parse(file)


def _files_run_by_import(name: str, folders: Sequence[Path]) -> list[Path]:
    """Returns a module's file and those of the packages above it, from the first folder that has any of them.

    The last part of the dotted name may be an attribute of the module, which has no file.
    """
    parts = name.split(".")
    names = [".".join(parts[:depth]) for depth in range(1, len(parts) + 1)]
    for folder in folders:
        files = [file for outer_name in names for file in _files_named(outer_name, folder)]
        if files:
            return files
    return []


def _files_named(name: str, folder: Path) -> list[Path]:
    """Returns those of `a/b/__init__.py` and `a/b.py` that exist in the folder, for the name "a.b"."""
    stem = folder.joinpath(*name.split("."))
    return [file for file in (stem / "__init__.py", Path(f"{stem}.py")) if file.is_file()]


def _parse(file: Path) -> _ParsedFile:
    """Returns a hash of the file's syntax tree without its docstrings, and the names that it imports."""
    source = file.read_bytes()
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # running the file will say what is wrong with it
        return _ParsedFile(bytes_digest(source), [])
    imports = []
    for statement in _runnable_statements(tree):
        if isinstance(statement, ast.Import):
            imports += [_Import(0, alias.name) for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            prefix = f"{statement.module}." if statement.module else ""
            imports += [_Import(statement.level, prefix + alias.name) for alias in statement.names]
        elif isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):
            statement.value.value = None  # blanks a docstring
    return _ParsedFile(bytes_digest(ast.dump(tree, annotate_fields=False).encode()), imports)


def _runnable_statements(node: ast.AST) -> Iterator[ast.AST]:
    """Yields all statements within the node, at any depth, except those under `if TYPE_CHECKING`."""
    is_for_type_checkers = isinstance(node, ast.If) and getattr(node.test, "id", "") == "TYPE_CHECKING"
    for field in _FIELDS_WITH_STATEMENTS:
        if field == "body" and is_for_type_checkers:
            continue
        for statement in getattr(node, field, ()):
            yield statement
            yield from _runnable_statements(statement)


def _combined_version(versions: Iterable[str]) -> str:
    """Returns one short hash of these versions, whatever their order."""
    return bytes_digest(" ".join(sorted(versions)).encode())[:16]
