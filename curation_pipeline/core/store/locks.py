"""Locks that the operating system frees when their process dies."""

import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from curation_pipeline.core.errors import StoreError
from curation_pipeline.core.progress import log

_READ_ONLY = (errno.EROFS, errno.EACCES, errno.EPERM)


@contextmanager
def hold_lock(path: Path, what: str, waiting: Callable[[], object] = tuple) -> Iterator[None]:
    """Waits for the lock, saying so if another process has it. A thread may take its own lock again.

    `waiting` is called every few seconds of the wait. Raises StoreError where the lock's folder is read-only.
    """
    lock = FileLock(path, is_singleton=True)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        log.info("Waiting for another run or step to finish with %s", what)
    except OSError as error:
        if error.errno not in _READ_ONLY:
            raise
        raise StoreError(
            f"Cannot write to {path.parent}: {error.strerror}. Make it writable, or work on a copy."
        ) from None
    while not lock.is_locked:
        waiting()
        with suppress(Timeout):
            lock.acquire(timeout=5, poll_interval=0.25)
    try:
        yield
    finally:
        lock.release()


def is_lock_held(path: Path) -> bool:
    """Whether another process or thread has the lock. False where it is read-only, and so cannot be tried."""
    if not path.exists():
        return False
    try:
        with FileLock(path, is_singleton=True).acquire(timeout=0):
            return False
    except Timeout:
        return True
    except OSError as error:
        if error.errno not in _READ_ONLY:
            raise
        return False
