"""Exports of users' own Label Studio projects, in the shapes that version 1.23 writes."""

import json
import unicodedata

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from curation_pipeline.errors import InputError
from curation_pipeline.feedback.decisions.saved import read_decisions
from curation_pipeline_tests.feedback.folder import Folder, read_project

NAMES = ["0.png", "1.png", "2.png"]
URLS = [f"/data/local-files/?d=photos/{name}" for name in NAMES]
ENTRY = {"format": "label_studio", "path": "export.json"}


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path, *NAMES)


def result(control, about="image", item=None, **value):
    return {"from_name": control, "to_name": about, "item_index": item, "value": value}


def task(data, *results):
    return {"data": data, "annotations": [{"completed_by": 1, "result": list(results)}]}


def read(folder, *tasks, **entry):
    numbered = [{"id": number} | fields for number, fields in enumerate(tasks, 1)]
    return folder.write("export.json", numbered).read(ENTRY | entry)


def labels(rows):
    return [(row["aspect"], *row["paths"], row["label"]) if row["status"] == "ok" else row["status"] for row in rows]


SHARP, GOOD, SCENE = result("sharp", rating=1), result("good", number=5), result("scene", choices=["beach"])
TWO_RATINGS = [task({"image": URLS[0]}, SHARP, GOOD), task({"image": URLS[1]}, GOOD, SHARP)]


def test_several_controls_are_several_aspects(folder):
    tasks = [*TWO_RATINGS, task({"image": URLS[2]}, SCENE, GOOD)]
    rows = read(folder, *tasks)
    assert labels(rows) == [
        *[("good", name, "5") for name in NAMES],
        *[("sharp", "0.png", "1"), ("sharp", "1.png", "1"), "unlabelled"],
        *["unlabelled", "unlabelled", ("scene", "2.png", "beach")],
    ]
    assert [row["row"] for row in rows] == [0, 1, 2] * 3
    again = read_project(folder.root)
    assert (again.metadata["computed"], again.table["aspect"].to_pylist()) == (0, [row["aspect"] for row in rows])
    assert "Each control of export.json is an aspect: good, sharp, scene." in again.metadata["note"]


@pytest.mark.parametrize(
    ("entry", "aspect"), [({"aspect": "sharp"}, "sharp"), ({"columns": {"rating": "Sharp"}, "range": [1, 5]}, "reward")]
)
def test_an_entry_picks_one_control(folder, entry, aspect):
    assert labels(read(folder, *TWO_RATINGS, **entry)) == [(aspect, "0.png", "1"), (aspect, "1.png", "1")]


@pytest.mark.parametrize("entry", [{"aspect": "looks"}, {"lower_is_better": True}, {"ratio": 0}])
def test_a_setting_is_not_spread_over_controls(folder, entry):
    with pytest.raises(InputError, match=f"controls good, sharp, which are several aspects.*'{next(iter(entry))}'"):
        read(folder, *TWO_RATINGS, **entry)


def test_a_control_that_is_an_aspect_in_only_some_files(folder):
    folder.write("a.json", TWO_RATINGS).write("b.json", [task({"image": URLS[2]}, GOOD)])
    with pytest.raises(InputError, match="'good' would be the aspect 'good' in one file and 'reward' in another"):
        folder.read(ENTRY | {"path": "*.json"})


def test_other_controls_leave_a_ratings_id_as_it_was_and_are_named(folder):
    (alone,) = read(folder, task({"image": URLS[0]}, GOOD))
    others = [result("flaws", choices=["blur", "noise"]), result("box", x=1, y=2, rating=2), result("why", text=["so"])]
    rows = read(folder, task({"image": URLS[0]}, SCENE, GOOD, *others))
    assert labels(rows) == [("reward", "0.png", "5"), ("scene", "0.png", "beach")]
    assert rows[0]["sample_id"] == alone["sample_id"]
    note = read_project(folder.root).metadata["note"]
    assert all(f"the control '{name}' is not read" in note for name in ("flaws", "box", "why"))


def test_a_control_can_filter_and_weigh(folder):
    tasks = [task({"image": url}, GOOD, result("sure", number=2), result("ok", choices=[url[-5]])) for url in URLS]
    (row,) = read(folder, *tasks, where={"ok": 1}, columns={"weight": "sure"})
    assert (labels([row]), row["weight"], row["row"]) == ([("reward", "1.png", "5")], 2, 1)


def test_a_raters_latest_annotation_counts_once(folder):
    def annotation(number, rater, day, rating):
        given = {"id": number, "completed_by": rater, "updated_at": f"2025-01-0{day}T10:00:00.000000Z"}
        return given | {"result": [result("stars", rating=rating)]}

    early = {"id": 1, "created_at": "2025-01-01", "data": {"image": URLS[0]}, "annotations": [annotation(1, 1, 2, 1)]}
    late = early | {"annotations": [annotation(1, 1, 5, 4), annotation(2, {"id": 2}, 3, 2), annotation(3, 1, 4, 3)]}
    elsewhere = early | {"created_at": "2025-01-02", "annotations": [annotation(1, 1, 2, 5)]}
    folder.write("a.json", [early]).write("b.json", [late, late]).write("c.json", [elsewhere])
    rows = folder.read(ENTRY | {"path": "*.json"})
    assert [(row["rater"], row["label"]) for row in rows if row["status"] == "ok"] == [
        ("1", "4"),
        ("2", "2"),
        ("1", "5"),
    ]
    assert [row["status"] for row in rows if "only the latest counts" in (row["reason"] or "")] == ["unlabelled"] * 5


def test_uploads_and_local_files(tmp_path):
    long = "a long prompt, " * 8
    files = {
        "/data/upload/1/0a1b2c3d-sunny_day.png": "sunny day.png",
        "/data/upload/1/1a1b2c3d-sunny_day.png": "sunny day.png",
        "http://localhost:8080/data/upload/12/0a1b2c3d-DSC_7_2.png": "trip/DSC_7 (2).png",
        "https://example.com/studio/data/upload/1/0a1b2c3d-l%C3%A9t%C3%A9.png": "l'été.png",
        "/data/upload/1/0a1b2c3d-ete.png": unicodedata.normalize("NFD", "été.png"),
        "/storage-data/uploaded/?filepath=upload/1/0a1b2c3d-a.png": "a.png",
        "upload/1/0a1b2c3d-b.png": "0a1b2c3d-b.png",
        f"/data/upload/1/0a1b2c3d-{('a_long_prompt_' * 8)[:70]}_Xy12abC.png": f"{long}.png",
        "http://localhost:8080/data/local-files/?d=mount/c%2Bd%20%231.png": "c+d #1.png",
        "/data/local-files/?d=trip%5Ce.png": "trip/e.png",
        "/data/local-files/?d=e.png": "e.png",
        "s3://bucket/set/f.png": "f.png",
    }
    rows = read(Folder(tmp_path, *dict.fromkeys(files.values())), *(task({"image": url}, GOOD) for url in files))
    assert [row["reason"] or row["paths"][0] for row in rows] == list(files.values())


@pytest.mark.parametrize("names", [("a b.png", "a_b.png"), ("a_b.png", "old/a_b.png")])
def test_an_upload_that_may_be_either_of_two_files(tmp_path, names):
    (row,) = read(Folder(tmp_path, *names), task({"image": "/data/upload/1/0a1b2c3d-a_b.png"}, GOOD))
    assert "matches 2 different files" in row["reason"]


@pytest.mark.parametrize(
    ("left", "right", "answer", "columns"),
    [
        ("z", "y", result("pw", "z,y", selected="left"), {}),
        ("z", "y", result("pw", "pw", selected="left"), {"image_a": "z", "image_b": "y"}),
        ("right", "left", result("pw", "right,left", selected="left"), {}),
        ("imgLeft", "imgRight", result("pw", "pw", selected="left"), {}),
        ("image_a", "image_b", result("best", "image_a", choices=["A"]), {}),
        ("image1", "image2", result("best", "image2", choices=["Image 1"]), {}),
    ],
)
def test_sides_do_not_follow_the_order_of_fields(folder, left, right, answer, columns):
    sure = [result("sure", left, rating=3), result("hard", left, choices=["yes"])]
    tasks = [task(dict([(left, URLS[0]), (right, URLS[1])][::step]), answer, *sure) for step in (1, -1)]
    assert labels(read(folder, *tasks, columns=columns)) == [("reward", "0.png", "1.png", "a")] * 2


@pytest.mark.parametrize(
    ("answer", "advice"),
    [
        (
            result("pw", "pw", selected="left"),
            "task 1: the export does not show which .* on the left .* 'columns: {image_a",
        ),
        (result("pw", "one,two", selected="left"), "on the left"),
        (result("best", "one", choices=["a"]), "on the left"),
        (result("best", "one", choices=["First"]), r"'best' \(its choices \(First\) name no side"),
        (result("stars", "one", rating=2), "'stars' is about. Add 'columns: {image"),
        (result("box", "one", x=1), "'box' .it holds no rating"),
    ],
)
def test_what_the_export_does_not_show_is_asked_for(folder, answer, advice):
    with pytest.raises(InputError, match=advice):
        read(folder, task({"image1": URLS[0], "image2": URLS[1]}, answer))


def test_ratings_of_one_of_several_images(folder):
    by_field = task({"reference": URLS[0], "copy": URLS[1]}, result("stars", "copy", rating=2))
    by_item = task({"images": URLS}, result("stars", item=2, rating=4), result("stars", item=0, rating=3))
    assert [label[1:] for label in labels(read(folder, by_field, by_item))] == [
        ("1.png", "2"),
        ("2.png", "4"),
        ("0.png", "3"),
    ]


def test_choices_among_three(folder):
    by_field = task({"z": URLS[2], "x": URLS[0], "y": URLS[1]}, result("best", choices=["z"]))
    by_position = task({"images": URLS}, result("best", choices=["2"]))
    assert labels(read(folder, by_field, by_position)) == [("reward", *NAMES, "2")] * 2
    with pytest.raises(InputError, match="count images from 1"):
        read(folder, by_position, task({"images": URLS}, result("best", choices=["3"])))


@pytest.mark.parametrize(
    ("items", "order"),
    [
        (
            [{"id": item_id, "html": f"<img width=9 src='{url}'/>"} for item_id, url in zip("xyz", URLS, strict=True)],
            "zxy",
        ),
        ([{"id": 3 - n, "title": "x.png", "url": url} for n, url in enumerate(URLS)], "132"),
        ([{"id": n, "image": url} for n, url in enumerate(URLS)], [{"id": 2}, {"id": 0}, {"id": 1}]),
        (URLS, "201"),
        (URLS, [URLS[2], URLS[0], URLS[1]]),
    ],
)
def test_a_rankers_items(folder, items, order):
    tasks = [task({"list": items}, result("rank", ranker={"rank": list(ranked)})) for ranked in (order, order[:2])]
    assert labels(read(folder, *tasks)) == [("reward", *NAMES, "[2, 3, 1]"), "rejected"]


@pytest.mark.parametrize("shown", [["0", "1", "2"], ["image_1", "image_2", "image_0"]], ids=["released", "today"])
def test_only_a_ranker_that_was_moved_fixes_a_label(tmp_path, shown):
    def review(sample, order, *verdict):
        data = {"image_ids": list("abc"), "kind": "ranking", "sample_id": sample, "items": [{"id": n} for n in shown]}
        return task(data, result("ranks", ranker={"ranks": order}), *verdict)

    moved = sorted(shown, reverse=True)
    tasks = [review("left", shown), review("moved", moved), review("kept", shown, result("review", choices=["keep"]))]
    (tmp_path / "review.json").write_text(json.dumps(tasks))
    decided = {
        sample: (decision.action, decision.label)
        for sample, decision in read_decisions([tmp_path / "review.json"]).items()
    }
    assert decided == {"moved": ("fix", "[3, 2, 1]"), "kept": ("keep", None)}


def test_a_brush_mask(folder):
    # 48 x 48 x 4 bytes in two runs, the first 1152 of them painted: six rows.
    bits = f"{9216:032b}{7:05b}" + "".join(f"{size - 1:04b}" for size in (3, 4, 8, 16))
    bits += f"111{1152 - 1:016b}{255:08b}111{9216 - 1152 - 1:016b}{0:08b}"
    packed = [int(bits[start : start + 8].ljust(8, "0"), 2) for start in range(0, len(bits), 8)]
    result = {"value": {"rle": packed}, "original_width": 48, "original_height": 48}
    tasks = [{"data": {"image": "/data/upload/1/0a1b2c3d-0.png"}, "annotations": [{"result": [result]}]}]
    (row,) = folder.write("export.json", tasks).read(ENTRY)
    assert (row["kind"], row["status"]) == ("mask", "ok")
    assert np.asarray(Image.open(pa.BufferReader(row["attachment"]))).sum(1).tolist() == [48] * 6 + [0] * 42


def test_an_exported_task_with_an_answer_about_an_image_that_it_lacks_is_rejected(folder):
    data = {"image_ids": ["a", "b"], "kind": "choice"}
    rows = read(folder, task(data, result("stars", item=0, rating=3), result("stars", item=2, rating=4)))
    assert {row["reason"] for row in rows} == {"export.json, task 1: 'stars' is about image 2, but the task has 2"}
