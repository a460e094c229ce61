"""Promotion in real runs: that the right things are measured, and that the decision reaches the user.

The rule itself is tested in test_decision.py and test_promoter.py. Each test here starts from a finished project.
"""

import re
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch

from curation_pipeline.assets.checks import check_better_than_chance, check_promotion
from curation_pipeline.core.config.answers import AnswerFile
from curation_pipeline.core.hashing.digests import file_digest
from curation_pipeline.core.store.checkpoints import read_manifest
from curation_pipeline.errors import InputError, StoreError
from curation_pipeline.evaluation.report.conclusions import conclusion_sections
from curation_pipeline_tests.evaluation.outputs import outputs_of
from curation_pipeline_tests.support.encoders import timm_model
from curation_pipeline_tests.support.projects import QUICK_TRAINING, Sandbox
from curation_pipeline_tests.support.routes import Routes
from curation_pipeline_tests.training.promotion.edits import invert_training_ratings, nudge

pytestmark = pytest.mark.slow

STARS = AnswerFile("reward", "stars")


@pytest.fixture
def trained(ran, tmp_path):
    """`ran`, in a copy that a test may change."""
    return ran.copy_to(tmp_path / "pets")


@pytest.fixture
def first(ran):
    """The version of the checkpoint that `trained` starts with."""
    return in_use(ran)


def in_use(box):
    return box.project.checkpoint().name


def in_use_after_run(box, upto="reward_checkpoint"):
    return box.run(upto).checkpoint().name


def reason(box):
    return box.project.metadata("reward_checkpoint")["promotion"]


def what_changed(box):
    """Returns what the report would say under that heading."""
    (paragraph,) = conclusion_sections(outputs_of(box))["What changed?"]
    return paragraph


def test_a_clearly_worse_candidate_is_kept_but_not_used(holding, ran, first, tmp_path):
    level, message = check_promotion(outputs_of(holding)["reward_checkpoint"])
    assert (level, in_use(holding), holding.rows("image_scores")) == ("warn", first, ran.rows("image_scores"))
    assert "clearly worse on validation: quality srcc" in message
    box = holding.copy_to(tmp_path / "pets")
    assert (in_use_after_run(box), box.computed("reward_checkpoint")) == (first, 0)
    entries = [line for line in box.cli("history").stdout.splitlines() if "  20" in line]
    assert [entry.split(None, 2)[2][:12] for entry in entries] == ["in use. Ther", "not promoted"]
    candidate = box.project.metadata("reward_checkpoint")["candidate"]
    box.cli("pin", candidate[:6])
    assert in_use(box) == in_use_after_run(box) == candidate


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1, "train": {"l2": 3}},
        {"feedback": [{"kind": "rating", "path": "rating.csv", "aspect": "other"}]},
        {"encoder": "clip"},
    ],
)
def test_no_change_of_settings_lets_inverted_labels_through(trained, first, change, clip):
    invert_training_ratings(trained)
    trained.set(**{name: clip if value == "clip" else value for name, value in change.items()})
    assert in_use_after_run(trained) == first
    assert "is clearly worse" in reason(trained)


def test_inverted_labels_are_held_back_though_three_validation_rows_can_prove_nothing(trained, first):
    kept = {"s2_0.png", "s2_1.png", "s2_2.png"}
    trained.edit("rating.csv", lambda rows: [row for row in rows if row["split"] != "val" or row["image"] in kept])
    assert in_use_after_run(invert_training_ratings(trained).set(seed=1)) == first
    assert "it orders images the opposite way to the earlier checkpoint, and is behind" in reason(trained)


def test_without_validation_data_it_is_always_promoted(trained, first):
    trained.edit("rating.csv", lambda rows: [row for row in rows if row["split"] != "val"])
    assert in_use_after_run(invert_training_ratings(trained)) != first


def test_turning_the_scale_round_is_meant(trained, first):
    trained.set(feedback=[trained.settings["feedback"][0] | {"lower_is_better": True}])
    assert in_use_after_run(trained) != first
    assert reason(trained).startswith("It is clearly better on validation")
    assert "it orders images the opposite way" in reason(trained)


def test_a_model_gains_nothing_from_validation_rows_that_it_was_trained_on(trained):
    def swap_splits(rows):
        return [row | {"split": {"val": "train", "train": "val"}.get(row["split"], "test")} for row in rows]

    trained.edit("rating.csv", swap_splits).run("reward_checkpoint")
    assert reason(trained) == "There are too few validation labels to compare the two."


def test_a_file_that_is_cut_to_a_handful_of_rows_is_an_accident(trained, first):
    assert in_use_after_run(trained.edit("rating.csv", lambda rows: rows[:5]), "image_scores") == first
    assert "missing: 55 of 60 for quality in rating.csv" in reason(trained)


@pytest.mark.parametrize("change", [{}, {"seed": 1}])
def test_a_model_no_better_than_chance_is_said_to_be_so_and_replaces_no_working_one(trained, first, change):
    def shuffled(rows):
        ratings = np.random.default_rng(0).permutation([row["rating"] for row in rows])
        return [row | {"rating": rating} for row, rating in zip(rows, ratings, strict=True)]

    assert in_use_after_run(trained.edit("rating.csv", shuffled).set(**change)) == first
    assert "The new one is not shown to be better than chance" in what_changed(trained)

    trained.cli("pin", trained.project.metadata("reward_checkpoint")["candidate"])
    outputs = outputs_of(trained)
    assert "the model is no better than chance" in conclusion_sections(outputs)["How good is the model?"][0]
    lineage = read_manifest(trained.project.checkpoint())["lineage"]
    assert check_better_than_chance(replace(outputs["evaluation"], metadata=lineage)).level == "warn"


def test_feedback_that_trains_nothing_leaves_the_model_in_use(trained, first):
    project = trained.edit("rating.csv", lambda rows: [row | {"split": "test"} for row in rows]).run()
    assert (in_use(trained), len(project.table("image_scores"))) == (first, 60)
    assert project.metadata("report")["sections"]["What changed?"][0].startswith("Nothing was trained")


def test_the_report_says_what_changed_since_the_last_checkpoint(trained, first):
    trained.with_images(5).with_feedback("rating").run("reward_checkpoint")
    sizes = "It learned from 48 judgements, and that one from 36."
    assert f"replaces {first}. {sizes} There is no clear difference on validation" in what_changed(trained)


def test_a_pinned_checkpoint_is_not_called_useless_for_want_of_held_out_images(trained):
    trained.cli("pin")
    conclusions = " ".join(nudge(trained).run().metadata("report")["conclusions"])
    assert "too few images are held out" in conclusions
    assert "When it was trained, the verdict was this. For quality, the model is good." in conclusions
    assert "no better than chance" not in conclusions
    assert "before relying" not in conclusions


def test_a_rollback_holds_while_images_come_and_go_and_returns_to_what_was_in_use_before(trained, first, tmp_path):
    second = in_use_after_run(nudge(trained))
    assert second != first
    trained.cli("rollback")
    assert in_use(trained) == first
    next_steps = conclusion_sections(outputs_of(trained))["What to do next"]
    assert "since the new model was not" not in " ".join(next_steps)

    repinned = trained.copy_to(tmp_path / "repinned")
    repinned.cli("pin", second)
    assert "rolled back" not in repinned.cli("history").stdout
    repinned.cli("pin", first)
    repinned.cli("rollback")
    assert in_use(repinned) == second

    for source, target in ((trained.photos, tmp_path), (tmp_path, trained.photos)):
        for name in ("s0_1.png", "s1_1.png", "s3_1.png"):
            (source / name).rename(target / name)
        assert in_use_after_run(trained) == first
        assert "rolled back" in reason(trained)


def test_another_encoder_is_compared_and_can_be_rolled_back(trained, first, clip):
    scores = [row["score"] for row in trained.rows("image_scores")]
    assert in_use_after_run(trained.set(encoder=clip)) != first
    history = trained.cli("history").stdout
    assert f"With {clip} in place of timm:" in history
    compared = sum(row["split"] != "test" for row in trained.rows("judgements"))
    assert re.search(rf"no clear difference in cross-validation: quality srcc .* on {compared} images", history)
    assert history.count("    quality: srcc 0.9") == 2
    trained.cli("rollback")
    trained.cli("pin")
    assert in_use_after_run(trained, "report") == first
    assert [row["score"] for row in trained.rows("image_scores")] == pytest.approx(scores)


def test_a_clearly_worse_encoder_does_not_replace_the_model_in_use(trained, first, tmp_path):
    blind = timm_model(tmp_path / "blind", "test_resnet")
    file = tmp_path / "blind" / "model.safetensors"
    weights = safetensors.torch.load_file(file)
    safetensors.torch.save_file(weights | {"conv1.0.weight": torch.zeros_like(weights["conv1.0.weight"])}, file)
    assert in_use_after_run(trained.set(encoder=blind), "report") == first
    assert "clearly worse in cross-validation" in reason(trained)
    candidate = trained.project.metadata("reward_checkpoint")["candidate"]
    trained.with_images(0, unlabelled=1).cli("gc")
    assert (in_use_after_run(trained, "image_scores"), trained.computed("image_scores")) == (first, 4)
    trained.cli("pin", candidate)
    assert in_use_after_run(trained) == candidate


def test_a_model_that_reads_prompts_stays_when_they_are_turned_off_for_a_worse_one(rated, clip):
    first = in_use_after_run(rated.set(encoder=clip, **QUICK_TRAINING), "image_scores")
    scores = rated.rows("image_scores")
    invert_training_ratings(rated).set(prompts=False)
    assert (in_use_after_run(rated, "image_scores"), rated.rows("image_scores")) == (first, scores)


def test_renamed_classes_are_no_sign_of_a_better_checkpoint(rated):
    rated.with_feedback("class").set(**QUICK_TRAINING, select={"strategy": "random"}).run("reward_checkpoint")
    rated.edit("class.csv", lambda rows: [row | {"class": f"very {row['class']}"} for row in rows])
    assert rated.run("reward_checkpoint").metadata("reward_checkpoint")["promoted"]
    assert reason(rated) == "The classes have other names, so it was not compared."


def give_stars(box, count, taste):
    app = Routes(box)
    for name, quality in [image for scene in box.scenes for image in scene.items()][:count]:
        app.answer("stars", [file_digest(box.photos / name)], taste(quality))


def take_back_stars(box):
    Routes(box).ask("take_back")


def opposite_taste(quality):
    return round(6 - quality)


@pytest.fixture(scope="module")
def starred_once(tmp_path_factory, resnet):
    box = Sandbox(tmp_path_factory.mktemp("starred") / "pets", resnet).with_images(15).set(feedback=[])
    give_stars(box, 50, taste=round)
    box.run("reward_checkpoint")
    return box


@pytest.fixture
def starred(starred_once, tmp_path):
    """A project whose only labels are 50 stars from the app, after a run."""
    return starred_once.copy_to(tmp_path / "pets")


def test_answers_that_were_taken_back_are_meant(starred):
    first = in_use(starred)
    take_back_stars(starred)
    give_stars(starred, 15, opposite_taste)
    assert in_use_after_run(starred) != first
    take_back_stars(starred)
    with pytest.raises(StoreError, match="There is no checkpoint"):
        in_use_after_run(starred)


def test_missing_answers_are_an_accident(starred, tmp_path):
    first = in_use(starred)
    folder = starred.root / "curation_answers"
    folder.rename(tmp_path / "away")
    with pytest.raises(InputError, match="curation_answers is missing, and it held 50 of your answers"):
        starred.run()
    folder.mkdir()
    assert in_use_after_run(starred, "report") == first
    assert len(starred.rows("image_scores")) == 60
    assert "50 of 50 for reward in reward.stars.jsonl" in starred.cli("status").stderr

    lines = (tmp_path / "away" / STARS.name).read_text().splitlines(keepends=True)
    (folder / STARS.name).write_text("".join(lines[:30]))
    assert in_use_after_run(starred) == first
    assert "20 of 50 for reward" in reason(starred)


def test_fewer_labels_that_clearly_contradict_the_model_replace_it(starred):
    first = in_use(starred)
    (starred.root / "curation_answers" / STARS.name).unlink()
    give_stars(starred, 35, opposite_taste)
    assert in_use_after_run(starred) != first
    assert reason(starred).startswith("It is clearly better in cross-validation")
