"""A version for any Python object: its code, and all the data that the code can reach by name."""

import copyreg
import dis
import hashlib
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np

from curation_pipeline.core.errors import first_line
from curation_pipeline.core.hashing.code import PACKAGE, files_version, is_installed, module_version, user_module_files

_PLAIN = (type(None), type(Ellipsis), bool, int, float, complex, str)


class Unhashable(Exception):
    """The object holds something whose state cannot be read, such as an open connection."""


def object_version(value: Any) -> str:
    """The same in every process for the same code and data. A file that the code reads is not part of it."""
    hasher = _Hasher()
    try:
        hasher.add(value)
    except Exception as error:
        raise Unhashable(first_line(error)) from None
    return hasher.hashed.hexdigest()[:16]


def reachable_code(value: Any, *, with_constructors: bool = True) -> tuple[list[CodeType], list[Any]]:
    """The code of the user's functions that a value reaches, and the modules, classes and functions that they name."""
    walker = _Walker(with_constructors=with_constructors)
    walker.add(value)
    return walker.codes, walker.named


class _Hasher:
    def __init__(self) -> None:
        self.hashed = hashlib.sha256()
        self._seen: dict[int, tuple[int, Any]] = {}  # holds each object, so that no other can take its id

    def add(self, value: Any) -> None:
        kind, torch = type(value), sys.modules.get("torch")
        if kind in _PLAIN:
            self._write(ascii(value).encode())
        elif kind in (bytes, bytearray):
            self._write(b"bytes")  # which no plain value is written as
            self._write(value)
        elif kind is tuple:
            self._add_all("tuple", *value)
        elif kind in (set, frozenset):
            self._add_all("set", *sorted(map(object_version, value)))
        elif id(value) in self._seen:
            self._add_all("again", self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value
            if torch and isinstance(value, torch.Tensor):
                raw = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
                self._add_all(str(value.dtype), tuple(value.shape), raw)
            else:
                self._add_object(value)

    def _add_object(self, value: Any) -> None:
        if type(value) is list:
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
            self._add_all(value.__name__, _installed_version(value.__name__))
        elif isinstance(value, property):
            self._add_all(value.fget, value.fset)
        elif isinstance(value, staticmethod | classmethod | cached_property):
            self.add(value.func if isinstance(value, cached_property) else value.__func__)
        else:
            self._add_state(value)

    def _add_state(self, value: Any) -> None:
        """By what pickle would store of it."""
        reduce = copyreg.dispatch_table.get(type(value))
        state = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(state, str):
            self._add_all(getattr(value, "__module__", None), state, getattr(value, "__wrapped__", None))
        else:
            self._add_all(*(list(part) if isinstance(part, Iterator) else part for part in state))

    def _add_function(self, function: FunctionType) -> None:
        code, names = function.__code__, function.__globals__
        captured = [cell.cell_contents for cell in function.__closure__ or ()]
        self._add_all(code.co_qualname, function.__defaults__, function.__kwdefaults__, *captured)
        if not code.co_filename.startswith("<string") and (version := _installed_version(names.get("__name__", ""))):
            self.add(version)
            return
        self._add_all(code, vars(function))
        steps = [step for own in nested_code(code) for step in dis.get_instructions(own)]
        used = dict.fromkeys(step.argval for step in steps if step.opcode in dis.hasname)
        read = dict.fromkeys(step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
        reached = [names[name] for name in read if name in names]
        self._meet(code, [*captured, *reached])
        self._add_all(*reached)
        # Of a module of the user's own, what the code names is hashed, since it may have been set from outside.
        modules = [own for own in (*captured, *reached) if _is_users_module(own)]
        for module in modules:
            attributes = [vars(module)[name] for name in used if name in vars(module)]
            self._add_all(*attributes)
            modules += [own for own in attributes if _is_users_module(own) and own not in modules]
        for module_name in _imported_within(steps, names.get("__package__") or ""):
            if module_name.partition(".")[0] != PACKAGE:
                self.add(files_version(user_module_files(module_name, Path(code.co_filename).parent)))

    def _meet(self, code: CodeType, named: list[Any]) -> None:
        """Is called for each function of the user's, with what it captures and the globals that it names."""

    def _add_class(self, kind: type) -> None:
        if version := _installed_version(kind.__module__):
            self._add_all(kind.__qualname__, version)
            return
        members = [
            (name, member)
            for name, member in vars(kind).items()
            if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
        ]
        slots = getattr(kind, "__slots__", ())
        self._add_all(kind.__qualname__, kind.__bases__, *(own for own in members if own[0] not in slots))

    def _add_all(self, *values: Any) -> None:
        self._write(b"%d values" % len(values))
        for value in values:
            self.add(value)

    def _write(self, data: bytes | memoryview) -> None:
        self.hashed.update(b"%d:" % len(data))
        self.hashed.update(data)


class _Walker(_Hasher):
    """Goes where the hasher goes, and past what that cannot hash."""

    def __init__(self, *, with_constructors: bool) -> None:
        super().__init__()
        self._with_constructors = with_constructors
        self.codes: list[CodeType] = []
        self.named: list[Any] = []

    def add(self, value: Any) -> None:
        if self._with_constructors or not (isinstance(value, FunctionType) and value.__name__ == "__init__"):
            with suppress(Exception):
                super().add(value)

    def _meet(self, code: CodeType, named: list[Any]) -> None:
        self.codes.append(code)
        self.named += [
            value for value in named if isinstance(value, (ModuleType, type, FunctionType, BuiltinFunctionType))
        ]

    def _write(self, data: bytes | memoryview) -> None:
        pass


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def _imported_within(steps: list[dis.Instruction], package: str) -> Iterator[str]:
    """The modules that a function's own import statements may stand for."""
    module = ""
    for step in steps:
        if step.opname in ("IMPORT_NAME", "IMPORT_FROM"):
            module = step.argval if step.opname == "IMPORT_NAME" else module
            name = module if step.opname == "IMPORT_NAME" else f"{module}.{step.argval}".lstrip(".")
            yield from filter(None, [name, package and f"{package}.{name}"])


def _is_users_module(value: Any) -> bool:
    return isinstance(value, ModuleType) and not _installed_version(value.__name__)


def _installed_version(module: str) -> str | None:
    """None for the user's own code, which is hashed as it stands in memory."""
    top = module.partition(".")[0]
    if top == PACKAGE:
        return module_version(module)
    if top in sys.builtin_module_names:
        return module
    file = getattr(sys.modules.get(module), "__file__", None) or getattr(sys.modules.get(top), "__file__", None)
    if not (file and is_installed(file)):
        return None
    return f"{module} {getattr(sys.modules.get(top), '__version__', '')} {_source_version(file)}"


@cache
def _source_version(file: str) -> str:
    """An installed plug-in may have changed although its version number has not."""
    return hashlib.sha256(Path(file).read_bytes()).hexdigest() if file.endswith(".py") and Path(file).is_file() else ""
