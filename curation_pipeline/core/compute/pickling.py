"""Sending an object to another process, together with the plug-ins that this process has registered."""

import inspect
import pickle
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import cloudpickle

from curation_pipeline.core.hashing.code import PACKAGE, is_installed
from curation_pipeline.core.progress import log
from curation_pipeline.core.registry import REGISTERED_PLUGINS, import_entry
from curation_pipeline.core.user_code import MODULE_PREFIX
from curation_pipeline.errors import CurationError, first_line

_PluginKey = tuple[str, str]  # its registry's noun, and its name


def pickle_with_plugins(content: Any = None) -> bytes:
    """Returns the content as bytes, with the registered plug-ins and the user's folders from `sys.path`.

    The user's functions and classes travel as code, so that the other process need not be able to import them. A
    plug-in that cannot be pickled is left out with a warning, since the work may not need it.

    Raises:
        CurationError: The content cannot be pickled.
    """
    plugins = {
        (noun, name): import_entry(entry)
        for noun, entries in REGISTERED_PLUGINS.items()
        for name, entry in entries.items()
    }
    user_folders = [folder for folder in sys.path if not is_installed(folder)]
    with _pickling_user_modules_by_value(plugins.values()):
        pickled_plugins = _pickle_each(plugins)
        try:
            pickled_content = cloudpickle.dumps(content)
        except (pickle.PicklingError, TypeError) as error:
            raise CurationError(
                f"Your function or source cannot be sent to a worker: {first_line(error)}. Make that object in "
                "the function that uses it, or run without workers."
            ) from None
    # The parts are pickled apart, since they can be unpickled only once the folders are in `sys.path`.
    return pickle.dumps((user_folders, pickled_plugins, pickled_content))


def unpickle_with_plugins(data: bytes) -> Any:
    """Returns the content from `pickle_with_plugins`, after registering the sender's plug-ins in this process."""
    user_folders, pickled_plugins, pickled_content = pickle.loads(data)
    sys.path += [folder for folder in user_folders if folder not in sys.path]
    for (noun, name), pickled_plugin in pickled_plugins.items():
        REGISTERED_PLUGINS[noun][name] = pickle.loads(pickled_plugin)
    return pickle.loads(pickled_content)


def _pickle_each(plugins: dict[_PluginKey, Any]) -> dict[_PluginKey, bytes]:
    """Pickles each plug-in that can be pickled, and warns of the others."""
    pickled = {}
    for (noun, name), plugin in plugins.items():
        try:
            pickled[noun, name] = cloudpickle.dumps(plugin)
        except (pickle.PicklingError, TypeError) as error:
            log.warning("The %s '%s' cannot be sent to other processes: %s.", noun, name, first_line(error))
    return pickled


@contextmanager
def _pickling_user_modules_by_value(plugins: Iterable[Any]) -> Iterator[None]:
    """Makes cloudpickle write out the code of the user's modules, where it would only name them.

    Those are the files that a project has loaded and the modules that define the plug-ins, unless they are installed.
    """
    plugin_modules = {_defining_module(plugin) for plugin in plugins}
    user_modules = [
        module
        for name, module in list(sys.modules.items())
        if (name in plugin_modules or name.startswith(MODULE_PREFIX))
        and name.partition(".")[0] != PACKAGE
        and not is_installed(getattr(module, "__file__", None) or "<frozen>")
    ]
    for module in user_modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in user_modules:
            cloudpickle.unregister_pickle_by_value(module)


def _defining_module(plugin: Any) -> str:
    """Returns the name of the module that defines a class or a function, or else the object's class."""
    if inspect.isclass(plugin) or inspect.isfunction(plugin):
        return plugin.__module__
    return type(plugin).__module__
