"""A project that uses another project's checkpoint, and trains none."""

import shutil

import pytest
from PIL import Image

from curation_pipeline import load_reward
from curation_pipeline.evaluation.headlines import main_figures
from curation_pipeline_tests.support.projects import QUICK_EVALUATION, Sandbox, picture


def figure(project):
    return main_figures(project.table("evaluation"), "checkpoint")[0]


def borrowing(root, source):
    box = Sandbox(root, None)
    box.settings = {}
    for seed in range(10):
        picture([999, seed], seed / 10).save(box.photos / f"{seed}.png")
    return box.set(images=["photos"], checkpoint=str(source))


def test_without_feedback_it_scores_curates_and_exports(ran, tmp_path):
    shutil.copytree(ran.project.checkpoint(), tmp_path / "model")
    box = borrowing(tmp_path / "new", "../model").set(curate={"max_novelty": 99})
    Image.new("RGB", (48, 48), (255, 255, 120)).save(box.photos / "odd.png")
    project, rows = box.materialize(), box.rows("image_scores")
    wanted = load_reward(tmp_path / "model").score([box.photos / row["path"] for row in rows])
    assert [row["score"] for row in rows] == pytest.approx(wanted, abs=0.01)
    assert project.checkpoint().name == ran.project.checkpoint().name
    odd = rows[-1]
    assert (odd["path"], odd["novelty"] > 99, odd["percentile"] > 50) == ("odd.png", True, True)
    box.cli("export", tmp_path / "kept")
    kept = {path.name for path in (tmp_path / "kept").glob("*.png")}
    assert {"7.png", "8.png"} <= kept
    assert not {"odd.png", "0.png"} & kept
    assert box.run().metadata("image_scores")["computed"] == 0


@pytest.fixture
def rated(rated, ran):
    """A project with the same images and ratings as `ran`, which uses that one's checkpoint."""
    del rated.settings["encoder"]
    return rated.set(checkpoint=str(ran.root), evaluation=QUICK_EVALUATION)


def test_with_feedback_it_is_evaluated_and_nothing_is_trained(ran, rated):
    project = rated.run()
    assert project.checkpoint().name == ran.project.checkpoint().name
    trained = {row["image_ids"][0] for row in ran.rows("judgements") if row["split"] == "train"}
    assert not trained & {row["image_ids"][0] for row in rated.rows("judgements") if row["split"] != "train"}
    main_figure = figure(project)
    assert (main_figure["split"], main_figure["n"], main_figure["leaked"]) == (
        "unseen",
        60 - len(trained),
        len(trained),
    )
    assert "No checkpoint has been trained yet" in rated.cli("history").stdout


def test_a_smaller_copy_of_its_training_images_does_not_test_it(ran, rated):
    for path in rated.photos.glob("*.png"):
        Image.open(path).resize((40, 40)).save(path)
    trained = sum(row["split"] == "train" for row in ran.rows("judgements"))
    main_figure = figure(rated.run("evaluation"))
    assert (main_figure["n"], main_figure["leaked"]) == (60 - trained, trained)
    assert f"Left out for all: {trained} of 60 rows" in rated.cli("compare", "--split", "all").stdout


def test_every_split_tests_it_but_never_its_own_training_images(ran, rated):
    rated.edit("rating.csv", lambda rows: [r for r in rows if r["split"] == "train"])
    project = rated.run()
    assert not [row for row in rated.rows("evaluation") if row["arm"] == "checkpoint"]
    assert "trained on the images of rating.csv" in project.metadata("evaluation")["note"]
    (rated.root / "new.csv").write_text("image,rating\n" + "".join(f"new{n}.png,{n}\n" for n in range(20)))
    for number in range(20):
        picture([999, number], number / 20).save(rated.photos / f"new{number}.png")
    main_figure = figure(rated.run("evaluation", feedback=[{"kind": "rating", "path": "new.csv", "aspect": "quality"}]))
    assert (main_figure["n"], main_figure["value"] > 0.8) == (20, True)
