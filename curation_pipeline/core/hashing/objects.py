"""A version for any Python object: a hash of its code, and of all the data that the code can reach by name.

The user's own functions and classes are hashed by their bytecode, as they stand in memory. Those of an installed
library, or of this package, are hashed by the name and version of their module.
"""

import copyreg
import dis
import hashlib
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from curation_pipeline.core.hashing.code import PACKAGE, files_version, is_installed, module_version, user_module_files
from curation_pipeline.core.hashing.digests import file_digest
from curation_pipeline.errors import first_line

_SCALAR_TYPES = (type(None), type(Ellipsis), bool, int, float, complex, str)
_PICKLE_PROTOCOL = 4


class Unhashable(Exception):
    """The object holds something whose state cannot be read, such as an open connection."""


class ReachableCode(NamedTuple):
    """What a value can run.

    Attributes:
        code_objects: The bytecode of each function of the user's that it reaches.
        named: The modules, classes and functions that those capture or name as globals, libraries' included.
    """

    code_objects: list[CodeType]
    named: list[Any]


def object_version(value: Any) -> str:
    """Returns a short hash of a value that is the same in every process for the same code and data.

    A file that the code reads is not part of it.

    Raises:
        Unhashable: The value reaches something whose state cannot be read.
    """
    hasher = _Hasher()
    try:
        hasher.add(value)
    except Exception as error:
        raise Unhashable(first_line(error)) from None
    return hasher.sha256.hexdigest()[:16]


def reachable_code(value: Any, *, with_constructors: bool = True) -> ReachableCode:
    """Returns the user's functions that a value can reach, and what they name. Nothing is run.

    Args:
        with_constructors: Whether `__init__` methods count. They do not for objects that have been made already.
    """
    collector = _CodeCollector(with_constructors=with_constructors)
    collector.add(value)
    return collector.reached


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """Yields a code object, and those of all the functions, classes and comprehensions within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


class _Hasher:
    """Walks through a value and all that it reaches, and feeds each part to one SHA-256."""

    def __init__(self) -> None:
        self.sha256 = hashlib.sha256()
        # By id: the order in which each object was met, and the object, held so that no other can take its id.
        self._seen: dict[int, tuple[int, Any]] = {}

    def add(self, value: Any) -> None:
        """Hashes any value. An object that was met before, as in a cycle, is hashed as a reference to that time."""
        value_type = type(value)
        if value_type in _SCALAR_TYPES:
            self._write(ascii(value).encode())
        elif value_type in (bytes, bytearray):
            self._write(b"bytes")  # which no scalar is written as
            self._write(value)
        elif value_type is tuple:
            self._add_all("tuple", *value)
        elif value_type in (set, frozenset):  # their order differs between processes
            self._add_all("set", *sorted(map(object_version, value)))
        elif id(value) in self._seen:
            order, _ = self._seen[id(value)]
            self._add_all("again", order)
        else:
            self._seen[id(value)] = (len(self._seen), value)
            self._add_new_object(value)

    def _add_new_object(self, value: Any) -> None:
        """Hashes an object that has not been met yet, in the way that suits its type."""
        torch = sys.modules.get("torch")  # there can be no tensor unless torch has been imported
        if torch and isinstance(value, torch.Tensor):
            raw_bytes = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
            self._add_all(str(value.dtype), tuple(value.shape), raw_bytes)
        elif type(value) is list:
            self._add_all("list", *value)
        elif type(value) in (dict, MappingProxyType):
            self._add_all("dict", *value.items())
        elif type(value) is np.ndarray and not value.dtype.hasobject:
            self._add_all(str(value.dtype), value.shape)
            self._write(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        elif isinstance(value, FunctionType):
            self._add_function(value)
        elif isinstance(value, CodeType):
            self._add_all(value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable)
        elif isinstance(value, type):
            self._add_class(value)
        elif isinstance(value, ModuleType):
            self._add_all(value.__name__, _library_version(value.__name__))
        elif isinstance(value, property):
            self._add_all(value.fget, value.fset)
        elif isinstance(value, cached_property):
            self.add(value.func)
        elif isinstance(value, staticmethod | classmethod):
            self.add(value.__func__)
        else:
            self._add_pickled_state(value)

    def _add_pickled_state(self, value: Any) -> None:
        """Hashes any other object by what pickle would store of it."""
        reduce = copyreg.dispatch_table.get(type(value))
        state = reduce(value) if reduce else value.__reduce_ex__(_PICKLE_PROTOCOL)
        if isinstance(state, str):  # pickle would store only its name, as for a function under `functools.cache`
            self._add_all(getattr(value, "__module__", None), state, getattr(value, "__wrapped__", None))
        else:
            self._add_all(*(list(part) if isinstance(part, Iterator) else part for part in state))

    def _add_function(self, function: FunctionType) -> None:
        """Hashes a function's defaults and closure. For the user's, also its code and all that the code names."""
        code = function.__code__
        global_values = function.__globals__
        captured = [cell.cell_contents for cell in function.__closure__ or ()]
        self._add_all(code.co_qualname, function.__defaults__, function.__kwdefaults__, *captured)
        is_generated = code.co_filename.startswith("<string")  # as a dataclass's methods are, whatever their globals
        library_version = None if is_generated else _library_version(global_values.get("__name__", ""))
        if library_version:
            self.add(library_version)
            return

        self._add_all(code, vars(function))
        instructions = [instruction for inner in nested_code(code) for instruction in dis.get_instructions(inner)]
        global_names = dict.fromkeys(
            instruction.argval for instruction in instructions if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME")
        )
        globals_read = [global_values[name] for name in global_names if name in global_values]
        self._on_user_function(code, [*captured, *globals_read])
        self._add_all(*globals_read)
        self._add_attributes_of_user_modules([*captured, *globals_read], instructions)
        for module in _modules_imported_by(instructions, global_values.get("__package__") or ""):
            if module.partition(".")[0] != PACKAGE:
                self.add(files_version(user_module_files(module, Path(code.co_filename).parent)))

    def _add_attributes_of_user_modules(self, values: list[Any], instructions: list[dis.Instruction]) -> None:
        """Of each user's module among the values, hashes the attributes that a function's instructions name.

        The module's source would not do, since an attribute may have been set from outside.
        """
        names = dict.fromkeys(instruction.argval for instruction in instructions if instruction.opcode in dis.hasname)
        modules = [value for value in values if _is_user_module(value)]
        for module in modules:  # the list grows as it is walked
            attributes = [vars(module)[name] for name in names if name in vars(module)]
            self._add_all(*attributes)
            modules += [value for value in attributes if _is_user_module(value) and value not in modules]

    def _on_user_function(self, code: CodeType, named: list[Any]) -> None:
        """Lets a subclass see each function of the user's, with what it captures and the globals that it names."""

    def _add_class(self, cls: type) -> None:
        """Hashes a library's class by its name and version, and a user's by its bases, methods and attributes."""
        library_version = _library_version(cls.__module__)
        if library_version:
            self._add_all(cls.__qualname__, library_version)
            return
        slots = getattr(cls, "__slots__", ())
        members = [
            (name, member)
            for name, member in vars(cls).items()
            if (isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))) and name not in slots
        ]
        self._add_all(cls.__qualname__, cls.__bases__, *members)

    def _add_all(self, *values: Any) -> None:
        """Hashes how many values there are, and then each."""
        self._write(b"%d values" % len(values))
        for value in values:
            self.add(value)

    def _write(self, data: bytes | memoryview) -> None:
        """Feeds bytes to the hash. Their length goes first, so that no two sequences of parts give the same bytes."""
        self.sha256.update(b"%d:" % len(data))
        self.sha256.update(data)


class _CodeCollector(_Hasher):
    """Walks through a value as the hasher does, but only collects the user's functions, and passes over any error."""

    def __init__(self, *, with_constructors: bool) -> None:
        super().__init__()
        self._with_constructors = with_constructors
        self.reached = ReachableCode(code_objects=[], named=[])

    def add(self, value: Any) -> None:
        """Walks through the value as far as its state can be read."""
        if not self._with_constructors and isinstance(value, FunctionType) and value.__name__ == "__init__":
            return
        with suppress(Exception):
            super().add(value)

    def _on_user_function(self, code: CodeType, named: list[Any]) -> None:
        """Collects the function's code, and the modules, classes and functions among what it names."""
        self.reached.code_objects.append(code)
        code_types = (ModuleType, type, FunctionType, BuiltinFunctionType)
        self.reached.named.extend(value for value in named if isinstance(value, code_types))

    def _write(self, data: bytes | memoryview) -> None:
        pass


def _modules_imported_by(instructions: list[dis.Instruction], package: str) -> Iterator[str]:
    """Yields every module name that the import statements within a function may stand for.

    In `from a import b`, both `a` and `a.b` may be modules, and either may be relative to the function's `package`.
    """
    module = ""
    for instruction in instructions:
        if instruction.opname == "IMPORT_NAME":
            module = instruction.argval
            name = module
        elif instruction.opname == "IMPORT_FROM":
            name = f"{module}.{instruction.argval}".lstrip(".")
        else:
            continue
        if name:
            yield name
        if package:
            yield f"{package}.{name}"


def _is_user_module(value: Any) -> bool:
    return isinstance(value, ModuleType) and not _library_version(value.__name__)


def _library_version(module: str) -> str | None:
    """Returns a version for a module of Python, of an installed library or of this package. None for the user's own."""
    library = module.partition(".")[0]
    if library == PACKAGE:
        return module_version(module)
    if library in sys.builtin_module_names:
        return module
    file = getattr(sys.modules.get(module), "__file__", None) or getattr(sys.modules.get(library), "__file__", None)
    if not file or not is_installed(file):
        return None
    release = getattr(sys.modules.get(library), "__version__", "")
    return f"{module} {release} {_source_digest(file)}"


@cache
def _source_digest(file: str) -> str:
    """Hashes an installed module's source, if it has one: a plug-in can change while its version number does not."""
    has_source = file.endswith(".py") and Path(file).is_file()
    return file_digest(Path(file)) if has_source else ""
