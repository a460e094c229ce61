"""Keeping NumPy's and SciPy's linear algebra to one thread. Each of the two brings its own copy of OpenBLAS."""

from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController


def one_blas_thread() -> AbstractContextManager[object]:
    """Runs the block's linear algebra on the calling thread.

    Within one call OpenBLAS's threads spin for each other, and no variable shortens that. Beside other work, a
    factorisation or a loop of small products then takes ten times as long as on one thread.
    """
    return _openblas_libraries().limit(limits=1)


def one_scipy_blas_thread() -> AbstractContextManager[object]:
    """Leaves the cores to NumPy's products, in a block that also makes many small calls to SciPy.

    SciPy's threads would have nothing to do but spin between those, which can nearly double the block's time.
    """
    libraries = _openblas_libraries()
    paths = [library["filepath"] for library in libraries.info()]
    scipys_paths = [path for path in paths if {"scipy", "scipy.libs"} & set(Path(path).parts[-3:])]
    return libraries.select(filepath=scipys_paths).limit(limits=1)


@cache
def _openblas_libraries() -> "ThreadpoolController":
    """Loads both copies of OpenBLAS, and returns the control of their threads. It is empty under another BLAS."""
    import scipy.linalg  # noqa: F401 (its OpenBLAS must be loaded to be found)
    from threadpoolctl import ThreadpoolController  # only here, since importing it sets a variable, in a trainer too

    return ThreadpoolController().select(internal_api="openblas")
