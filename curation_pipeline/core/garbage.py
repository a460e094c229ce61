"""Keeping Python's collector of reference cycles from walking the libraries' objects again and again.

Dagster, torch and pyarrow leave about a million objects that live as long as the process. By default the collector
walks them all several times while they are imported, and several times more at exit, which takes about a second.
"""

import atexit
import gc

# Young cycles, which may hold large arrays, are still freed soon: the first number is Python 3.13's default. The last
# makes a walk through all objects wait for about a million new ones.
_THRESHOLDS = (2000, 10, 50)


def collect_garbage_less_often() -> None:
    """Makes full collections rare in this process, and skips those at its exit. Thresholds that are higher stay.

    It changes the whole process, so it is for the entry points of our own, and not for a program that imports us.
    """
    gc.set_threshold(*map(max, gc.get_threshold(), _THRESHOLDS))
    atexit.register(gc.freeze)
