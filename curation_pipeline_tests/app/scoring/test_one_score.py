"""The grid shows the model that `curation score` uses, and that model learns from every answer."""

import shutil

import numpy as np
import pytest
from PIL import Image
from scipy.stats import spearmanr

from curation_pipeline import load_reward
from curation_pipeline.core.hashing.digests import file_digest
from curation_pipeline_tests.app.scoring.labelled import (
    Rater,
    embedded_project,
    grid_column,
    snapshot_of,
    stored_column,
)
from curation_pipeline_tests.support.projects import write_rows

pytestmark = pytest.mark.slow
ROUNDING = 5e-3


@pytest.fixture(scope="module")
def unlabelled(tmp_path_factory, clip):
    return embedded_project(tmp_path_factory.mktemp("unlabelled"), clip)


@pytest.fixture
def box(unlabelled, tmp_path):
    return unlabelled.copy_to(tmp_path / "project")


def assert_the_grid_foretells_the_run(box, aspect="reward"):
    """Checks that the live score is the one that a run then stores, and returns it."""
    snapshot = snapshot_of(box, aspect)
    assert snapshot.score_source == "live"
    live = grid_column(snapshot)
    assert stored_column(box, aspect=aspect) == pytest.approx(live, abs=ROUNDING)
    return live


def with_label_file(box, rater, images, name="labels.csv", **entry):
    write_rows(box.root / name, [{"image": rater.names[image], "rating": rater.worth[image]} for image in images])
    box.set(feedback=[{"kind": "rating", "path": name, **entry}])


def test_every_way_of_answering_gives_the_grid_and_the_checkpoint_one_score(box):
    ways = ["stars", "likes", "pairs", "choices"]
    for way in ways:
        getattr(Rater(box, aspect=way), way)(range(20))
    mixed = Rater(box, aspect="mixed")
    for number, way in enumerate(ways):
        getattr(mixed, way)(range(8 * number, 8 * number + 12))
    mixed.classes(range(24))
    mixed.routes.ask("settings", like="a bright scene", dislike="a dark scene")
    Rater(box, "bob", "mixed").stars(range(6, 20), 1)  # far harsher than the first rater

    snapshots = {aspect: snapshot_of(box, aspect) for aspect in [*ways, "mixed"]}
    assert stored_column(box, "class", "mixed") == grid_column(snapshots["mixed"], "predicted class")
    reward = load_reward(box.project.checkpoint())
    images = [Image.open(box.photos / name) for name in mixed.names]
    for aspect, snapshot in snapshots.items():
        assert snapshot.score_source == "live"
        assert snapshot.score_is_in_stars == (aspect in ("stars", "mixed"))
        live = [grid_column(snapshot)[name] for name in mixed.names]
        assert reward.score(images, aspect=aspect) == pytest.approx(live, abs=4 * ROUNDING), aspect
        assert spearmanr(live, mixed.worth).statistic > 0.8, aspect
    assert {row["split"] for row in box.rows("judgements")} == {"train"}
    assert None not in stored_column(box, "novelty", "mixed").values()

    after_run = snapshot_of(box, "mixed")
    assert (after_run.score_source, after_run.score_origin) == ("checkpoint", "62 answers and your words")
    assert grid_column(after_run) == pytest.approx(grid_column(snapshots["mixed"]), abs=ROUNDING)
    assert "checkpoint score" not in after_run.columns


def test_new_words_move_the_grid_and_then_the_checkpoint(box):
    rater = Rater(box)
    rater.routes.ask("settings", like="a bright scene")
    assert snapshot_of(box).score_source == "words"
    rater.stars(range(8))
    before = assert_the_grid_foretells_the_run(box)
    rater.routes.ask("settings", like="", dislike="a bright scene")
    assert assert_the_grid_foretells_the_run(box) != pytest.approx(before, abs=ROUNDING)


def test_deleting_the_disliked_pictures_changes_no_score(box):
    rater = Rater(box)
    rater.stars(range(24))
    before = grid_column(snapshot_of(box))
    for image in np.flatnonzero(rater.worth[:24] < 3):
        (box.photos / rater.names[image]).unlink()
    box.run("raw_images")
    snapshot = snapshot_of(box)
    after = grid_column(snapshot)
    assert len(after) == 36
    assert after == pytest.approx({path: before[path] for path in after}, abs=1e-4)
    assert snapshot.score_origin == "24 answers"


@pytest.mark.parametrize("named_by", ["file", "folder"])
def test_answers_about_named_test_pictures_and_their_versions_teach_nothing(box, named_by):
    rater = Rater(box)
    if named_by == "file":
        with_label_file(box, rater, range(40, 48), "test.csv")
    else:
        (box.photos / "test").mkdir()
        for name in rater.names[40:]:
            shutil.move(box.photos / name, box.photos / "test")
    Image.open(next(box.photos.rglob(rater.names[40]))).save(box.photos / "copy.jpg", quality=98)
    box.run("image_scores")
    box.run("image_issues")
    rater = Rater(box)
    rater.stars(range(20))
    without = grid_column(snapshot_of(box))

    rater.stars(range(40, 48), 5)
    rater.routes.answer("stars", [file_digest(box.photos / "copy.jpg")], 1)
    assert assert_the_grid_foretells_the_run(box) == pytest.approx(without, abs=1e-4)
    assert sum(row["split"] == "train" and row["status"] == "ok" for row in box.rows("judgements")) == 20


def test_hashed_labels_of_another_aspect_hold_no_answer_out(box):
    rater = Rater(box)
    with_label_file(box, rater, range(48), aspect="other")
    box.run("judgements")
    assert any(row["split"] != "train" for row in box.rows("judgements"))
    rater.stars(range(48))
    assert_the_grid_foretells_the_run(box)
    assert {(row["split"], row["status"]) for row in box.rows("judgements")} == {("train", "ok")}


@pytest.mark.parametrize("case", ["label file", "prompts", "mlp"])
def test_where_only_a_run_can_train_the_head_the_grid_moves_and_is_exact_after_it(box, case):
    rater = Rater(box)
    if case == "label file":
        with_label_file(box, rater, range(24, 48))
    elif case == "prompts":
        for name in rater.names:
            (box.photos / name).with_suffix(".txt").write_text(f"a scene {name[:3]}")
    else:
        box.set(train={"head": "residual_mlp", "max_epochs": 2})
    rater.stars(range(16))
    stored = stored_column(box)
    snapshot = snapshot_of(box)
    assert (snapshot.score_source, grid_column(snapshot)) == ("checkpoint", stored)
    assert box.project.metadata("reward_checkpoint")["training_rows"] >= 16

    worst = 16 + rater.worth[16:24].argmin()
    rater.stars([worst], 5)
    snapshot = snapshot_of(box)
    moved = grid_column(snapshot)
    assert snapshot.score_source == "estimate"
    assert moved[rater.names[worst]] > stored[rater.names[worst]] + 0.02
    assert spearmanr(list(moved.values()), [stored[path] for path in moved]).statistic > 0.9

    stored = stored_column(box)
    snapshot = snapshot_of(box)
    assert (snapshot.score_source, grid_column(snapshot)) == ("checkpoint", stored)


def test_the_grid_stays_with_a_pinned_checkpoint(box):
    rater = Rater(box)
    rater.stars(range(16))
    stored = stored_column(box)
    box.cli("pin")
    rater.stars(range(16, 24), 1)
    snapshot = snapshot_of(box)
    assert (snapshot.score_source, snapshot.score_origin) == ("checkpoint", "the checkpoint")
    assert grid_column(snapshot) == stored
    Rater(box, aspect="new").stars(range(8))
    assert snapshot_of(box, "new").score_source == "app_only"
