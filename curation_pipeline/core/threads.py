"""The environment variables that say how many threads the numerical libraries start, and how those wait for work.

A library reads them once, as it is loaded. So each way into a run (`cli`, `definitions` and `orchestration`) sets
`thread_defaults` before its other imports, and its child processes inherit them. A trainer that imports only
`load_reward` passes none of those, and its environment stays as it is.
"""

import os
from collections.abc import Mapping

from curation_pipeline.core.cpu_quota import cpu_quota

# torch (with MKL and oneDNN), OpenBLAS and Arrow follow the first, and OpenVINO is given torch's number. The others
# take precedence in their own library. The tokenizers, which are written in Rust, read a CPU quota by themselves.
_OPENMP_THREADS = "OMP_NUM_THREADS"
_THREAD_COUNTS = (_OPENMP_THREADS, "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")

# A thread that waits for work, or for the rest of its team, first *spins*: it polls, and keeps its core. By default it
# does so for 5 to 200 ms. Beside other work, that is the core that the awaited thread needs, and a run slows down many
# times over. These spins are long enough to bridge the gap between two operations, so a quiet machine loses nothing.
_SHORT_OPENMP_SPINS = {
    "GOMP_SPINCOUNT": "2000",  # GNU's runtime, on Linux: polls, of about 25 ns each
    "KMP_BLOCKTIME": "1",  # Intel's and LLVM's, on Windows and macOS: milliseconds
}
_SHORT_OPENBLAS_SPIN = {"OPENBLAS_THREAD_TIMEOUT": "18"}  # 2**18 processor cycles, or about 0.1 ms


def usable_cores() -> int:
    """Returns how many CPU cores this process can keep busy: those that it may run on, within any CPU quota."""
    cores = _permitted_cores()
    return min(cores, cpu_quota() or cores)


def thread_defaults(environment: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables to add to `environment`, so that threads share the machine well and keep to a CPU quota.

    What the user has set is left out. With no quota, each library counts the cores for itself.
    """
    defaults = dict(_SHORT_OPENBLAS_SPIN)
    if "OMP_WAIT_POLICY" not in environment:  # which the spins would override
        defaults |= _SHORT_OPENMP_SPINS
    cores = usable_cores()
    if cores < _permitted_cores():
        defaults[_OPENMP_THREADS] = str(cores)
    return {name: value for name, value in defaults.items() if name not in environment}


def thread_limit(threads: int) -> dict[str, str]:
    """Returns the variables that keep a worker to so many threads, or to fewer where this process has fewer set."""
    numbers_set = [int(os.environ[name]) for name in _THREAD_COUNTS if os.environ.get(name, "").isdecimal()]
    lowest = min([threads, *filter(None, numbers_set)])  # to the libraries, 0 is the same as not set
    return dict.fromkeys(_THREAD_COUNTS, str(lowest))


def _permitted_cores() -> int:
    """Returns how many cores this process may run on. On Linux that can be fewer than the machine has."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
