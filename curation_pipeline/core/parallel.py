"""Working ahead of a consumer, in threads or processes."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from itertools import islice
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_ahead(function: Callable[[T], R], items: Iterable[T], *, workers: int, ahead: int) -> Iterator[R]:
    """Like `map`, in order, with at most `ahead` results waiting."""
    pool = ThreadPoolExecutor(workers)
    try:
        yield from map_ahead_on(pool, function, items, ahead)
    finally:
        pool.shutdown(cancel_futures=True)


def map_ahead_on(pool: Executor, function: Callable[[T], R], items: Iterable[T], ahead: int) -> Iterator[R]:
    running: deque[Future[R]] = deque()
    for item in items:
        running.append(pool.submit(function, item))
        if len(running) > ahead:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


def in_background(items: Iterable[T], ahead: int) -> Iterator[T]:
    """The same items, made in another thread."""
    iterator, end = iter(items), object()
    results: Any = map_ahead(lambda _: next(iterator, end), iter(int, 1), workers=1, ahead=ahead)
    try:
        while (item := next(results)) is not end:
            yield item
    finally:
        results.close()
        getattr(iterator, "close", tuple)()


def process_pool(
    workers: int, *, low_priority: bool = False, env: dict[str, str] | None = None, start: Callable[[], object] = tuple
) -> Any:
    """Fresh interpreters that, unlike multiprocessing's, do not run the caller's script again.

    `low_priority` ones give way to the threads that drive a GPU. `start` runs first in each, also in one that the pool
    starts to replace another whose memory has grown.
    """
    from joblib.externals.loky import ProcessPoolExecutor

    env = {"PYTHONSAFEPATH": "1", **(env or {})}  # or each would import from the current folder as it starts
    return ProcessPoolExecutor(workers, initializer=_start_worker, initargs=(os.getpid(), low_priority, start), env=env)


def exit_with_parent(parent: int) -> None:
    """Ends this process when its parent is killed, so that it holds no device or memory for ever."""

    def watch() -> None:
        while os.getppid() == parent:
            threading.Event().wait(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _start_worker(parent: int, low_priority: bool, start: Callable[[], object]) -> None:
    if os.name == "posix":
        exit_with_parent(parent)
        os.nice(5 if low_priority else 0)
    start()
