"""What an entry of `feedback` can say about its file."""

import json

import numpy as np
import pytest
from scipy.stats import spearmanr

from curation_pipeline import load_reward
from curation_pipeline.assets.checks import check_sources_agree
from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline.errors import ConfigError, InputError
from curation_pipeline.feedback.splits.assignment import hashed_split
from curation_pipeline_tests.feedback.folder import judgements_of
from curation_pipeline_tests.support.projects import read_rows, study, write_rows


def entry(box, **keys):
    return box.set(feedback=[{"kind": "rating", "path": "rating.csv", **keys}])


def read(box):
    return judgements_of(box.root)


def agreement_with_truth(box):
    truth = {name: value for scene in box.scenes for name, value in scene.items()}
    return spearmanr([(row["score"], truth[row["path"]]) for row in box.rows("image_scores")]).statistic


def test_a_rating_outside_the_range_is_rejected_with_its_line_and_so_is_a_correction(labelled):
    labelled.edit("rating.csv", lambda rows: [rows[0], rows[1] | {"rating": 999}, *rows[2:]])
    rows = read(entry(labelled, range=[1, 5]))
    assert [row["reason"] for row in rows if row["reason"]] == [
        "rating.csv, line 3: the rating 999 is outside the range 1 to 5"
    ]
    decision = {"sample_id": rows[0]["sample_id"], "action": "fix", "label": "6"}
    (labelled.root / "review_decisions.json").write_text(json.dumps({"decisions": [decision]}))
    with pytest.raises(InputError, match="decision 0: the rating 6 is outside"):
        read(labelled)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"range": [5, 1]}, "lowest, highest"),
        ({"scores": {"a": 0, "b": 1}}, "'scores' is for classes"),
        ({"kind": "pair", "lower_is_better": True}, "'lower_is_better' is for ratings"),
        ({"kind": "class", "scores": {"a": 1, "b": 1}}, "two different scores"),
        ({"kind": "class", "scores": {False: 0, True: 1}}, "in quotes"),
        ({"exclude_raters": "unreliable"}, "no raters to exclude"),
    ],
)
def test_settings_that_cannot_apply_are_refused(labelled, keys, message):
    with pytest.raises(ConfigError, match=message):
        read(entry(labelled, **keys))


@pytest.mark.slow
def test_a_later_batch_that_rates_the_best_looking_images_lowest_is_no_opposite_source(rated):
    rows = sorted(read_rows(rated.root / "rating.csv"), key=lambda row: float(row["rating"]))
    write_rows(rated.root / "first.csv", rows[:-12])
    write_rows(rated.root / "spoilt.csv", [row | {"rating": 1} for row in rows[-12:]])
    feedback = [{"kind": "rating", "path": "first.csv"}, {"kind": "rating", "path": "spoilt.csv"}]
    assert rated.run("review_queue", feedback=feedback).metadata("review_queue")["opposite_sources"] == []


@pytest.mark.slow
def test_opposite_sources_are_named_until_one_is_lower_is_better(rated):
    rows = read_rows(rated.root / "rating.csv")
    write_rows(rated.root / "mos.csv", rows[::2])
    write_rows(rated.root / "dmos.csv", [row | {"rating": round(10 - 2 * float(row["rating"]))} for row in rows[1::2]])

    def verdict(upto, **keys):
        feedback = [{"kind": "rating", "path": "mos.csv"}, {"kind": "rating", "path": "dmos.csv", **keys}]
        project = rated.run(upto, feedback=feedback, evaluation={"compare": False})
        return check_sources_agree(WorkFolder(project.config.work_path).require("review_queue"))

    level, message = verdict("review_queue")
    assert (level, "mos.csv and" in message, "dmos.csv" in message) == ("warn", True, True)
    assert verdict("image_scores", lower_is_better=True).level == "pass"
    assert agreement_with_truth(rated) > 0.9
    queue = [
        (int(r["label"]), int(r["suggested_label"])) for r in rated.rows("review_queue") if r["source"] == "dmos.csv"
    ]
    assert np.abs(np.diff(queue)).mean() < 1


@pytest.mark.slow
def test_named_and_unreliable_raters_are_set_aside_and_still_listed(rated):
    study(rated)
    rng = np.random.default_rng(0)
    rated.edit("rating.csv", lambda rows: rows + [r | {"rater": "z", "rating": rng.integers(1, 6)} for r in rows[:60]])
    ids = [row["sample_id"] for row in read(rated)]
    for setting, names in (("unreliable", {"z"}), (["r1", "r2"], {"r1", "r2"})):
        rows = read(entry(rated, exclude_raters=setting))
        assert {row["rater"] for row in rows if row["status"] == "set_aside"} == names
        assert [row["sample_id"] for row in rows] == ids
        raters = rated.run("review_queue").table("raters").to_pylist()
        assert {row["rater"] for row in raters if row["excluded"]} == names
    with pytest.raises(ConfigError, match="no rater 'r11'"):
        read(entry(rated, exclude_raters=["r11"]))


@pytest.mark.slow
def test_a_file_may_start_with_only_its_header_but_not_go_back_to_it(rated):
    whole = (rated.root / "rating.csv").read_text()
    (rated.root / "rating.csv").write_text("image,rating\n")
    assert rated.run("judgements").table("judgements").to_pylist() == []
    (rated.root / "rating.csv").write_text(whole)
    checkpoint = rated.run("reward_checkpoint", evaluation={"compare": False}).checkpoint()
    (rated.root / "rating.csv").write_text("image,rating\n")
    for attempt in (rated.run, rated.run, lambda: rated.cli("check")):
        with pytest.raises(InputError, match=r"rating\.csv had 60 records and now has none"):
            attempt()
    assert rated.project.checkpoint() == checkpoint


@pytest.mark.parametrize("hashes_to", ["train", "val", "test"])
@pytest.mark.slow
def test_one_prompt_for_everything_trains_and_is_tested(rated, hashes_to):
    prompt = next(
        p for p in map("prompt {}".format, range(99)) if hashed_split(p, rated.project.config.split) == hashes_to
    )
    rated.edit(
        "rating.csv", lambda rows: [{"image": r["image"], "rating": r["rating"], "prompt": prompt} for r in rows]
    )
    rated.run("evaluation", evaluation={"compare": False})
    if hashes_to == "train":
        assert {row["split"] for row in rated.rows("judgements")} == {"train"}
    (figure,) = (
        r for r in rated.rows("evaluation") if (r["arm"], r["split"], r["metric"]) == ("checkpoint", "cv", "srcc")
    )
    assert (figure["low"] > 0.7, figure["images"], "by image" in figure["protocol"]) == (True, 60, True)


@pytest.mark.slow
def test_classes_with_scores_export_the_good_images_and_keep_their_names(rated, tmp_path):
    feedback = [{"kind": "class", "path": "class.csv", "scores": {"Dark": 0, "Light": 1}}]
    project = rated.with_feedback("class").set(feedback=feedback, evaluation={"compare": False}).run("curated_images")
    light = {row["image"] for row in read_rows(rated.root / "class.csv") if row["class"] == "light"}
    assert len({row["path"] for row in rated.rows("curated_images")} & light) >= 28
    assert sum((row["class"] == "Light") == (row["path"] in light) for row in rated.rows("image_scores")) >= 56
    assert {row["suggested_label"] for row in rated.rows("review_queue")} == {"Dark", "Light"}
    assert load_reward(project.checkpoint()).classes() == ["Dark", "Light"]


@pytest.mark.slow
def test_a_mere_confidence_curates_nothing_until_a_class_is_named(rated, tmp_path):
    rated.with_feedback("class").set(evaluation={"compare": False}).run("curated_images")
    with pytest.raises(InputError, match=r"Set curate\.class to one of dark, light"):
        rated.cli("export", tmp_path / "kept")
    rated.run("curated_images", curate={"class": "dark"})
    dark = [row["image"] for row in read_rows(rated.root / "class.csv") if row["class"] == "dark"]
    assert sorted(row["path"] for row in rated.rows("curated_images")) == sorted(dark)
    assert len(rated.run("curated_images", curate={"class": "dark", "topk": 4}).table("curated_images")) == 4
    with pytest.raises(ConfigError, match="Did you mean 'dark'"):
        rated.run("curated_images", curate={"class": "drak"})
