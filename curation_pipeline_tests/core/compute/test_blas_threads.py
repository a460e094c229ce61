from types import SimpleNamespace

import pytest
import scipy.linalg  # noqa: F401 (loads its OpenBLAS)
from threadpoolctl import ThreadpoolController

from curation_pipeline.core.compute import blas_threads


@pytest.fixture
def work(monkeypatch):
    """A machine of four cores, of which this process may use three. Returns a function that lets time pass on it."""
    clock = SimpleNamespace(seconds=0)
    cores = [SimpleNamespace(user=0, system=0) for _ in range(4)]
    ours = SimpleNamespace(user=0, system=0, children_user=0, children_system=0)
    monkeypatch.setattr(blas_threads, "permitted_cores", lambda: {0, 1, 2})
    monkeypatch.setattr(blas_threads, "psutil", SimpleNamespace(cpu_times=lambda percpu: cores))
    monkeypatch.setattr(blas_threads, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    monkeypatch.setattr(blas_threads, "os", SimpleNamespace(times=lambda: ours, environ={}))
    monkeypatch.setattr(blas_threads, "_METER", blas_threads.LoadMeter())

    def let_pass(seconds, load_by_core, this_process=0, its_workers=0):
        clock.seconds += seconds
        for core, load in zip(cores, load_by_core, strict=True):
            core.user += load * seconds
        ours.user += this_process * seconds
        ours.children_user += its_workers * seconds

    return let_pass


def test_only_other_programs_on_the_permitted_cores_count(work):
    work(2, [1, 1, 1, 1], this_process=1, its_workers=1.8)
    assert blas_threads._METER.busy_cores() == 0
    work(2, [1, 1, 0.9, 0], this_process=1)
    assert blas_threads._METER.busy_cores() == 2
    work(0.01, [0, 0, 0, 0])  # too short to tell
    assert blas_threads._METER.busy_cores() == 2
    work(1, [0, 0, 0, 0])
    assert blas_threads._METER.busy_cores() == 0


@pytest.mark.parametrize(
    ("before", "load_by_core", "environment", "during"),
    [
        (2, [0, 0, 0, 0], {}, 2),
        (2, [1, 1, 0, 0], {}, 1),
        (2, [1, 1, 1, 1], {}, 1),
        (1, [1, 0, 0, 0], {}, 1),
        (2, [1, 1, 0, 0], {"OPENBLAS_NUM_THREADS": "2"}, 2),
    ],
)
def test_threads_are_only_ever_lowered_and_then_restored(work, before, load_by_core, environment, during):
    libraries = ThreadpoolController().select(internal_api="openblas")
    if not libraries.info():
        pytest.skip("NumPy and SciPy use another BLAS here")
    blas_threads.os.environ = environment
    work(1, load_by_core)
    with libraries.limit(limits=before):
        with blas_threads.blas_on_free_cores():
            assert {library["num_threads"] for library in libraries.info()} == {during}
        assert {library["num_threads"] for library in libraries.info()} == {before}
