from types import SimpleNamespace

import pytest
import scipy.linalg  # noqa: F401 (loads its OpenBLAS)
import torch
from threadpoolctl import ThreadpoolController

from curation_pipeline.core.compute import free_cores
from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.config.compute import ComputeSettings


@pytest.fixture
def work(monkeypatch):
    """A machine of four cores, of which this process may use three. Returns a function that lets time pass on it."""
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    clock = SimpleNamespace(seconds=0)
    cores = [SimpleNamespace(user=0, system=0) for _ in range(4)]
    ours = SimpleNamespace(user=0, system=0, children_user=0, children_system=0)
    monkeypatch.setattr(free_cores, "permitted_cores", lambda: {0, 1, 2})
    monkeypatch.setattr(free_cores, "psutil", SimpleNamespace(cpu_times=lambda percpu: cores))
    monkeypatch.setattr(free_cores, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    monkeypatch.setattr(free_cores, "os", SimpleNamespace(times=lambda: ours))
    monkeypatch.setattr(free_cores, "_METER", free_cores.LoadMeter())

    def let_pass(seconds, load_by_core, this_process=0, its_workers=0):
        clock.seconds += seconds
        for core, load in zip(cores, load_by_core, strict=True):
            core.user += load * seconds
        ours.user += this_process * seconds
        ours.children_user += its_workers * seconds

    return let_pass


def test_only_other_programs_on_the_permitted_cores_count(work):
    work(2, [1, 1, 1, 1], this_process=1, its_workers=1.8)
    assert free_cores._METER.busy_cores() == 0
    work(2, [1, 1, 0.9, 0], this_process=1)
    assert free_cores._METER.busy_cores() == 2
    work(0.01, [0, 0, 0, 0])  # too short to tell
    assert free_cores._METER.busy_cores() == 2
    work(1, [0, 0, 0, 0])
    assert free_cores._METER.busy_cores() == 0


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
def test_threads_are_only_ever_lowered_and_then_restored(work, monkeypatch, before, load_by_core, environment, during):
    libraries = ThreadpoolController().select(internal_api="openblas")
    if not libraries.info():
        pytest.skip("NumPy and SciPy use another BLAS here")
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    work(1, load_by_core)
    with libraries.limit(limits=before):
        with free_cores.threads_on_free_cores():
            assert {library["num_threads"] for library in libraries.info()} == {during}
        assert {library["num_threads"] for library in libraries.info()} == {before}


def test_torch_is_limited_until_the_step_ends_or_loads_an_encoder(work, monkeypatch):
    counts = [3]
    monkeypatch.setattr(torch, "set_num_threads", counts.append)
    monkeypatch.setattr(torch, "get_num_threads", lambda: counts[-1])
    work(1, [1, 0, 0, 0])
    with free_cores.threads_on_free_cores():
        assert counts == [3, 2]
    assert counts == [3, 2, 3]
    with free_cores.threads_on_free_cores(), Accelerator(ComputeSettings(device="cpu")) as accelerator:
        accelerator.load_encoder(SimpleNamespace(stamp=str, load=torch.nn.Identity))
        assert counts == [3, 2, 3, 2, 3]
