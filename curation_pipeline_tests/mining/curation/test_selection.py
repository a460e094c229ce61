"""Stacks and the final selection, on files that are spelled out here, and what the user is told of them."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from curation_pipeline.core.config.mining import CurateSettings
from curation_pipeline.core.store.schemas import IMAGE_ISSUES_SCHEMA
from curation_pipeline.errors import StoreError
from curation_pipeline.evaluation.selection_sentences import describe_selection
from curation_pipeline.mining.curation.app_choices import selection_to_follow
from curation_pipeline.mining.curation.issues import IssueFindings
from curation_pipeline.mining.curation.ranking import ImageRanking
from curation_pipeline.mining.curation.selection import Candidates, Flags, select
from curation_pipeline.mining.curation.selection_rule import (
    SELECTION_FILE,
    SavedSelection,
    SelectionRule,
    has_own_rules,
    read_saved_selection,
    write_saved_selection,
)

RELEASED = Path(__file__).parents[2] / "released"


def file(path, score, **more):
    usual = {"image_id": path, "source": "photos", "prompt": None, "issues": [], "side": 400.0, "sharpness": 5.0}
    return usual | {"path": path, "score": score, "cluster": None} | more


FOLDER = [
    file("cat copy", 4.0, image_id="cat", cluster=0),
    file("cat", 4.0, cluster=0),
    file("cat small", 4.9, cluster=0, side=200.0),
    file("cat blurred", 4.8, cluster=0, issues=["blurry"], side=800.0, sharpness=1.1),
    file("run 1", 3.0, cluster=1),
    file("run 2", 3.5, cluster=1),
    file("run 3", 3.9, cluster=1, sharpness=3.0),
    file("lens cap", 5.0, issues=["blank"]),
    file("fog", 4.7, issues=["blurry"]),
    file("dusk", 2.0, issues=["dark"]),
    file("wall", 1.0),
]


def selection_of(files, picks=None, given=None, *, checked=True, on_offer=None, **rule):
    columns = {"image_id": pa.string(), "source": pa.string(), "path": pa.string(), "score": pa.float64()}
    rows = pa.Table.from_pylist(files, pa.schema(columns))
    findings = IssueFindings(rows, pa.Table.from_pylist(files if checked else [], IMAGE_ISSUES_SCHEMA))
    given_stars = np.array([(given or {}).get(row["path"], np.nan) for row in files])
    flags = Flags.of_images(rows["image_id"], picks or {})
    candidates = Candidates(ImageRanking.without_labels(rows), findings, flags, given_stars)
    return select(candidates, SelectionRule(**rule), on_offer)


def paths(selection, positions):
    return selection.ranking.rows["path"].take(positions).to_pylist()


def selected(*arguments, **options):
    """The selected paths, best first, and what the user is told."""
    selection = selection_of(*arguments, **options)
    return paths(selection, selection.best_first(selection.is_selected)), " ".join(describe_selection(selection))


def test_the_best_are_different_pictures_each_by_its_sharp_full_size_version():
    assert selected(FOLDER, keep="best", count=3) == (
        ["cat", "run 2", "dusk"],
        "Selected: 3 pictures. Left out: 1 blank, 1 blurred, 5 extra versions.",
    )
    selection = selection_of(FOLDER)
    assert paths(selection, selection.stack_of(5)) == ["run 2", "run 3", "run 1"]
    assert selection.stack_size[selection.is_top].tolist() == [4, 3, 1, 1, 1, 1]


def test_flawed_pictures_and_every_version_can_be_asked_for():
    assert selected(FOLDER, keep="best", count=3, flawed=True)[0] == ["lens cap", "fog", "cat"]
    assert selected(FOLDER, keep="best", count=4, stacks=False)[0] == ["cat small", "cat copy", "cat", "run 3"]


def test_picks_count_towards_the_best_and_rejects_give_way():
    picks = {"wall": "pick", "fog": "pick", "run 1": "pick", "cat": "reject"}
    names, told = selected(FOLDER, picks, keep="best", count=4)
    assert names == ["cat small", "fog", "run 1", "wall"]
    assert told.startswith("Selected: 4 pictures, of which you picked 3. Left out: 2 that you rejected, 1 blank,")
    assert "more than 2, since picks are always in" in selected(FOLDER, picks, keep="best", count=2)[1]


def test_each_picked_version_is_in_but_only_one_of_identical_files():
    names, told = selected(FOLDER, {"cat": "pick", "run 1": "pick", "run 3": "pick"}, keep="picks")
    assert names == ["cat", "run 3", "run 1"]
    assert told.startswith("Selected: 3 versions of 2 pictures")


def test_stars_for_any_version_count_for_a_top_that_has_none():
    stars = {"run 3": 5, "wall": 4, "dusk": 3.5, "cat": 2, "cat copy": 2, "cat small": 5}
    assert selected(FOLDER, given=stars, keep="stars", stars=4)[0] == ["run 2", "wall"]


def test_a_shortfall_is_explained():
    assert "fewer than 30, since there are no more" in selected(FOLDER, keep="best")[1]
    half_scored = [*FOLDER, file("new", None)]
    assert "no score yet for 1 of the others" in selected(half_scored, keep="best")[1]
    unscored = [row | {"score": None} for row in FOLDER]
    names, told = selected(unscored, {"wall": "pick"}, keep="best")
    assert names == ["wall"]
    assert "There is no score yet" in told


def test_before_the_check_for_issues_only_identical_files_stack_and_the_user_is_told():
    names, told = selected(FOLDER, checked=False)
    assert sorted(names) == sorted(row["path"] for row in FOLDER[1:])
    assert "Not checked for blur and copies yet: 11 files." in told


def test_a_search_stacks_and_selects_among_its_own_results():
    on_offer = np.array([row["path"] in ("cat small", "run 1", "run 3") for row in FOLDER])
    names, told = selected(FOLDER, {"wall": "pick"}, on_offer=on_offer)
    assert names == ["cat small", "run 1"]
    assert "hide 1 pick" in told


@pytest.mark.parametrize("seed", range(30))
def test_the_best_agree_with_a_plain_loop(seed):
    rng = np.random.default_rng(seed)
    files = [
        file(str(number), rng.normal(), cluster=int(rng.integers(12)), issues=["blank"] * (rng.random() < 0.2))
        for number in range(30)
    ]
    picks = {str(number): str(rng.choice(["pick", "reject"])) for number in rng.choice(30, rng.integers(12))}
    count = int(rng.integers(1, 14))
    expected = [row for row in files if picks.get(row["path"]) == "pick"]
    for row in sorted(files, key=lambda row: -row["score"]):
        is_new_picture = all(row["cluster"] != other["cluster"] for other in expected)
        if len(expected) < count and is_new_picture and not row["issues"] and row["path"] not in picks:
            expected.append(row)
    assert set(selected(files, picks, keep="best", count=count)[0]) == {row["path"] for row in expected}


def test_rules_in_the_project_file_come_before_the_selection_in_the_app():
    saved = SavedSelection(aspect="quality", rule=SelectionRule(keep="best"))

    def followed(saved, picks=None, has_scores=True, **settings):
        return selection_to_follow(saved, picks or {}, CurateSettings(**settings), has_scores=has_scores)

    assert followed(saved) == followed(saved, aspect="quality") == saved
    assert followed(saved, topk=5) is followed(saved, aspect="colour") is None
    assert followed(SavedSelection(aspect="quality", rule=SelectionRule(stacks=False))) is None
    assert followed(None, {"a": "pick", "b": "reject"}, has_scores=False).rule.keep == "picks"
    assert followed(None, {"b": "reject"}, has_scores=False).rule.keep == "all"


def test_a_stored_selection_opens_and_a_damaged_one_is_named_and_can_be_replaced(tmp_path):
    path = tmp_path / SELECTION_FILE
    path.write_bytes((RELEASED / "selection-1.json").read_bytes())
    saved = SavedSelection(aspect="quality", rule=SelectionRule(keep="best", count=12, stacks=False))
    assert read_saved_selection(tmp_path) == saved
    for damaged in ("{", json.dumps({"format_version": 1, "aspect": "quality", "rule": {"count": 0}})):
        path.write_text(damaged)
        with pytest.raises(StoreError, match=r"selection\.json is damaged"):
            read_saved_selection(tmp_path)
        write_saved_selection(tmp_path, saved)
        assert read_saved_selection(tmp_path) == saved


def test_only_rules_beyond_the_default_come_before_a_selection():
    def comes_first(**rules):
        return has_own_rules(CurateSettings(**rules), "quality")

    assert not comes_first()
    assert not comes_first(aspect="quality", min_percentile=50)
    assert comes_first(aspect="sharpness")
    assert comes_first(min_percentile=70)
    assert comes_first(min_percentile=50, topk=0)
