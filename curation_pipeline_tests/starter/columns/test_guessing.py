"""What `curation init` makes of label files in their authors' own shapes. The labels are simulated."""

import json

import pytest
import yaml

from curation_pipeline.feedback.readers.tables import read_table
from curation_pipeline.starter.columns.guessing import guess_feedback
from curation_pipeline.starter.columns.profile import TableProfile
from curation_pipeline.starter.proposal import initialise_project
from curation_pipeline_tests.starter.label_files import NAMES, pair, rating, rows

TABLES = {
    "no header": (rows("", lambda n: f"{n}.5 p{n}.png"), rating(image="column_2", rating="column_1")),
    "no header, classes": (
        rows("", lambda n: f"p{n}.png,{'ab'[n % 2]}"),
        {"kind": "class", "columns": {"image": "column_1", "class": "column_2"}},
    ),
    "its own split": (
        rows(
            "image_name,c1,c_total,MOS,SD,set",
            lambda n: f"p{n}.png,0.{n},10{n},4{n},0.{n},{'test' if n else 'training'}",
        ),
        rating(image="image_name", rating="MOS", split="set"),
    ),
    "counts and constants": (
        rows("file,num_ratings,score_version,RatingCount,appeal", lambda n: f"p{n}.png,{n},2,{n},{n % 3}"),
        rating(image="file", rating="appeal"),
    ),
    "a crowd's batch": (
        rows(
            "Reward,MaxAssignments,WorkerId,WorkTimeInSeconds,Input.image_url,Answer.q",
            lambda n: f"1,3,W{n % 2},{n},https://files.example/x/p{n}.png?sig=1,{n % 3}",
        ),
        rating(image="Input.image_url", rating="Answer.q", rater="WorkerId"),
    ),
    "patches that are not there": (
        rows("mos_patch,name_patch,mos_image,name_image", lambda n: f"{9 - n},patches/p{n}.png,{n},photos/p{n}.png"),
        rating(image="name_image", rating="mos_image"),
    ),
    "references": (
        rows("ref_img,dist_img,dmos,var", lambda n: f"p{n // 3}.png,p{n}.png,{n},0.{n}"),
        rating(image="dist_img", group="ref_img", rating="dmos"),
    ),
    "a column for each rater": (
        rows("image,rater1,rater2,mean_score", lambda n: f"p{n}.png,{n},{'NA' if n else 3},{n}"),
        {"kind": "rating", "rater_columns": ["rater1", "rater2"]},
    ),
    "a mean beside the raters": (
        rows("image,rater_kim,rater_lee,rater_mean", lambda n: f"p{n}.png,{n},3,{n}"),
        {"kind": "rating", "rater_columns": ["rater_kim", "rater_lee"]},
    ),
    "facts about the rater": (
        rows("image,rating,user_level,user_gender", lambda n: f"p{n}.png,{n},{n % 3},{n % 2}"),
        {"kind": "rating"},
    ),
    "a cell that could head a column": (
        rows("photo,stars,note", lambda n: f"p{n}.png,{n},{'best' if n == 3 else 'fine'}"),
        rating(image="photo", rating="stars"),
    ),
    "ranks": (
        rows("image,quality_rank", lambda n: f"p{n}.png,{n}"),
        rating(rating="quality_rank") | {"lower_is_better": True},
    ),
    "ratings in words": (
        rows("image,rating,order", lambda n: f"p{n}.png,{('Poor', 'Excellent')[n % 2]},{n}"),
        {"kind": "class", "columns": {"class": "rating"}, "scores": {"Poor": 2, "Excellent": 5}},
    ),
    "numbered words": (
        rows("image,rating", lambda n: f"p{n}.png,{('1 - dull', '3 - lovely')[n % 2]}"),
        {"kind": "class", "columns": {"class": "rating"}, "scores": {"1 - dull": 1, "3 - lovely": 3}},
    ),
    "counts that are no votes": (
        rows("im1,im2,n_views_1,n_views_2,choice", lambda n: f"p{n}.png,p{(n + 1) % 6}.png,{n},3,a"),
        pair(image_a="im1", image_b="im2", winner="choice"),
    ),
    "a share of the votes": (
        rows("image A,image B,preference for A", lambda n: f"p{n}.png,p{(n + 1) % 6}.png,0.{n}"),
        pair(p_a="preference for A"),
    ),
    "pair counts": (
        rows("im2,im1,w1,w2", lambda n: f"p{n}.png,p{(n + 1) % 6}.png,{n},3"),
        pair(image_a="im1", image_b="im2", votes_a="w1", votes_b="w2"),
    ),
    "right before left": (
        rows("right,left,choice", lambda n: f"p{n}.png,p{(n + 1) % 6}.png,left"),
        pair(image_a="left", image_b="right", winner="choice"),
    ),
    "chosen and rejected": (
        rows("rejected,chosen", lambda n: f"p{n}.png,p{(n + 1) % 6}.png"),
        pair(image_a="chosen", image_b="rejected", winner="chosen"),
    ),
}


@pytest.mark.parametrize("shape", TABLES)
def test_the_right_columns_are_proposed(init, shape):
    assert init({"labels.csv": TABLES[shape][0]})[0] == [TABLES[shape][1]]


UNSURE_TABLES = {
    "Which of 'kim', 'lee' is the rating?": rows("image,kim,lee", lambda n: f"p{n}.png,{n % 2},{n % 3}"),
    "'rating_1', 'rating_2' count how often": rows("image,rating_1,rating_2", lambda n: f"p{n}.png,{n % 2},{n % 3}"),
    "seem to mark each image's class": rows("image,good,bad", lambda n: f"p{n}.png,{n % 2},{1 - n % 2}"),
    "seem to be images": rows("who,Rate [p0.png],Rate [p1.png]", lambda n: f"kim,{n},2"),
    "'rating': the value never changes": rows("image,rating", lambda n: f"p{n}.png,5"),
    "look like a pair, but which won?": rows("image_a,image_b,label", lambda n: f"p{n}.png,p0.png,{n % 2}"),
    "such as 'other/p0.png', match no image": rows("image,rating", lambda n: f"other/p{n}.png,{n}"),
    "such as 'lost/p0.png', match no image": rows("mask,image", lambda n: f"p{n}.png,lost/p{n}.png"),
    "No feedback was recognised in its columns 'mask'": rows("mask,rating", lambda n: f"p{n}.png,{n}"),
    "2 of 6 records would be rejected": rows("image,rating", lambda n: f"p{n}.png,{n if n > 1 else 'good'}"),
}


@pytest.mark.parametrize("note", UNSURE_TABLES)
def test_an_unsure_table_gets_a_note_and_no_entry(init, note):
    entries, notes = init({"labels.csv": UNSURE_TABLES[note]})
    assert entries == []
    assert notes.startswith("labels.csv is left out")
    assert note in notes


def test_scores_under_their_names(init):
    entries, _ = init({"scores.json": json.dumps({f"p{n}.png": n + 0.5 for n in range(6)})})
    assert entries == [rating(image="column_1", rating="column_2")]
    assert "None of 6 feedback records" in init.checked


@pytest.mark.parametrize(("paths", "ranks"), [("image_path", "rank"), ("file_path", "annotation")])
def test_hpd_rankings_need_no_raters(init, paths, ranks):
    assert init({"test.json": json.dumps([{paths: NAMES[:3], ranks: [2, 0, 1]}])})[0] == [{"format": "hpd_v2"}]


def test_a_dmos_gets_a_note_and_so_does_one_score_for_two_files(init):
    _, notes = init({f"{name}.csv": rows(f"image,{name}", lambda n: f"p{n}.png,{n}") for name in ("mos", "dmos")})
    assert "add 'lower_is_better: true'" in notes
    assert "train one score" in notes


def test_only_a_rank_that_is_proposed_is_said_to_be_read(init):
    table = rows("image,a_score,b_score,c_score,d_score,quality_rank", lambda n: f"p{n}.png" + f",{n}" * 5)
    entries, notes = init({"a.csv": table})
    assert (len(entries), "is a rank" in notes) == (4, False)


@pytest.mark.parametrize(("label", "is_noted"), [([3, 4], True), (None, False)])
def test_lists_of_labels_are_named_only_where_there_are_some(init, label, is_noted):
    entries, notes = init({"a.json": json.dumps({f"p{n}.png": label for n in range(6)})})
    assert (entries, "has a list of labels" in notes) == ([], is_noted)


def test_a_row_counter_is_not_the_image(init):
    table = rows("id,photo_id,score", lambda n: f"{n},{5 - n},{n % 3}")
    assert init({"a.csv": table}, [f"{n}.png" for n in range(6)])[0] == [rating(image="photo_id", rating="score")]


def test_each_question_of_a_raters_sheet_is_an_aspect(init):
    table = rows("image,r1_quality,r1_alignment,r2_quality,r2_alignment", lambda n: f"p{n}.png,{n},{n},2,3")
    assert init({"a.csv": table})[0] == [
        {"kind": "rating", "rater_columns": [f"r1_{aspect}", f"r2_{aspect}"], "aspect": aspect}
        for aspect in ("quality", "alignment")
    ]


def test_a_guess_needs_only_to_be_told_which_texts_name_images(tmp_path):
    (tmp_path / "a.csv").write_text(rows("file,stars", lambda n: f"p{n}.png,{n}"))
    table = read_table(str(tmp_path / "a.csv"), "a.csv", ["file"])
    profile = TableProfile(table, lambda texts: {text for text in texts if f"photos/{text}" in NAMES})
    assert guess_feedback(profile).entries == [rating(image="file", rating="stars")]


def test_columns_with_the_users_own_names(rated, here):
    rated.edit(
        "rating.csv",
        lambda rows: [
            {
                "id": n,
                "File Name": r["image"],
                "mos_quality": r["rating"],
                "std_quality": 0.5,
                "mos_align": n % 3,
                "caption": "x",
            }
            for n, r in enumerate(rows)
        ],
    )
    initialise_project(rated.root, here)
    feedback = yaml.safe_load((here / "curation.yaml").read_text())["feedback"]
    assert [(entry["aspect"], entry["columns"]) for entry in feedback] == [
        (aspect, {"image": "File Name", "rating": f"mos_{aspect}", "prompt": "caption"})
        for aspect in ("quality", "align")
    ]
