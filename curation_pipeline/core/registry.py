"""Registries: the named implementations of one extension point, built in or added by a user's plug-in."""

import pkgutil
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any, Generic, TypeVar

from curation_pipeline.core.hashing.code import module_version
from curation_pipeline.core.hashing.objects import object_version
from curation_pipeline.errors import ConfigError, did_you_mean

T = TypeVar("T")

REGISTERED_PLUGINS: dict[str, dict[str, Any]] = defaultdict(dict)
"""What users have registered, by the registry's noun and then by name. It is in one place, to be sent to workers."""

_import_by_name = cache(pkgutil.resolve_name)


class Registry(Generic[T]):
    """The implementations of one extension point by name, such as the kinds of feedback. Look one up with `[name]`.

    Args:
        noun: What messages call each implementation, such as "export format". No two registries share one.
        entries: The built-in implementations, by name. An entry given as "module:attribute" is imported on first use,
            so that listing the names costs no import.
    """

    def __init__(self, noun: str, entries: dict[str, T | str]) -> None:
        self.noun = noun
        self._built_in = dict(entries)

    def register(self, name: str, entry: T | str) -> None:
        """Adds a plug-in, or its "module:attribute". It takes the place of any entry that has this name."""
        REGISTERED_PLUGINS[self.noun][name] = entry

    def require(self, name: str) -> None:
        """Raises a ConfigError that suggests the nearest name, unless there is an entry with this one."""
        if name not in self:
            raise ConfigError(f"Unknown {self.noun} '{name}'. {did_you_mean(name, self)}")

    def label(self, name: str) -> str:
        """Returns what messages call an entry, such as "the strategy 'coverage'"."""
        return f"the {self.noun} '{name}'"

    def is_added(self, name: str) -> bool:
        """Returns whether this entry was added with `register`, as against built in."""
        return name in REGISTERED_PLUGINS[self.noun]

    def version(self, name: str) -> str:
        """Returns a hash that changes with the entry's code and data. A built-in entry is not imported for it.

        Raises:
            Unhashable: The entry holds something whose state cannot be read, such as a connection.
        """
        self.require(name)
        entry = self._entry(name)
        if isinstance(entry, str) and not self.is_added(name):
            module, _, _ = entry.partition(":")
            return module_version(module)
        return object_version(import_entry(entry))

    def __getitem__(self, name: str) -> T:
        self.require(name)
        return import_entry(self._entry(name))

    def __iter__(self) -> Iterator[str]:
        return iter(self._built_in | REGISTERED_PLUGINS[self.noun])

    def __contains__(self, name: object) -> bool:
        return name in self._built_in or name in REGISTERED_PLUGINS[self.noun]

    def _entry(self, name: str) -> T | str:
        return REGISTERED_PLUGINS[self.noun][name] if self.is_added(name) else self._built_in[name]


def import_entry(entry: Any) -> Any:
    """Returns the object that a "module:attribute" names. Anything but a string is returned as it is."""
    return _import_by_name(entry) if isinstance(entry, str) else entry
