"""Sending work to another process, together with the plug-ins that this one has registered."""

import inspect
import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cloudpickle

from curation_pipeline.core.errors import CurationError, first_line
from curation_pipeline.core.hashing.code import PACKAGE, is_installed
from curation_pipeline.core.progress import log
from curation_pipeline.core.registry import REGISTERED_PLUGINS, import_entry
from curation_pipeline.core.user_code import MODULE_PREFIX


def pickle_with_plugins(content: Any = None) -> bytes:
    """The user's plug-ins travel as code, so that the other process need not be able to import them."""
    plugins = {
        (noun, name): import_entry(entry)
        for noun, entries in REGISTERED_PLUGINS.items()
        for name, entry in entries.items()
    }
    packed = {}
    with _sent_as_code(list(plugins.values())):
        for (noun, name), plugin in plugins.items():
            try:
                packed[noun, name] = cloudpickle.dumps(plugin)
            except (pickle.PicklingError, TypeError) as error:
                log.warning("The %s '%s' cannot be sent to other processes: %s.", noun, name, first_line(error))
        try:
            return pickle.dumps(([f for f in sys.path if not is_installed(f)], packed, cloudpickle.dumps(content)))
        except (pickle.PicklingError, TypeError) as error:
            raise CurationError(
                f"Your function or source cannot be sent to a worker: {first_line(error)}. Make that object in "
                "the function that uses it, or run without workers."
            ) from None


def unpickle_with_plugins(parcel: bytes) -> Any:
    """Registers the plug-ins here, and returns the content."""
    folders, plugins, content = pickle.loads(parcel)
    sys.path += [folder for folder in folders if folder not in sys.path]
    for (noun, name), plugin in plugins.items():
        REGISTERED_PLUGINS[noun][name] = pickle.loads(plugin)
    return pickle.loads(content)


@contextmanager
def _sent_as_code(plugins: list[Any]) -> Iterator[None]:
    homes = {(own if inspect.isclass(own) or inspect.isfunction(own) else type(own)).__module__ for own in plugins}
    modules = [
        module
        for name, module in list(sys.modules.items())
        if (name in homes or name.startswith(MODULE_PREFIX))
        and name.partition(".")[0] != PACKAGE
        and not is_installed(getattr(module, "__file__", None) or "<frozen>")
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
