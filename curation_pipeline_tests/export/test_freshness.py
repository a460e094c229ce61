"""An export is refused, or its table made again, when the settings, the labels or the checkpoint have changed."""

import pytest

from curation_pipeline.assets.graph import run_stages
from curation_pipeline.core.config.loading import load_config
from curation_pipeline.errors import StoreError
from curation_pipeline_tests.support.projects import read_rows


@pytest.fixture
def box(ran, tmp_path):
    return ran.copy_to(tmp_path / "pets")


def exported(box, *arguments):
    """The rows of a new export, and what the command said."""
    file = box.root.parent / "out.csv"
    file.unlink(missing_ok=True)
    stderr = box.cli("export", file, *arguments).stderr
    return read_rows(file), stderr


def test_changed_rules_are_applied_and_an_override_holds_until_the_file_is_edited(box):
    assert len(exported(box)[0]) == 30
    rows, stderr = exported(box.set(curate={"topk": 3}))
    assert (len(rows), "has been made again" in stderr) == (3, True)
    run_stages(load_config(box.file, {"curate": {"topk": 5}}), ["curated_images"])
    rows, stderr = exported(box)
    assert (len(rows), "overridden for one run" in stderr) == (5, True)
    assert len(exported(box.set(curate={"topk": 4}))[0]) == 4
    with pytest.raises(StoreError, match="behind 'hard_subset' have changed"):
        exported(box.set(select={"topk": 2}), "--table", "hard_subset")


def test_labels_that_no_run_has_seen_stop_the_export(box):
    box.edit("rating.csv", lambda rows: rows[::-1])
    assert len(exported(box)[0]) == 30
    box.edit("rating.csv", lambda rows: [rows[0] | {"rating": 1}, *rows[1:]])
    with pytest.raises(StoreError, match="labels have changed"):
        exported(box)
    assert len(exported(box, "--table", "image_scores")[0]) == 60


def test_scores_of_a_checkpoint_that_is_no_longer_in_use_stop_the_export(box):
    box.edit("rating.csv", lambda rows: [rows[0] | {"rating": float(rows[0]["rating"]) + 0.05}, *rows[1:]])
    box.run("curated_images")
    box.cli("rollback")
    with pytest.raises(StoreError, match="The images were scored by"):
        exported(box)
