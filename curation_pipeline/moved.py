"""Released modules that have moved. Each still imports, and gives the names that its successors have."""

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_PACKAGE = __name__.partition(".")[0]
MOVED: dict[str, Sequence[str]] = {
    "encoders.accelerator": ["compute.accelerator"],
    "encoders.fitting": ["encoders.resizing"],
    "encoders.heap": ["compute.heap"],
    "encoders.ray_workers": ["compute.ray_workers"],
    "encoders.workers": ["compute.workers"],
    "stages.checks": ["assets.checks"],
    "stages.conclusions": ["report.conclusions"],
    "stages.evaluation": ["evaluation.headlines", "assets.checks"],
    "stages.finetuning": ["finetune.job"],
    "stages.inputs": ["feedback.inputs"],
    "stages.judgements": ["store.schemas"],
    "stages.promotion": ["assets.checks"],
    "stages.report": ["store.layout"],
    "stages.review_queue": ["store.schemas", "mining.review_queue"],
    "stages.run": ["engine.run"],
    "stages.schemas": ["store.schemas"],
    "stages.torchrun": ["cli.torchrun"],
}


class MovedModules:
    """A finder and loader for `sys.meta_path`."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, inner = name.partition(".")
        return ModuleSpec(name, self) if package == _PACKAGE and inner in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        for home in reversed(MOVED[module.__name__.partition(".")[2]]):
            names = vars(importlib.import_module(f"{_PACKAGE}.{home}"))
            vars(module).update({name: value for name, value in names.items() if not name.startswith("_")})


def former_names(module: str, **homes: str) -> Callable[[str], Any]:
    """A `__getattr__` for a module that has lost released names. Each home is "module:name" within the package."""

    def look_up(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return pkgutil.resolve_name(f"{_PACKAGE}.{homes[name]}")

    return look_up
