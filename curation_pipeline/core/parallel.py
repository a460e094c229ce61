"""Working ahead of a consumer, in threads or processes, with a bound on the results that wait in memory."""

import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import islice, repeat
from typing import Any, TypeVar

from curation_pipeline.core.threads import thread_limit

T = TypeVar("T")
R = TypeVar("R")

_SECONDS_BETWEEN_PARENT_CHECKS = 0.5
_LOW_PRIORITY_NICENESS = 5


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Yields the items in lists of `size`. The last list may be shorter."""
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def map_ahead(function: Callable[[T], R], items: Iterable[T], *, workers: int, ahead: int) -> Iterator[R]:
    """Yields `function(item)` for each item, in order, computed on `workers` threads.

    At most `ahead` items are in work beyond the one that was last yielded. If the consumer stops early, those that
    have not begun are cancelled.
    """
    pool = ThreadPoolExecutor(workers)
    try:
        yield from map_ahead_on(pool, function, items, ahead)
    finally:
        pool.shutdown(cancel_futures=True)


def map_ahead_on(pool: Executor, function: Callable[[T], R], items: Iterable[T], ahead: int) -> Iterator[R]:
    """Yields `function(item)` for each item, in order, computed on this pool at most `ahead` items in advance."""
    submitted: deque[Future[R]] = deque()
    for item in items:
        submitted.append(pool.submit(function, item))
        if len(submitted) > ahead:
            yield submitted.popleft().result()
    while submitted:
        yield submitted.popleft().result()


def in_background(items: Iterable[T], ahead: int) -> Iterator[T]:
    """Yields the same items, which another thread draws from the iterable up to `ahead` in advance.

    If `items` is a generator, it is closed when this one ends.
    """
    iterator = iter(items)
    exhausted = object()
    drawn: Any = map_ahead(lambda _: next(iterator, exhausted), repeat(None), workers=1, ahead=ahead)
    try:
        while (item := next(drawn)) is not exhausted:
            yield item
    finally:
        drawn.close()  # first, since a generator cannot be closed while the thread is running it
        if hasattr(iterator, "close"):
            iterator.close()


def process_pool(
    workers: int,
    *,
    low_priority: bool = False,
    threads: int = 1,
    initializer: Callable[[], object] | None = None,
) -> Any:
    """Returns an executor of fresh interpreters that, unlike multiprocessing's, do not run the caller's script again.

    The workers end when this process dies.

    Args:
        low_priority: Whether they give way to other work, such as the threads that drive a GPU.
        threads: How many threads the numerical libraries may use in each worker.
        initializer: Runs first in each worker, also in one that the pool starts to replace one whose memory has grown.
    """
    from joblib.externals.loky import ProcessPoolExecutor

    env = thread_limit(threads)
    env["PYTHONSAFEPATH"] = "1"  # or each would import from the current folder as it starts
    arguments = (os.getpid(), low_priority, initializer)
    return ProcessPoolExecutor(workers, initializer=_start_worker, initargs=arguments, env=env)


def exit_with_parent(parent: int) -> None:
    """Makes this process end once the one with the id `parent` has ended, as when that is killed.

    An orphan would hold its device and its memory for ever.
    """
    import psutil

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)  # on Windows, `os.getppid` goes on naming a parent that has ended
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                threading.Event().wait(_SECONDS_BETWEEN_PARENT_CHECKS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def lower_priority(process_id: int) -> None:
    """Makes a process give way to other work. It does nothing if that has ended, or if the system refuses."""
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(process_id)
        if sys.platform == "win32":
            process.nice(psutil.BELOW_NORMAL_PRIORITY_CLASS)
        else:
            process.nice(process.nice() + _LOW_PRIORITY_NICENESS)


def _start_worker(parent: int, low_priority: bool, initializer: Callable[[], object] | None) -> None:
    """Runs first in each worker of a `process_pool`: ties it to its parent, sets its priority and initialises it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl+C reaches the parent too, which ends its workers in good order
    exit_with_parent(parent)
    if low_priority:
        lower_priority(os.getpid())
    if initializer is not None:
        initializer()
