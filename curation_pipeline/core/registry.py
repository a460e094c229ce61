"""Plug-in points."""

import pkgutil
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any, Generic, TypeVar

from curation_pipeline.core.errors import ConfigError, did_you_mean
from curation_pipeline.core.hashing.code import module_version
from curation_pipeline.core.hashing.objects import object_version

T = TypeVar("T")
REGISTERED_PLUGINS: dict[str, dict[str, Any]] = defaultdict(
    dict
)  # what was registered from outside, by its registry's noun
_imported = cache(pkgutil.resolve_name)


class Registry(Generic[T]):
    """Plug-ins by name. An entry given as "module:attribute" is imported on first use, so names cost no import."""

    def __init__(self, noun: str, entries: dict[str, T | str]) -> None:
        self.noun = noun
        self._built_in = dict(entries)

    def register(self, name: str, entry: T | str) -> None:
        REGISTERED_PLUGINS[self.noun][name] = entry

    def require(self, name: str) -> None:
        if name not in self:
            raise ConfigError(f"Unknown {self.noun} '{name}'. {did_you_mean(name, self)}")

    def label(self, name: str) -> str:
        return f"the {self.noun} '{name}'"

    def is_added(self, name: str) -> bool:
        return name in REGISTERED_PLUGINS[self.noun]

    def version(self, name: str) -> str:
        """Changes with the plug-in's code and data. Raises Unhashable."""
        self.require(name)
        if not self.is_added(name) and isinstance(entry := self._built_in[name], str):
            return module_version(entry.partition(":")[0])
        return object_version(self[name])

    def __getitem__(self, name: str) -> T:
        self.require(name)
        return import_entry(REGISTERED_PLUGINS[self.noun][name] if self.is_added(name) else self._built_in[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._built_in | REGISTERED_PLUGINS[self.noun])

    def __contains__(self, name: object) -> bool:
        return name in self._built_in or name in REGISTERED_PLUGINS[self.noun]


def import_entry(entry: Any) -> Any:
    return _imported(entry) if isinstance(entry, str) else entry
