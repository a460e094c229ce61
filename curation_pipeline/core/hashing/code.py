"""Versions of source files: hashes that change when the code does, or the code of a file that it imports.

They are made from syntax trees, so comments, docstrings and layout play no part, and nothing is imported for them.
"""

import ast
import os
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from importlib.util import resolve_name
from pathlib import Path
from typing import NamedTuple, TypeVar

from curation_pipeline.core.hashing.digests import bytes_digest, file_digest
from curation_pipeline.core.hashing.remembered import remembered

Node = TypeVar("Node", str, Path)  # a module's dotted name, or its file

PACKAGE = __name__.partition(".")[0]
_FOLDER_ABOVE_PACKAGE = str(Path(__file__).parents[3])
_LIBRARY_FOLDERS = tuple({sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")})
_FIELDS_WITH_STATEMENTS = ("body", "orelse", "finalbody", "handlers", "cases")  # of the nodes of a syntax tree
_PARSER_VERSION = f"{sys.version} {file_digest(Path(__file__))}"  # all that `_parse` depends on, besides the source


class _ParsedFile(NamedTuple):
    """A hash of one file's code, and each name that it imports with its level: `from ..a import b` is (2, "a.b")."""

    version: str
    imports: list[tuple[int, str]]


@cache
def module_version(*modules: str) -> str:
    """Returns one version for these modules of this package, and all of its modules that they import, even lazily."""
    first = [outer for module in modules for outer in _package_modules_run_by_import(module)]
    reached = _with_imported(first, _package_modules_imported_by)
    return _combined_version(_parse_package_module(module).version for module in reached)


def files_version(files: Iterable[Path]) -> str:
    """Returns one version for the present code of these Python files. Their imports are not followed."""
    return _combined_version(_parse(file.read_bytes()).version for file in files)


def helper_files(file: Path) -> list[Path]:
    """Returns the user's own files that this one imports, directly or through others. Libraries are left out."""
    reached = _with_imported([file], partial(_user_files_imported_by, folders=_user_folders(file.parent)))
    return [other for other in reached if other != file]


def user_module_files(name: str, beside: Path) -> list[Path]:
    """Returns the user's own files that `import name` would run from the folder `beside`. Empty for a library."""
    folders = _user_folders(beside)
    return _with_imported(_files_run_by_import(name, folders), partial(_user_files_imported_by, folders=folders))


def is_installed(file: str) -> bool:
    """Returns whether the path belongs to Python or to an installed library, as against the user's own files."""
    return file.startswith((*_LIBRARY_FOLDERS, "<frozen")) or "site-packages" in file or "dist-packages" in file


def _user_folders(first: Path) -> list[Path]:
    """Returns where the user's own modules may lie: in this folder, and in those of `sys.path` that are theirs."""
    folders = [first, *map(Path, sys.path)]
    return [folder for folder in folders if not is_installed(str(folder.absolute()))]


def _with_imported(modules: Iterable[Node], imported_by: Callable[[Node], list[Node]]) -> list[Node]:
    """Returns the modules, followed by every module that they import, directly or through others."""
    reached = list(dict.fromkeys(modules))
    seen = set(reached)
    for module in reached:  # the list grows as it is walked
        for imported in imported_by(module):
            if imported not in seen:
                seen.add(imported)
                reached.append(imported)
    return reached


def _user_files_imported_by(file: Path, folders: Sequence[Path]) -> list[Path]:
    """Returns the files within the folders that a user's file imports directly, but none of this package's."""
    files = []
    for level, name in _parse(file.read_bytes()).imports:
        if name.partition(".")[0] != PACKAGE:
            files += _files_run_by_import(name, [file.parents[level - 1]] if level else folders)
    return files


# Unlike the user's files, this package's do not change while a process runs. Every run needs the versions of most of
# them, so each is read, and each name looked up, only once. They go by dotted names, which are far quicker than paths.


@cache
def _package_modules_imported_by(module: str) -> list[str]:
    """Returns the modules of this package that one of its modules imports directly."""
    is_folder = _package_file(module).endswith("__init__.py")
    enclosing_package = module if is_folder else module.rpartition(".")[0]
    modules = []
    for level, name in _parse_package_module(module).imports:
        modules += _package_modules_run_by_import(resolve_name("." * level + name, enclosing_package))
    return list(dict.fromkeys(modules))


@cache
def _package_modules_run_by_import(name: str) -> list[str]:
    """Returns the modules of this package that importing a dotted name runs. Empty for a name from anywhere else."""
    if name.partition(".")[0] != PACKAGE:
        return []
    outer_modules = _package_modules_run_by_import(name.rpartition(".")[0])
    return [*outer_modules, name] if _package_file(name) else outer_modules


@cache
def _package_file(name: str) -> str:
    """Returns the file of this package's module of that name, or an empty text for a name such as a function's."""
    stem = os.path.join(_FOLDER_ABOVE_PACKAGE, name.replace(".", os.sep))
    return next(filter(os.path.isfile, [f"{stem}.py", f"{stem}{os.sep}__init__.py"]), "")


@cache
def _parse_package_module(module: str) -> _ParsedFile:
    """Returns `_parse` of a module's file, which is parsed only if no process has met these very bytes before."""
    with open(_package_file(module), "rb") as file:
        source = file.read()
    parsed = remembered([_PARSER_VERSION, bytes_digest(source)], lambda: _parse(source)._asdict())
    return _ParsedFile(**parsed)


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


def _parse(source: bytes) -> _ParsedFile:
    """Returns a hash of a file's syntax tree without its docstrings, and the names that it imports."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # running the file will say what is wrong with it
        return _ParsedFile(bytes_digest(source), [])
    imports = []
    for statement in _runnable_statements(tree):
        if isinstance(statement, ast.Import):
            imports += [(0, alias.name) for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            prefix = f"{statement.module}." if statement.module else ""
            imports += [(statement.level, prefix + alias.name) for alias in statement.names]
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
