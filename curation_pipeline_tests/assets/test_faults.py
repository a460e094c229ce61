"""Broken runs. `benchmarks/faults.py` does the same with real kills at random moments."""

import errno
import itertools
import os

import pytest

from curation_pipeline.encoders import shard_writer
from curation_pipeline.errors import CurationError
from curation_pipeline_tests.support.projects import Sandbox

pytestmark = pytest.mark.slow

TABLES = ("sample_losses", "hard_subset", "image_scores")
SETTINGS = {"evaluation": {"compare": False, "bootstrap": 0}, "train": {"data": "all"}}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, resnet):
    """The project `rated`, after a run that nothing disturbed."""
    box = Sandbox(tmp_path_factory.mktemp("unbroken") / "pets", resnet).with_images(15).with_feedback("rating")
    return box.set(**SETTINGS).run("image_scores")


@pytest.mark.parametrize("failing_write", [1, 9, 12, 30, 62, 75])
def test_after_a_full_disk_at_any_write_the_next_run_gives_an_unbroken_runs_results(
    rated, unbroken, monkeypatch, failing_write
):
    monkeypatch.setattr(shard_writer, "SHARD_SECONDS", 0)
    rated.set(**SETTINGS)
    writes = itertools.count(1)
    fsync = os.fsync

    def full(descriptor):
        if next(writes) >= failing_write:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(CurationError, match=r"No space left on device\. Free some space"):
        rated.materialize()
    monkeypatch.setattr(os, "fsync", fsync)
    stored = 8 * len(list(rated.root.glob("work/cache/vectors/mid-*/*-*.json")))
    project = rated.run("image_scores")
    assert project.metadata("image_embeddings")["computed"] == max(60 - stored, 0)
    assert [project.table(name) for name in TABLES] == [unbroken.table(name) for name in TABLES]
    assert not list(rated.root.glob("work/**/*.tmp"))
