"""What `curation init` makes of label files in their authors' own shapes. The labels are generated."""

import json
import re
import tarfile

import pytest

from curation_pipeline.core.config.loading import load_config
from curation_pipeline.feedback.readers.tables import read_table
from curation_pipeline.starter.checking import check_project
from curation_pipeline.starter.columns.guessing import guess_feedback
from curation_pipeline.starter.columns.profile import TableProfile
from curation_pipeline.starter.proposal import initialise_project, propose_project
from curation_pipeline_tests.support.projects import encoded, picture

NAMES = [f"photos/p{number}.png" for number in range(6)]


@pytest.fixture
def init(tmp_path):
    """Writes the files, and returns the entries without their paths, and the notes. `check` must accept them."""

    def init(files, pictures=NAMES):
        for name, content in ({name: encoded(picture(n)) for n, name in enumerate(pictures)} | files).items():
            (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "data" / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        proposal = initialise_project(tmp_path / "data", tmp_path)
        init.checked = "\n".join(verdict[1] for verdict in check_project(load_config(tmp_path)))
        assert "are rejected" not in init.checked
        return [{k: v for k, v in entry.items() if k != "path"} for entry in proposal.feedback], "\n".join(
            proposal.notes
        )

    return init


def rows(header, row):
    return "".join(f"{line}\n" for line in [*filter(None, [header]), *map(row, range(6))])


def rating(**columns):
    return {"kind": "rating", "columns": columns}


def pair(**columns):
    return {"kind": "pair", "columns": columns}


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


DOUBTS = {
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


@pytest.mark.parametrize("doubt", DOUBTS)
def test_a_doubt_is_said_and_nothing_proposed(init, doubt):
    entries, notes = init({"labels.csv": DOUBTS[doubt]})
    assert entries == []
    assert notes.startswith("labels.csv is left out")
    assert doubt in notes


def test_scores_under_their_names(init):
    entries, _ = init({"scores.json": json.dumps({f"p{n}.png": n + 0.5 for n in range(6)})})
    assert entries == [rating(image="column_1", rating="column_2")]
    assert "None of 6 feedback records" in init.checked


@pytest.mark.parametrize(("paths", "ranks"), [("image_path", "rank"), ("file_path", "annotation")])
def test_hpd_rankings_need_no_raters(init, paths, ranks):
    assert init({"test.json": json.dumps([{paths: NAMES[:3], ranks: [2, 0, 1]}])})[0] == [{"format": "hpd_v2"}]


def test_a_dmos_is_doubted_and_so_is_one_score_for_two_files(init):
    _, notes = init({f"{name}.csv": rows(f"image,{name}", lambda n: f"p{n}.png,{n}") for name in ("mos", "dmos")})
    assert "add 'lower_is_better: true'" in notes
    assert "train one score" in notes


def test_only_a_rank_that_is_proposed_is_said_to_be_read(init):
    table = rows("image,a_score,b_score,c_score,d_score,quality_rank", lambda n: f"p{n}.png" + f",{n}" * 5)
    entries, notes = init({"a.csv": table})
    assert (len(entries), "is a rank" in notes) == (4, False)


@pytest.mark.parametrize(("label", "said"), [([3, 4], True), (None, False)])
def test_lists_of_labels_are_named_only_where_there_are_some(init, label, said):
    entries, notes = init({"a.json": json.dumps({f"p{n}.png": label for n in range(6)})})
    assert (entries, "has a list of labels" in notes) == ([], said)


def test_a_row_counter_is_not_the_image(init):
    table = rows("id,photo_id,score", lambda n: f"{n},{5 - n},{n % 3}")
    assert init({"a.csv": table}, [f"{n}.png" for n in range(6)])[0] == [rating(image="photo_id", rating="score")]


def test_each_question_of_a_raters_sheet_is_an_aspect(init):
    table = rows("image,r1_quality,r1_alignment,r2_quality,r2_alignment", lambda n: f"p{n}.png,{n},{n},2,3")
    assert init({"a.csv": table})[0] == [
        {"kind": "rating", "rater_columns": [f"r1_{aspect}", f"r2_{aspect}"], "aspect": aspect}
        for aspect in ("quality", "alignment")
    ]


def test_rejected_assignments_are_counted(init):
    table = rows("AssignmentStatus,Input.url,Answer.q", lambda n: f"{'Approved' if n else 'Rejected'},p{n}.png,{n % 3}")
    assert "rejected assignments are used too (1 of 6)" in init({"batch.csv": table})[1]
    assert "None of 6 feedback records" in init.checked


def test_a_table_keeps_the_split_of_its_images_folders(init):
    names = [f"{folder}/p{n}.png" for n, folder in enumerate(["train", "train", "other", "test", "test", "valid"])]
    entries, _ = init({"a.csv": rows("image,rating", lambda n: f"p{n}.png,{n}")}, names)
    assert entries == [{"kind": "rating"}]
    assert "3 train, 1 val, 2 test" in init.checked


def test_exports_of_one_label_studio_project_count_once(init):
    result = [{"from_name": "q", "to_name": "image", "type": "rating", "value": {"rating": 3}}]
    tasks = [
        {"id": n, "data": {"image": f"p{n}.png"}, "annotations": [{"id": n, "completed_by": 1, "result": result}]}
        for n in range(6)
    ]
    files = {f"project-1-at-2024-0{count}-01.json": json.dumps(tasks[:count]) for count in (3, 6)}
    assert init(files)[0] == [{"format": "label_studio"}]
    assert sum(map(int, re.findall(r"(\d+) (?:train|val|test)", init.checked))) == 6


def test_class_folders_in_a_tar(init, tmp_path):
    (tmp_path / "data").mkdir()
    with tarfile.open(tmp_path / "data" / "set.tar", "w") as archive:
        for number, name in enumerate(["train/good/1.png", "train/bad/2.png", "test/bad/3.png", "notes.csv"]):
            picture(number).save(tmp_path / "one.png")
            archive.add(tmp_path / "one.png" if number < 3 else __file__, name)
    entries, notes = init({}, [])
    assert entries == [{"format": "folders", "scores": {"bad": 0, "good": 1}}]
    assert "Passed over 'notes.csv' in set.tar" in notes
    assert "2 train, 0 val, 1 test" in init.checked


def test_caption_files_with_quality_tags(init):
    captions = {f"photos/p{n}.caption": f"a fox, {'low' if n % 2 else 'best'} quality" for n in range(6)}
    assert init(captions) == ([{"format": "quality_tags"}], "")


@pytest.mark.parametrize(
    ("folders", "entries", "split"),
    [
        (
            ["train/Good", "train/bad", "test/Good", "test/bad"],
            [{"scores": {"bad": 0, "Good": 1}}],
            "2 train, 0 val, 2",
        ),
        (["train/cat", "train/dog", "valid/cat"], [{}], "2 train, 1 val, 0"),
        (["cat", "dog"], [{}], "folders (class"),
        (["2023-05", "2024-01"], [], "no feedback"),
        (["10_fox", "5_dog"], [], "no feedback"),
    ],
)
def test_class_and_split_folders(init, folders, entries, split):
    found, notes = init({}, [f"{folder}/1.png" for folder in folders])
    assert found == [{"format": "folders"} | entry for entry in entries]
    assert "folder" in notes
    assert split in init.checked


def test_the_app_takes_no_albums_for_classes(init, tmp_path):
    init({}, ["holiday/1.png", "family/1.png"])
    assert propose_project(tmp_path / "data", tmp_path, guess_classes=False).feedback == []


def test_whatever_is_passed_over_is_named(init):
    passed = ["more.zip", "paper.pdf", "README.txt", "captions/p0.txt", "old.xls", ".cache/1.png"]
    _, notes = init(dict.fromkeys(passed, "some words") | {"old.xls": b"\xd0\xcf\x11\xe0"})
    assert [name for name in passed if name.removesuffix("1.png") not in notes] == []


def test_a_table_names_the_members_of_a_tar(init, tmp_path):
    (tmp_path / "data").mkdir()
    with tarfile.open(tmp_path / "data" / "set.tar", "w") as archive:
        for number in range(6):
            picture(number).save(tmp_path / "one.png")
            archive.add(tmp_path / "one.png", f"p{number}.png")
    assert init({"labels.csv": rows("image,rating", lambda n: f"p{n}.png,{n}")}, [])[0] == [{"kind": "rating"}]


def test_check_names_each_encoding_that_is_not_unicode(init):
    table = rows("image,prompt,rating", lambda n: f"p{n}.png,山上的日出,{n}").encode("gbk")
    init({"labels.csv": table, "photos/p0.txt": "un café".encode("cp1252"), "photos/p1.txt": "un café"})
    assert "labels.csv is not Unicode and was read as gb18030, which gives 'p0.png,山上的日出,0'" in init.checked
    assert "p0.txt is not Unicode and was read as cp1252" in init.checked


def test_a_guess_needs_only_to_be_told_which_texts_name_images(tmp_path):
    (tmp_path / "a.csv").write_text(rows("file,stars", lambda n: f"p{n}.png,{n}"))
    table = read_table(str(tmp_path / "a.csv"), "a.csv", ["file"])
    profile = TableProfile(table, lambda texts: {text for text in texts if f"photos/{text}" in NAMES})
    assert guess_feedback(profile).entries == [rating(image="file", rating="stars")]


@pytest.mark.parametrize("batch", ["a batch.csv", "more.csv"])
def test_a_batch_with_one_rating_throughout_is_taken_beside_a_file_with_the_same_column(init, batch):
    first = rows("image,stars", lambda n: f"p{n}.png,{n % 5 + 1}")
    entries, notes = init({"first.csv": first, batch: rows("image,stars", lambda n: f"p{n}.png,1")})
    assert entries == [rating(rating="stars")] * 2
    assert "left out" not in notes
