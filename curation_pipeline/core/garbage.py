"""Keeping Python's collector of reference cycles from walking the libraries' objects again and again.

Dagster, torch and pyarrow leave several hundred thousand objects that live as long as the process. By default the
collector walks them all several times while they are imported, and again at exit, which takes about a second in all.
"""

import atexit
import gc
import os
import sys

from curation_pipeline.core.hashing.code import is_installed

# Young cycles, which may hold large arrays, are still freed soon: the first number is Python 3.13's default. The last
# makes a walk through all objects wait for about a million new ones.
_THRESHOLDS = (2000, 10, 50)
_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep


def collect_garbage_less_often() -> None:
    """Makes full collections rare in this process, and skips those at its exit. Thresholds that are higher stay.

    It changes the whole process, so it is for the entry points of our own, and not for a program that imports us.
    """
    gc.set_threshold(*map(max, gc.get_threshold(), _THRESHOLDS))
    atexit.register(_skip_last_collections)


def _skip_last_collections() -> None:
    """Hides all objects from the collector, unless code of the user's has run.

    Such code may have left a file open, which only the last collections would flush.
    """
    # By `__dict__`, since asking a lazy module for an attribute can import more.
    files = [str(getattr(module, "__dict__", {}).get("__file__")) for module in list(sys.modules.values())]
    others = [file for file in files if not (is_installed(file) or file.startswith(_PACKAGE_FOLDER))]
    if not any(file.endswith(".py") and os.path.isfile(file) for file in others):  # torch makes up some file names
        gc.freeze()
