"""Locks that the operating system frees when their process dies."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from curation_pipeline.progress import log


@contextmanager
def hold(path: Path, what: str, waiting: Callable[[], object] = tuple) -> Iterator[None]:
    """Waits for the lock, saying so if another process has it. A thread may take its own lock again.

    `waiting` is called every few seconds of the wait.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path, is_singleton=True)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        log.info("Waiting for another run or step to finish with %s", what)
    while not lock.is_locked:
        waiting()
        with suppress(Timeout):
            lock.acquire(timeout=5, poll_interval=0.25)
    try:
        yield
    finally:
        lock.release()


def is_held(path: Path) -> bool:
    """By another process or thread."""
    if not path.exists():
        return False
    try:
        with FileLock(path, is_singleton=True).acquire(timeout=0):
            return False
    except Timeout:
        return True
