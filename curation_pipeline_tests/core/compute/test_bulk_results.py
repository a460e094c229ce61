"""Results with much data, from worker processes and from the threads that stand in for them."""

import os
import signal
from functools import partial

import numpy as np
import pytest

from curation_pipeline.core.compute import bulk_results
from curation_pipeline.core.compute.bulk_results import map_in_processes
from curation_pipeline_tests.support.workers import wait_for_worker_processes

# More jobs than slots, and later ones with less data than a slot held before.
JOBS = [[200_000, 0, 7], [], *([size, 1] for size in range(12, 0, -1)), []]


def counted_bytes(size, fatal_size=None, parent=None):
    """Returns the id of the process and `size` bytes. A worker process dies of the `fatal_size`."""
    if size == fatal_size and os.getpid() != parent:
        os._exit(1)
    return os.getpid(), np.arange(size, 2 * size).astype(np.uint8)


def processes_of_sound_results(function):
    results = list(map_in_processes(function, JOBS, workers=1))
    expected = [[counted_bytes(size)[1] for size in job] for job in JOBS]
    np.testing.assert_equal([[data for _, data in job] for job in results], expected)
    return [process for job in results for process, _ in job]


@pytest.mark.slow
@pytest.mark.parametrize("has_memory_files", [True, False], ids=["Linux", "elsewhere"])
def test_processes_return_every_result_in_order(monkeypatch, has_memory_files):
    if not has_memory_files:
        monkeypatch.delattr(os, "memfd_create", raising=False)
    wait_for_worker_processes(monkeypatch)
    assert os.getpid() not in processes_of_sound_results(counted_bytes)


@pytest.mark.slow
def test_threads_take_over_from_a_process_that_dies(monkeypatch, caplog):
    wait_for_worker_processes(monkeypatch)
    processes = processes_of_sound_results(partial(counted_bytes, fatal_size=9, parent=os.getpid()))
    assert processes[0] != processes[-1] == os.getpid()
    assert caplog.text.count("Going on with threads") == 1


def interrupted_counted_bytes(size):
    signal.raise_signal(signal.SIGINT)
    return counted_bytes(size)


@pytest.mark.slow
def test_ctrl_c_is_left_to_the_parent(monkeypatch):
    wait_for_worker_processes(monkeypatch)
    try:
        assert os.getpid() not in processes_of_sound_results(interrupted_counted_bytes)
    except KeyboardInterrupt:  # which would end the whole test run
        pytest.fail("A worker was interrupted")


def test_threads_do_the_work_where_there_is_no_shared_memory(monkeypatch, caplog):
    def refuse(*_):
        raise OSError("no room")

    monkeypatch.setattr(bulk_results, "_create_slots", refuse)
    assert set(processes_of_sound_results(counted_bytes)) == {os.getpid()}
    assert caplog.text.count("no room") == 1


def test_no_process_is_started_for_empty_jobs(monkeypatch):
    monkeypatch.delattr(bulk_results, "process_pool")
    assert list(map_in_processes(counted_bytes, [[]] * 9, workers=1)) == [[]] * 9
