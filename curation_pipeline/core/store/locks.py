"""File locks, which the operating system frees when their process dies."""

import errno
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from curation_pipeline.core.progress import activity, log
from curation_pipeline.errors import StoreError

_READ_ONLY_ERRNOS = (errno.EROFS, errno.EACCES, errno.EPERM)
_SECONDS_BETWEEN_CALLBACKS = 5
_SECONDS_BETWEEN_ATTEMPTS = 0.25


@contextmanager
def hold_lock(path: Path, what: str, waiting: Callable[[], object] | None = None) -> Iterator[None]:
    """Holds the lock file while the block lasts, waiting first if another process or thread has it.

    A thread may take a lock that it holds already.

    Args:
        what: What the lock guards, for the message that says why the run is waiting.
        waiting: Is called every few seconds of the wait.

    Raises:
        StoreError: The lock's folder is read-only.
    """
    lock = _lock_at(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        message = f"Waiting for another run or step to finish with {what}"
        log.info("%s", message)
        with activity(message):
            _wait_for(lock, waiting)
    except OSError as error:
        if error.errno not in _READ_ONLY_ERRNOS:
            raise
        raise StoreError(
            f"Cannot write to {path.parent}: {error.strerror}. Make it writable, or work on a copy."
        ) from None
    try:
        yield
    finally:
        lock.release()


def _lock_at(path: Path) -> BaseFileLock:
    """Returns this process's lock for the path. Its file stays after use, since a work folder is known by it."""
    # Only on Windows would it be deleted. Elsewhere the option would just refuse file systems that have no locks.
    return FileLock(path, is_singleton=True, preserve_lock_file=sys.platform == "win32")


def _wait_for(lock: BaseFileLock, waiting: Callable[[], object] | None) -> None:
    """Returns once it has the lock. `waiting` is called every few seconds until then."""
    while not lock.is_locked:
        if waiting is not None:
            waiting()
        with suppress(Timeout):
            lock.acquire(timeout=_SECONDS_BETWEEN_CALLBACKS, poll_interval=_SECONDS_BETWEEN_ATTEMPTS)


def is_lock_held(path: Path) -> bool:
    """Returns whether another process or thread has the lock. False where it is read-only, and so cannot be tried."""
    if not path.exists():
        return False
    try:
        with _lock_at(path).acquire(timeout=0):
            return False
    except Timeout:
        return True
    except OSError as error:
        if error.errno not in _READ_ONLY_ERRNOS:
            raise
        return False
