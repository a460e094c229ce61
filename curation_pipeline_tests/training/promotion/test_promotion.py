import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import torch

from curation_pipeline.app.answers import AnswerFolder
from curation_pipeline.assets.checks import check_better_than_chance, check_promotion
from curation_pipeline.core.config.answers import AnswerFile
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.errors import ConfigError, InputError, StoreError
from curation_pipeline.core.hashing.digests import file_digest
from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline.training.promotion.decision import find_lost_skills
from curation_pipeline.training.promotion.promoter import training_basis
from curation_pipeline_tests.support.encoders import timm_model

STARS = AnswerFile("reward", "stars")


@pytest.fixture
def trained(ran, tmp_path):
    """`rated` after a run, in a copy that a test may change."""
    return ran.copy_to(tmp_path / "pets")


def spoil(box):
    box.edit(
        "rating.csv",
        lambda rows: [row | {"rating": 6 - float(row["rating"])} if row["split"] == "train" else row for row in rows],
    )


def nudge(box):
    box.edit("rating.csv", lambda rows: [rows[0] | {"rating": float(rows[0]["rating"]) + 0.05}, *rows[1:]])


def version(box):
    return box.run("image_scores").checkpoint().name


def decision(box):
    return box.project.metadata("reward_checkpoint")["promotion"]


def test_a_clearly_worse_candidate_is_kept_but_not_used(rated):
    first, scores = version(rated), rated.rows("image_scores")
    spoil(rated)
    project = rated.materialize()
    level, message = check_promotion(WorkFolder(project.config.work_path).require("reward_checkpoint"))
    assert (level, project.checkpoint().name, rated.rows("image_scores")) == ("warn", first, scores)
    assert "clearly worse on validation: quality srcc" in message
    assert (version(rated), rated.computed("reward_checkpoint")) == (first, 0)
    candidate = project.metadata("reward_checkpoint")["candidate"]
    assert [line.split(None, 2)[2][:12] for line in rated.cli("history").stdout.splitlines() if "  20" in line] == [
        "in use. Ther",
        "not promoted",
    ]
    rated.cli("pin", candidate[:6])
    assert rated.project.checkpoint().name == version(rated) == candidate


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1, "train": {"l2": 3}},
        {"feedback": [{"kind": "rating", "path": "rating.csv", "aspect": "other"}]},
        {"encoder": "clip"},
    ],
)
def test_no_change_of_settings_lets_inverted_labels_through(trained, change, clip):
    first = trained.project.checkpoint().name
    spoil(trained)
    trained.set(**{name: clip if value == "clip" else value for name, value in change.items()})
    assert version(trained) == first
    assert "is clearly worse" in decision(trained)


def test_a_model_that_reads_prompts_stays_when_they_are_turned_off_for_a_worse_one(rated, clip):
    first, scores = version(rated.set(encoder=clip)), rated.rows("image_scores")
    spoil(rated)
    assert (version(rated.set(prompts=False)), rated.rows("image_scores")) == (first, scores)


def test_inverted_labels_are_held_back_though_three_validation_rows_can_prove_nothing(rated):
    kept = {"s2_0.png", "s2_1.png", "s2_2.png"}
    rated.edit("rating.csv", lambda rows: [row for row in rows if row["split"] != "val" or row["image"] in kept])
    first = version(rated)
    spoil(rated)
    assert version(rated.set(seed=1)) == first
    assert "it orders images the opposite way to the earlier checkpoint, and is behind" in decision(rated)


def test_turning_the_scale_round_is_meant(trained):
    first = trained.project.checkpoint().name
    assert version(trained.set(feedback=[trained.settings["feedback"][0] | {"lower_is_better": True}])) != first
    assert decision(trained).startswith("It is clearly better on validation")
    assert "it orders images the opposite way" in decision(trained)


def test_a_model_gains_nothing_from_validation_rows_that_it_was_trained_on(trained):
    def swap(rows):
        return [row | {"split": {"val": "train", "train": "val"}.get(row["split"], "test")} for row in rows]

    version(trained.edit("rating.csv", swap))
    assert decision(trained) == "There are too few validation labels to compare the two."


@pytest.mark.parametrize("rows_left", [5, 40])
def test_a_file_that_is_cut_short_is_an_accident(trained, rows_left):
    first, whole = trained.project.checkpoint().name, (trained.root / "rating.csv").read_bytes()
    assert version(trained.edit("rating.csv", lambda rows: rows[:rows_left])) == first
    assert f"missing: {60 - rows_left} of 60 for quality in rating.csv" in decision(trained)
    (trained.root / "rating.csv").write_bytes(whole)
    assert version(trained) == first
    assert trained.project.metadata("reward_checkpoint")["promoted"]


@pytest.mark.parametrize(
    ("rows", "value", "is_lost"), [(48, 0.4, False), (48, 0.2, True), (4, 1.0, True)], ids=["slip", "fall", "luck"]
)
def test_a_head_that_is_not_clearly_above_chance_keeps_its_standing_only_after_a_slip(rows, value, is_lost):
    def checkpoint(rows, value, beats_chance):
        skill = {"value": value, "chance": 0.0, "beats_chance": beats_chance}
        return SimpleNamespace(metadata={"heads": {"quality/score": {"rows": rows, "skill": skill}}})

    assert bool(list(find_lost_skills(checkpoint(48, 0.6, True), checkpoint(rows, value, False)))) == is_lost


def test_a_rolled_back_model_does_not_return_when_images_leave_and_come_back(trained, tmp_path):
    first = trained.project.checkpoint().name
    nudge(trained)
    assert version(trained) != first
    trained.cli("rollback")
    names = ["s0_1.png", "s1_1.png", "s3_1.png"]
    for source, target in ((trained.photos, tmp_path), (tmp_path, trained.photos)):
        for name in names:
            (source / name).rename(target / name)
        assert version(trained) == first
        assert "rolled back" in decision(trained)


@pytest.fixture
def starred(rated):
    """A project whose only labels are 50 stars from the app, after a run."""
    give_stars(rated.set(feedback=[]), 50, taste=round)
    rated.run("reward_checkpoint")
    return rated


def give_stars(box, count, taste):
    answers = AnswerFolder(box.root / "curation_answers")
    for name, quality in [image for scene in box.scenes for image in scene.items()][:count]:
        answers.add(STARS, name, "ann", [file_digest(box.photos / name)], taste(quality), paths=[name])


def take_back_stars(box):
    answers = AnswerFolder(box.root / "curation_answers")
    for answer in answers.read(STARS).answers:
        answers.remove(STARS, answer.id)


@pytest.mark.parametrize("taste", [lambda quality: round(6 - quality), lambda quality: 1 + int(quality * 1000) % 5])
def test_answers_that_were_taken_back_are_meant(starred, taste):
    first = starred.project.checkpoint().name
    take_back_stars(starred)
    give_stars(starred, 15, taste)
    assert version(starred) != first
    take_back_stars(starred)
    with pytest.raises(StoreError, match="There is no checkpoint"):
        version(starred)


def test_missing_answers_are_an_accident(starred, tmp_path):
    first, folder = starred.project.checkpoint().name, starred.root / "curation_answers"
    folder.rename(tmp_path / "away")
    with pytest.raises(InputError, match="curation_answers is missing, and it held 50 of your answers"):
        starred.run()
    folder.mkdir()
    assert starred.run().checkpoint().name == first
    assert len(starred.rows("image_scores")) == 60
    assert "50 of 50 for reward in reward.stars.jsonl" in starred.cli("status").stderr

    lines = (tmp_path / "away" / STARS.name).read_text().splitlines(keepends=True)
    (folder / STARS.name).write_text("".join(lines[:30]))
    assert version(starred) == first
    assert "20 of 50 for reward" in decision(starred)


def test_fewer_labels_that_clearly_contradict_the_model_replace_it(starred):
    first = starred.project.checkpoint().name
    (starred.root / "curation_answers" / STARS.name).unlink()
    give_stars(starred, 15, taste=lambda quality: round(6 - quality))
    assert version(starred) != first
    assert decision(starred).startswith("It is clearly better in cross-validation")


def test_a_checkpoint_in_use_that_is_lost_is_not_replaced_unasked(trained):
    shutil.rmtree(trained.project.checkpoint())
    spoil(trained)
    with pytest.raises(StoreError, match=r"is missing or damaged.*'curation pin (\w+)'") as refusal:
        version(trained)
    candidate = re.search(r"curation pin (\w+)", str(refusal.value))[1]
    trained.cli("pin", candidate)
    trained.cli("unpin")
    assert version(trained) == candidate


def test_without_validation_data_it_is_always_promoted(rated):
    first = version(rated.edit("rating.csv", lambda rows: [row for row in rows if row["split"] != "val"]))
    spoil(rated)
    assert version(rated) != first


def test_rollback_holds_until_a_new_candidate_and_a_pin_until_it_is_lifted(rated):
    first = version(rated)
    with pytest.raises(ConfigError, match="no earlier checkpoint"):
        rated.cli("rollback")
    nudge(rated)
    second = version(rated)
    rated.cli("rollback")
    assert rated.project.checkpoint().name == version(rated) == first != second
    rated.cli("pin")
    nudge(rated)
    assert version(rated) == first
    rated.cli("unpin")
    assert version(rated) not in (first, second)


@pytest.mark.parametrize("change", [{}, {"seed": 1}])
def test_a_model_no_better_than_chance_is_said_to_be_so_and_replaces_no_working_one(rated, change):
    def shuffled(rows):
        ratings = np.random.default_rng(0).permutation([row["rating"] for row in rows])
        return [row | {"rating": rating} for row, rating in zip(rows, ratings, strict=True)]

    first = version(rated)
    project = rated.edit("rating.csv", shuffled).set(**change).run()
    assert project.checkpoint().name == first
    assert "The new one is not shown to be better than chance" in " ".join(project.metadata("report")["conclusions"])
    fresh = rated.run(workdir="fresh")
    assert "the model is no better than chance" in fresh.metadata("report")["conclusions"][0]
    assert check_better_than_chance(WorkFolder(fresh.config.work_path).require("evaluation")).level == "warn"


def test_feedback_that_trains_nothing_leaves_the_model_in_use(rated):
    first = version(rated)
    project = rated.edit("rating.csv", lambda rows: [row | {"split": "test"} for row in rows]).run()
    assert (project.checkpoint().name, len(project.table("image_scores"))) == (first, 60)
    assert project.metadata("report")["sections"]["What changed?"][0].startswith("Nothing was trained")


def test_the_report_says_what_changed_since_the_last_checkpoint(rated):
    first = version(rated)
    (change,) = rated.with_images(5).with_feedback("rating").run().metadata("report")["sections"]["What changed?"]
    assert (
        f"replaces {first}. It learned from 48 judgements, and that one from 36. There is no clear difference on val"
        in change
    )


def test_auto_leaves_all_only_for_a_clear_lead(rated):
    def data(workdir):
        return rated.run("reward_checkpoint", workdir=workdir).metadata("reward_checkpoint")["data"]

    def slip(rows):
        return [row | {"rating": 15} if n % 13 == 0 else row for n, row in enumerate(rows)]

    rated.with_images(15).with_feedback("rating")
    assert data("clean") == "all"
    rated.edit("rating.csv", slip)
    assert data("spoiled") in ("cleaned", "subset")


def test_after_pin_and_unpin_the_newer_checkpoint_returns(rated):
    first = version(rated)
    nudge(rated)
    second = version(rated)
    rated.cli("pin", first)
    assert version(rated) == first != second
    rated.cli("unpin")
    assert version(rated) == second


def test_rollback_returns_to_whichever_was_in_use_before(rated):
    first = version(rated)
    nudge(rated)
    second = version(rated)
    rated.cli("rollback")
    assert "since the new model was not" not in " ".join(rated.run().metadata("report")["conclusions"])
    rated.cli("pin", second)
    assert "rolled back" not in rated.cli("history").stdout
    rated.cli("pin", first)
    rated.cli("rollback")
    assert rated.project.checkpoint().name == second


def test_a_pinned_checkpoint_is_not_called_useless_for_want_of_held_out_images(rated):
    version(rated)
    rated.cli("pin")
    nudge(rated)
    said = " ".join(rated.run().metadata("report")["conclusions"])
    assert "too few images are held out" in said
    assert "When it was trained, the verdict was this. For quality, the model is good." in said
    assert "no better than chance" not in said
    assert "before relying" not in said


def test_another_encoder_is_compared_and_can_be_rolled_back(rated, clip):
    first, scores = version(rated), [row["score"] for row in rated.rows("image_scores")]
    assert version(rated.set(encoder=clip)) != first
    said = rated.cli("history").stdout
    assert f"With {clip} in place of timm:" in said
    judged = sum(row["split"] != "test" for row in rated.rows("judgements"))
    assert re.search(rf"no clear difference in cross-validation: quality srcc .* on {judged} images", said)
    assert said.count("    quality: srcc 0.9") == 2
    rated.cli("rollback")
    rated.cli("pin")
    assert rated.run().checkpoint().name == first
    assert [row["score"] for row in rated.rows("image_scores")] == pytest.approx(scores)


def test_a_clearly_worse_encoder_does_not_replace_the_model_in_use(rated, tmp_path):
    blind = timm_model(tmp_path / "blind", "test_resnet")
    weights = safetensors.torch.load_file(file := tmp_path / "blind" / "model.safetensors")
    safetensors.torch.save_file(weights | {"conv1.0.weight": torch.zeros_like(weights["conv1.0.weight"])}, file)
    first = version(rated)
    project = rated.set(encoder=blind).run()
    assert project.checkpoint().name == first
    assert "clearly worse in cross-validation" in project.metadata("reward_checkpoint")["promotion"]
    rated.with_images(0, unlabelled=1).cli("gc")
    assert (version(rated), rated.computed("image_scores")) == (first, 4)
    rated.cli("pin", candidate := project.metadata("reward_checkpoint")["candidate"])
    assert version(rated) == candidate


def test_renamed_classes_are_no_sign_of_a_better_checkpoint(rated):
    rated.with_feedback("class").run("reward_checkpoint")
    rated.edit("class.csv", lambda rows: [row | {"class": f"very {row['class']}"} for row in rows])
    decided = rated.run("reward_checkpoint").metadata("reward_checkpoint")
    assert (decided["promoted"], decided["promotion"]) == (
        True,
        "The classes have other names, so it was not compared.",
    )


def test_default_settings_keep_the_basis_that_histories_have_stored():
    config = ProjectConfig.parse({"images": ["photos"], "feedback": [{"kind": "rating", "path": "a.csv"}]}, "a project")
    basis = training_basis(config, SimpleNamespace(metadata={"heads": {}}), None, None, prompts=False)
    assert basis["training settings"] == "d45d32b6f1e6f9bf"
