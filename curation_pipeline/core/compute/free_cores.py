"""Keeping the threads of NumPy, SciPy and torch to the cores that other programs leave free.

Fitting is many short operations, and each waits for its slowest thread. If one thread has to share a core, torch's take
three times as long as on a single thread. SciPy's factorisations take ten times as long, since within one call the
threads of its library OpenBLAS spin, and no variable shortens that.
"""

import math
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import psutil

from curation_pipeline.core.compute.blas_threads import openblas_libraries
from curation_pipeline.core.threads import is_thread_count_chosen, permitted_cores

_MIN_SECONDS_MEASURED = 0.25  # the system counts a core's time in steps of 10 ms or more
_NEGLIGIBLE_LOAD = 0.4  # in cores. A desktop or Dagster's UI stays under it, and costs no thread


class _Reading(NamedTuple):
    clock_seconds: float
    cpu_seconds_of_others: float


class LoadMeter:
    """Measures how many of this process's cores other programs keep busy."""

    def __init__(self) -> None:
        self._last_reading = _take_reading()
        self._busy_cores = 0

    def busy_cores(self) -> int:
        """Returns their average since the last call, as a whole number. One soon after another repeats its result."""
        reading = _take_reading()
        elapsed = reading.clock_seconds - self._last_reading.clock_seconds
        if elapsed >= _MIN_SECONDS_MEASURED:
            load = (reading.cpu_seconds_of_others - self._last_reading.cpu_seconds_of_others) / elapsed
            self._busy_cores = max(math.ceil(load - _NEGLIGIBLE_LOAD), 0)
            self._last_reading = reading
        return self._busy_cores


def _take_reading() -> _Reading:
    """Returns the time, and the CPU time that this process's cores have spent on anything but it and its workers."""
    permitted = permitted_cores()
    times_by_core = enumerate(psutil.cpu_times(percpu=True))
    of_all = sum(_seconds_worked(times) for core, times in times_by_core if core in permitted)
    ours = os.times()
    of_this_process = ours.user + ours.system + ours.children_user + ours.children_system
    return _Reading(time.monotonic(), of_all - of_this_process)


def _seconds_worked(times: Any) -> float:
    """Returns the time that one core has spent on programs, from its `psutil.cpu_times`."""
    return times.user + times.system + getattr(times, "nice", 0)  # Windows counts low priorities under `user`


_METER = LoadMeter()  # it starts on import, so that the first step has a measurement too
_torch_limit = ExitStack()  # closing it gives torch its threads back


@contextmanager
def threads_on_free_cores() -> Iterator[None]:
    """Gives the libraries no more threads, while the block lasts, than there were free cores just before it.

    It does nothing on a quiet machine, or if the user has set a number of threads. torch is limited only if it is
    loaded already.
    """
    busy_cores = 0 if is_thread_count_chosen() else _METER.busy_cores()
    if not busy_cores:
        yield
        return
    free_cores = max(len(permitted_cores()) - busy_cores, 1)
    openblas = openblas_libraries()
    openblas_threads = min([free_cores, *(library["num_threads"] for library in openblas.info())])
    with openblas.limit(limits=openblas_threads), _torch_limit:
        torch = sys.modules.get("torch")
        if torch and torch.get_num_threads() > free_cores:
            _torch_limit.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(free_cores)
        yield


def lift_torch_limit() -> None:
    """Gives torch all its threads for the rest of a `threads_on_free_cores` block, as an encoder should have them.

    An encoder's operations are long enough to share a core well, and its work may outlast the other programs by hours.
    """
    _torch_limit.close()
