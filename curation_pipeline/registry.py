"""Plug-in points."""

import pkgutil
from collections.abc import Iterator
from typing import Generic, TypeVar

from curation_pipeline.errors import ConfigError, suggest

T = TypeVar("T")


class Registry(Generic[T]):
    """Plug-ins by name. An entry given as "module:attribute" is imported on first use, so names cost no import."""

    def __init__(self, noun: str, entries: dict[str, T | str]) -> None:
        self._noun = noun
        self._entries = dict(entries)

    def register(self, name: str, entry: T | str) -> None:
        self._entries[name] = entry

    def require(self, name: str) -> None:
        if name not in self._entries:
            raise ConfigError(f"Unknown {self._noun} '{name}'. {suggest(name, self._entries)}")

    def __getitem__(self, name: str) -> T:
        self.require(name)
        entry = self._entries[name]
        if isinstance(entry, str):
            loaded: T = pkgutil.resolve_name(entry)
            self._entries[name] = loaded
            return loaded
        return entry

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __contains__(self, name: object) -> bool:
        return name in self._entries
