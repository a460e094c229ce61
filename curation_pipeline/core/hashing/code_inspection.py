"""Finding the user's code behind some values, and whether it could read files *unseen*.

Python reports each file that is opened through it. It does not report what a library written in another language
reads, nor a question such as whether a file exists. The results of code that may do such things cannot be reused,
since nothing would show that its files had changed.
"""

import dis
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from curation_pipeline.core.hashing.code import PACKAGE, helper_files, is_installed, user_module_files
from curation_pipeline.core.hashing.objects import nested_code, reachable_code

# These open files through Python, but for the parts of them that `_NAMES_THAT_READ_UNSEEN` lists.
_LIBRARIES_WHOSE_READS_ARE_SEEN = frozenset(
    {PACKAGE, "numpy", "scipy", "sklearn", "pandas", "pyarrow", "PIL", "torch", "torchvision", "einops"}
    | {"pydantic", "tqdm", "yaml", *sys.stdlib_module_names}
) - {"concurrent", "ctypes", "dbm", "importlib", "multiprocessing", "shelve"}
_NAMES_THAT_READ_UNSEEN = frozenset(
    {"jit", "from_file", "read_file", "read_image", "decode_image", "read_video", "read_hdf", "read_parquet"}
    | {"parquet", "feather", "read_feather", "memory_map", "OSFile", "input_stream", "open_file", "open_csv"}
    # Python reports no such question about a file.
    | {"exists", "isfile", "is_file", "isdir", "is_dir", "getsize", "getmtime"}
)

CodeLocation = tuple[str, int]
"""The file and the first line of a function, by which it is recognised on the call stack."""


class UserCode(NamedTuple):
    """Some code of the user's.

    Attributes:
        locations: Where each of its functions is defined.
        unseen: How it may read files without Python reporting it, as in "uses safetensors". Empty if it cannot.
    """

    locations: frozenset[CodeLocation]
    unseen: str


def find_user_code(*values: Any, already_constructed: Any = None) -> UserCode:
    """Returns the user's code that the values can reach, without running any of it.

    Args:
        values: Functions, classes or other objects. A `Path` stands for a Python file and those that it imports.
        already_constructed: One more value, such as a loaded model. Its `__init__` methods have run, and do not count.
    """
    objects = [value for value in values if not isinstance(value, Path)]
    files = [value for value in values if isinstance(value, Path) and value.is_file()]
    from_objects = reachable_code(objects)
    from_constructed = reachable_code(already_constructed, with_constructors=False)

    outermost = [*from_objects.code_objects, *_compile_with_helpers(files), *from_constructed.code_objects]
    code_objects = [inner for code in outermost for inner in nested_code(code)]
    locations = frozenset((code.co_filename, code.co_firstlineno) for code in code_objects)

    # A value may itself be a library's function, perhaps within a `functools.partial`.
    given_functions = [getattr(value, "func", value) for value in objects]
    named = [*from_objects.named, *given_functions, *from_constructed.named]
    unseen_readers = [*_unseen_readers_in_code(code_objects), *_unseen_readers_among(named)]
    return UserCode(locations, unseen=f"uses {min(unseen_readers)}" if unseen_readers else "")


def _compile_with_helpers(files: list[Path]) -> list[CodeType]:
    """Returns the bytecode of these Python files, and of the user's other files that they import."""
    helpers = [helper for file in files for helper in helper_files(file)]
    compiled = []
    for file in [*files, *helpers]:
        with suppress(SyntaxError, ValueError):  # running the file will say what is wrong with it
            compiled.append(compile(file.read_bytes(), str(file), "exec"))
    return compiled


def _unseen_readers_in_code(code_objects: Iterable[CodeType]) -> Iterator[str]:
    """Yields the functions that the code mentions, and the libraries that it imports, which may read files unseen."""
    for code in code_objects:
        mentioned = {part for name in code.co_names for part in name.split(".")}
        yield from _NAMES_THAT_READ_UNSEEN & mentioned
        folder = Path(code.co_filename).parent
        for library in _absolute_imports(code):
            if library not in _LIBRARIES_WHOSE_READS_ARE_SEEN and not user_module_files(library, folder):
                yield library


def _absolute_imports(code: CodeType) -> Iterator[str]:
    """Yields the top-level name of each module that the code imports, other than relatively."""
    instructions = list(dis.get_instructions(code))
    # An import's level, its number of leading dots, is loaded two instructions before it.
    for load_level, instruction in zip(instructions, instructions[2:], strict=False):
        if instruction.opname == "IMPORT_NAME" and not load_level.argval:
            yield instruction.argval.partition(".")[0]


def _unseen_readers_among(named: Iterable[Any]) -> Iterator[str]:
    """Yields the names of these objects' installed libraries and submodules, where those may read files unseen."""
    for value in named:
        module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
        parts = (module or "builtins").split(".")
        yield from _NAMES_THAT_READ_UNSEEN.intersection(parts)
        library = parts[0]
        library_file = getattr(sys.modules.get(library), "__file__", None) or ""
        if library not in _LIBRARIES_WHOSE_READS_ARE_SEEN and is_installed(library_file):
            yield library
