import json
import os
import subprocess
import sys

import psutil
import pytest

from curation_pipeline.core import threads
from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.cpu_quota import cpu_quota
from curation_pipeline.core.parallel import process_pool

SPINS = {"GOMP_SPINCOUNT", "KMP_BLOCKTIME", "OPENBLAS_THREAD_TIMEOUT"}
COUNTS = {"OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"}


def version_1(folder, quota):
    return {f"cpu/{folder}/cpu.cfs_quota_us": quota, f"cpu/{folder}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "20000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/jobs/a:b", {"jobs/cpu.max": "300000 100000", "jobs/a:b/cpu.max": "800000 100000"}, 3),
        ("0::/jobs/mine", {"jobs/other/cpu.max": "100000 100000"}, None),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/4f2a\n0::/", version_1(".", "400000"), 4),
        ("1:cpu:/job", version_1(".", "-1") | version_1("job", "200000"), 2),
        ("1:cpu:/", version_1(".", "-1"), None),
    ],
)
def test_the_quota_is_the_lowest_of_a_group_and_those_above_it(tmp_path, groups, files, expected):
    texts = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert cpu_quota(tmp_path) == expected


def test_a_system_without_control_groups_has_no_quota(tmp_path):
    assert cpu_quota(tmp_path) is None


@pytest.mark.parametrize(("quota", "cores", "variable"), [(3, 3, "3"), (None, 16, None), (64, 16, None)])
def test_threads_and_workers_keep_to_a_quota(monkeypatch, quota, cores, variable):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setattr(threads, "cpu_quota", lambda: quota)
    assert Accelerator().workers == cores
    assert threads.thread_defaults({}).get("OMP_NUM_THREADS") == variable


def test_what_the_user_has_set_stays(monkeypatch):
    monkeypatch.setattr(threads, "cpu_quota", lambda: 1)
    assert threads.thread_defaults(dict.fromkeys([*SPINS, "OMP_NUM_THREADS"], "7")) == {}
    chosen = {"OMP_WAIT_POLICY": "active", "OMP_NUM_THREADS": "7"}
    assert set(threads.thread_defaults(chosen)) == {"OPENBLAS_THREAD_TIMEOUT"}


@pytest.mark.parametrize(("set_here", "expected"), [("2", "2"), ("16", "4"), ("", "4"), ("0", "4"), ("8,2", "4")])
def test_a_worker_gets_no_more_threads_than_its_parent_has_set(monkeypatch, set_here, expected):
    for name in COUNTS:
        monkeypatch.setenv(name, set_here)
    assert threads.thread_limit(4) == dict.fromkeys(COUNTS, expected)


@pytest.mark.slow
def test_a_pools_worker_has_one_thread_and_gives_way(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "8")
    with process_pool(1, low_priority=True) as pool:
        assert pool.submit(os.getenv, "OPENBLAS_NUM_THREADS").result() == "1"
        assert psutil.Process(pool.submit(os.getpid).result()).nice() > psutil.Process().nice()


# Prints the environment at the moment when NumPy would be loaded, which every library with threads imports.
UNTIL_NUMPY = """
import json, os, sys

def report(event, arguments):
    if event == "import" and arguments[0] == "numpy":
        print(json.dumps(dict(os.environ)), flush=True)
        os._exit(0)

sys.addaudithook(report)
{statement}
import numpy
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("import curation_pipeline.cli", SPINS),
        ("import dagster._cli, curation_pipeline.definitions", SPINS),
        ("from curation_pipeline import materialize", SPINS),
        ("from curation_pipeline import load_reward", set()),
    ],
)
def test_the_spins_are_set_before_numpy_loads_but_not_for_a_trainer(statement, expected):
    environment = {name: value for name, value in os.environ.items() if name not in SPINS}
    command = [sys.executable, "-c", UNTIL_NUMPY.format(statement=statement)]
    printed = subprocess.run(command, env=environment, capture_output=True, check=True).stdout
    assert SPINS & set(json.loads(printed)) == expected
