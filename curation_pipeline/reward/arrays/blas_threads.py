"""Keeping the BLAS libraries of NumPy and SciPy to one thread, where more would only wait for each other.

Each of the two wheels brings a library with its own threads, which *spin* between calls: they poll, and keep their
cores. Beside other work, a call can then lose milliseconds until all of its threads have run.
"""

from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path

import scipy.linalg  # noqa: F401 (it loads both libraries, which are looked for only once)
from threadpoolctl import ThreadpoolController


def one_blas_thread() -> AbstractContextManager[object]:
    """Runs the block's linear algebra on the calling thread. That suits many products of a few milliseconds."""
    return _blas_libraries().limit(limits=1)


def one_scipy_blas_thread() -> AbstractContextManager[object]:
    """Leaves all cores to NumPy's products, in a block that also makes many small calls to SciPy."""
    return _scipys_libraries().limit(limits=1)


@cache
def _blas_libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def _scipys_libraries() -> ThreadpoolController:
    """Returns the BLAS library that SciPy's wheels bring, if they do."""
    libraries = _blas_libraries()
    paths = [library["filepath"] for library in libraries.info()]
    return libraries.select(filepath=[path for path in paths if {"scipy", "scipy.libs"} & set(Path(path).parts[-3:])])
