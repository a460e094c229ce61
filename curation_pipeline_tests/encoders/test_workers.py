"""Several processes, and Ray, give the results of a single process."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from curation_pipeline_tests.encoders.ray_cases import vectors
from curation_pipeline_tests.support.projects import REPOSITORY

pytestmark = pytest.mark.slow


def test_two_local_processes(rated):
    expected = vectors(rated.run("image_embeddings"))
    shared = rated.run("image_embeddings", workdir="two", compute={"processes": 2, "device": "cpu"})
    np.testing.assert_allclose(vectors(shared), expected, atol=2e-3)


def test_the_ray_cases_pass_in_a_process_of_their_own(tmp_path):
    cases = Path(__file__).with_name("ray_cases.py")
    command = [sys.executable, "-m", "pytest", str(cases), "-p", "no:cacheprovider", "--basetemp", tmp_path / "cases"]
    result = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, timeout=1200)
    assert result.returncode == 0, result.stdout + result.stderr
