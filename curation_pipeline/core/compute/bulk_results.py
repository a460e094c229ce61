"""Running jobs in worker processes whose results hold much data, such as the bytes or the pixels of images.

A pipe delivers 64 KB at a time, and the receiver needs Python's global lock for each piece, which starves the thread
that drives a GPU. So a worker writes a job's data to a file in shared memory, a *slot*, and one read takes it all.
This module imports no torch, so that the workers start quickly.
"""

import os
import tempfile
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from curation_pipeline.core.parallel import process_pool
from curation_pipeline.core.progress import log
from curation_pipeline.errors import first_line

T = TypeVar("T")
R = TypeVar("R")

BulkResult = tuple[R, np.ndarray]
"""A small result of any type, and the data that goes with it: uint8 [bytes]."""
Allocate = Callable[[int], np.ndarray]
"""Returns a new uint8 array of the given length."""

NO_DATA = np.empty(0, np.uint8)
_JOBS_WHILE_PROCESSES_START = 3  # more threads would only take the global lock from each other


def map_in_processes(
    function: Callable[[T], BulkResult[R]], jobs: Iterable[Sequence[T]], workers: int, allocate: Allocate | None = None
) -> Generator[list[BulkResult[R]], None, None]:
    """Yields, job by job and in order, `function(item)` for each of the job's items, computed ahead of their use.

    The processes are started for the first job that has an item. Threads do the work until they are ready, and also
    from then on if they fail. So `function` must be safe to run twice on an item.

    Args:
        function: Does one item. It must be importable by a worker.
        jobs: The items, in portions that are each worth a message to a worker.
        workers: The number of processes. They give way to other work, such as the threads that drive a GPU.
        allocate: Makes the array that a job's data is read into. By default it is in ordinary memory.
    """
    with ExitStack() as cleanup:
        runner = _JobRunner(function, workers, allocate or partial(np.empty, dtype=np.uint8), cleanup)
        started: deque[_StartedJob[T]] = deque()
        for items in jobs:
            started.append(runner.start(items))
            while len(started) >= runner.max_started_jobs:
                yield runner.finish(started.popleft())
        while started:
            yield runner.finish(started.popleft())


class _StartedJob(NamedTuple, Generic[T]):
    """A job under way. `slot` is the path of its slot if it went to a process, and `future` is None if it is empty."""

    items: Sequence[T]
    future: Future[Any] | None = None
    slot: str | None = None


class _JobRunner(Generic[T, R]):
    """Starts each job in a process if those are ready, and otherwise in a thread. `cleanup` ends them all."""

    def __init__(
        self, function: Callable[[T], BulkResult[R]], workers: int, allocate: Allocate, cleanup: ExitStack
    ) -> None:
        self._function = function
        self._workers = workers
        self._allocate = allocate
        self._cleanup = cleanup
        self._slot_count = 2 * workers + 2  # so that each worker has its next job waiting
        self._free_slots: deque[str] = deque()
        self._threads = ThreadPoolExecutor(workers)
        cleanup.callback(self._threads.shutdown, cancel_futures=True)
        self._processes: Any = None
        self._warm_up: Future[Any] | None = None
        self._have_processes_failed = False

    @property
    def max_started_jobs(self) -> int:
        """How many jobs may be started and not yet finished."""
        is_starting = self._warm_up is not None and not self._warm_up.done()
        return _JOBS_WHILE_PROCESSES_START if is_starting else self._slot_count

    def start(self, items: Sequence[T]) -> _StartedJob[T]:
        """Starts a job, which must be passed to `finish` later."""
        if not items:
            return _StartedJob(items)
        if not self._have_processes_failed:
            try:
                self._warm_up = self._warm_up or self._start_processes()
                if self._warm_up.done():
                    slot = self._free_slots.popleft()
                    return _StartedJob(items, self._processes.submit(_fill_slot, self._function, items, slot), slot)
            except (BrokenExecutor, OSError) as error:
                self._give_up_processes(error)
        return _StartedJob(items, self._threads.submit(self._run_here, items))

    def finish(self, job: _StartedJob[T]) -> list[BulkResult[R]]:
        """Waits for a job, and returns its results."""
        if job.future is None:
            return []
        if job.slot is None:
            return job.future.result()
        try:
            return _read_slot(job.slot, job.future.result(), self._allocate)
        except (BrokenExecutor, OSError) as error:
            self._give_up_processes(error)
            return self._run_here(job.items)
        finally:
            self._free_slots.append(job.slot)

    def _start_processes(self) -> Future[Any]:
        """Returns a future that is done once the first worker has started and has imported the function."""
        self._free_slots.extend(_create_slots(self._slot_count, self._cleanup))
        import_function = partial(id, self._function)  # does nothing, but a worker has to import what it is sent
        self._processes = process_pool(self._workers, low_priority=True, initializer=import_function)
        self._cleanup.callback(self._processes.shutdown, kill_workers=True)
        return self._processes.submit(int)

    def _give_up_processes(self, error: Exception) -> None:
        if not self._have_processes_failed:
            log.warning("The worker processes failed (%s). Going on with threads.", first_line(error))
        self._have_processes_failed = True

    def _run_here(self, items: Sequence[T]) -> list[BulkResult[R]]:
        return [self._function(item) for item in items]


def _create_slots(count: int, cleanup: ExitStack) -> list[str]:
    """Returns the paths of `count` slots, which other processes can open, and which last until `cleanup` is closed.

    On Linux they have no names: so they take no room in a container's small /dev/shm, and a killed run leaves nothing.
    """
    if not hasattr(os, "memfd_create"):
        folder = cleanup.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        files = [Path(folder, str(number)) for number in range(count)]
        for file in files:
            file.touch()
        return list(map(str, files))
    paths = []
    for _ in range(count):
        descriptor = os.memfd_create("curation-slot")
        cleanup.callback(os.close, descriptor)
        paths.append(f"/proc/{os.getpid()}/fd/{descriptor}")
    return paths


def _fill_slot(function: Callable[[T], BulkResult[R]], items: Sequence[T], slot: str) -> list[tuple[R, int]]:
    """In a worker: does a job, and writes its data end to end to the slot. Returns each result and its data's length.

    It uses plain writes, since mapped pages would count as this worker's memory and get it restarted.
    """
    results = []
    with open(slot, "r+b") as file:  # not emptied, so that its pages are used again
        for item in items:
            result, data = function(item)
            results.append((result, file.write(data.data)))
    return results


def _read_slot(slot: str, results: Sequence[tuple[R, int]], allocate: Allocate) -> list[BulkResult[R]]:
    """Returns the results of `_fill_slot`, each with its data as a view into one copy of the slot."""
    content = allocate(sum(length for _, length in results))
    with open(slot, "rb") as file:
        file.readinto(content.data)
    with_data = []
    start = 0
    for result, length in results:
        with_data.append((result, content[start : start + length]))
        start += length
    return with_data
