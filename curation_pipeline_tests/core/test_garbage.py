"""The collector's settings for our own processes."""

import subprocess
import sys

import pytest

from curation_pipeline_tests.support.projects import REPOSITORY

pytestmark = pytest.mark.slow

PROGRAM = """
import atexit, gc, pathlib, sys
from curation_pipeline.core.garbage import collect_garbage_less_often
atexit.register(lambda: print(gc.get_threshold()[0], gc.get_freeze_count() > 0))
gc.set_threshold(9000)
collect_garbage_less_often()
"""
USERS_FILE = """
def in_a_cycle_with_the_globals(): ...
log = open(__file__ + ".log", "w")
log.write("kept")
"""


def run(more_code=""):
    return subprocess.check_output([sys.executable, "-c", PROGRAM + more_code], cwd=REPOSITORY, text=True).split()


def test_the_last_collections_are_skipped_and_a_higher_threshold_stays():
    assert run() == ["9000", "True"]


def test_a_file_that_the_users_code_leaves_open_is_still_flushed(tmp_path):
    (tmp_path / "scorer.py").write_text(USERS_FILE)
    run(f"sys.path.append({str(tmp_path)!r})\nimport scorer")
    assert (tmp_path / "scorer.py.log").read_text() == "kept"
