"""Stopping in good order on Ctrl+C, or when the process is asked to end.

The first signal raises KeyboardInterrupt, and on its way up the work in hand is saved. A second one would break off
that saving, so it is ignored for a while. After that, it ends the process at once.
"""

import atexit
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

INTERRUPTED_EXIT_CODE = 130  # what a shell reports for a program that Ctrl+C has ended
SECONDS_TO_SAVE = 10  # a batch that is under way must end, and a shard of vectors be written
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class _State:
    """What this process knows of its signals."""

    stops_in_order = False
    is_deferred = False
    requested_at: float | None = None  # by the monotonic clock


@contextmanager
def stopping_in_order() -> Iterator[None]:
    """Handles the signals as this module describes: while the block lasts, and after a signal until the process ends.

    It does nothing outside the main thread, which alone gets signals.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier_handlers = {number: signal.signal(number, _on_signal) for number in _SIGNALS}
    _State.stops_in_order = True
    try:
        yield
    finally:
        _State.stops_in_order = False
        if _State.requested_at is None:
            for number, handler in earlier_handlers.items():
                signal.signal(number, handler)
        else:  # Python drops its handlers as it shuts down, and a signal would then change the exit status
            for number in _SIGNALS:
                atexit.register(signal.signal, number, signal.SIG_IGN)


@contextmanager
def interruptible() -> Iterator[None]:
    """Within `stopping_in_order`, takes the signals back from a library that has set handlers of its own.

    Once a stop is requested, the block ends with KeyboardInterrupt, even if the code in it has swallowed that or has
    turned it into another error. Outside `stopping_in_order` this does nothing.
    """
    if not _State.stops_in_order or threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier_handlers = {number: signal.signal(number, _on_signal) for number in _SIGNALS}
    try:
        if seconds_since_stop_request() is not None:
            raise KeyboardInterrupt
        yield
    finally:
        for number, handler in earlier_handlers.items():
            signal.signal(number, handler)
        if seconds_since_stop_request() is not None:
            raise KeyboardInterrupt


@contextmanager
def deferring_interrupt() -> Iterator[Callable[[], bool]]:
    """Holds back the KeyboardInterrupt of `stopping_in_order` until the block ends, for work with safe points.

    Yields a function that says whether a stop is requested. The block should then save its work and end.
    """
    _State.is_deferred = True
    try:
        yield lambda: _State.requested_at is not None
    finally:
        _State.is_deferred = False
    if _State.requested_at is not None:
        raise KeyboardInterrupt


def seconds_since_stop_request() -> float | None:
    """Returns how long ago the first signal came, or None if none has."""
    requested_at = _State.requested_at
    return None if requested_at is None else time.monotonic() - requested_at


def _on_signal(*_: object) -> None:
    seconds = seconds_since_stop_request()
    if seconds is None:
        _State.requested_at = time.monotonic()
        if not _State.is_deferred:
            raise KeyboardInterrupt
    elif seconds > SECONDS_TO_SAVE:
        os._exit(INTERRUPTED_EXIT_CODE)
