"""The commands that use a result first take in the answers from the app, or say why they cannot."""

import csv
import os
import subprocess
import threading

import numpy as np
import pytest

from curation_pipeline.assets.catch_up import assets_behind_the_app
from curation_pipeline.assets.graph import run_stages
from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline.errors import StoreError
from curation_pipeline_tests.support.answers import give_stars, true_ratings
from curation_pipeline_tests.support.projects import BIN, QUICK_TRAINING, Sandbox, read_rows

pytestmark = pytest.mark.slow

UPDATING = "Updating the results"
LEFT_OUT = "is left out"


@pytest.fixture(scope="module")
def opened(tmp_path_factory, resnet):
    """A folder that the app has opened and run once, before any answer."""
    box = Sandbox(tmp_path_factory.mktemp("opened") / "pets", resnet).with_images(10).set(**QUICK_TRAINING)
    box.run("curated_images")
    return box


@pytest.fixture
def labelled(opened, tmp_path):
    """The same, with 30 of its 40 images rated since."""
    box = opened.copy_to(tmp_path / "pets")
    give_stars(box, dict(list(true_ratings(box).items())[:30]))
    return box


def rate_the_rest(box):
    give_stars(box, dict(list(true_ratings(box).items())[30:]))


def answers_read(box):
    return len(box.rows("judgements"))


def test_score_and_export_work_straight_after_labelling_and_run_only_what_they_need(labelled):
    box = labelled
    with pytest.raises(StoreError, match="No model has been trained on the answers from the app yet"):
        box.project.checkpoint()

    first = box.cli("score", box.photos)
    rows = list(csv.DictReader(first.stdout.splitlines()))
    truth = [true_ratings(box)[os.path.basename(row["path"])] for row in rows]
    assert np.corrcoef(truth, [float(row["score"]) for row in rows])[0, 1] > 0.8
    assert UPDATING in first.stderr
    assert "When it was trained" not in first.stderr
    assert box.project.metadata("image_scores")["rows"] == 0

    again = box.cli("score", box.photos)
    assert (again.stdout, UPDATING in again.stderr) == (first.stdout, False)

    rate_the_rest(box)
    assert UPDATING in box.cli("export", box.root / "kept.csv").stderr
    assert (answers_read(box), len(read_rows(box.root / "kept.csv")) > 0) == (40, True)
    assert box.project.metadata("image_scores")["checkpoint"] == box.project.checkpoint().name
    assert assets_behind_the_app(box.project.config, "curated_images") == []


def test_a_run_that_is_going_is_waited_for_and_one_that_was_cut_short_is_finished(labelled):
    box = labelled
    config = box.project.config
    has_lock = threading.Event()
    is_awaited = threading.Event()

    def run_halfway():
        with WorkFolder(config.work_path).lock():
            run_stages(config, ["judgements"])
            has_lock.set()
            is_awaited.wait(60)
            give_stars(box, true_ratings(box), aspect="tone")

    thread = threading.Thread(target=run_halfway)
    thread.start()
    has_lock.wait(60)
    assert assets_behind_the_app(config, "reward_checkpoint")[-1] == "reward_checkpoint"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("curation_pipeline.core.store.locks.log.info", lambda *_: is_awaited.set())
        scores = box.cli("score", box.photos / "s0_0.png").stdout
    thread.join()
    assert {row["aspect"] for row in csv.DictReader(scores.splitlines())} == {"reward", "tone"}


def test_long_work_and_unallowed_code_are_not_started(labelled):
    box = labelled
    box.set(train={"mode": "finetune"})
    with pytest.raises(StoreError, match=r"No model has been trained on your answers yet\. This project fine-tunes"):
        box.cli("score", box.photos)
    box.set(**QUICK_TRAINING).cli("score", box.photos / "s0_0.png")

    rate_the_rest(box)
    (box.root / "losses.py").write_text("open(__file__ + '.ran', 'w').close()")
    settings = dict(box.settings)
    for change, reason in [
        ({"train": {"mode": "finetune"}}, "fine-tunes"),
        ({"encoder": "timm:another"}, "encoder's settings have changed"),
        ({"losses": {"score_file": "losses.py"}}, "This project runs code"),
    ]:
        said = box.set(**settings | change).cli("score", box.photos / "s0_0.png").stderr
        assert (LEFT_OUT in said, reason in said, UPDATING in said) == (True, True, False)
    assert (answers_read(box), (box.root / "losses.py.ran").exists()) == (30, False)


def test_a_read_only_project_is_used_as_it_is_and_says_so(labelled, tmp_path):
    box = labelled
    box.run("curated_images")
    rate_the_rest(box)
    # The superuser may write anywhere, unless it gives up that right.
    unprivileged = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    subprocess.run(["chmod", "-R", "a-w", box.root], check=True)
    try:
        export = box.command([*unprivileged, BIN / "curation", "export", tmp_path / "kept.csv"])
    finally:
        subprocess.run(["chmod", "-R", "u+w", box.root], check=True)
    assert (export.returncode, LEFT_OUT in export.stderr, "read-only" in export.stderr) == (0, True, True)
    assert read_rows(tmp_path / "kept.csv")
