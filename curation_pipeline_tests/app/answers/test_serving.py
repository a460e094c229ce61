"""Giving answers and taking them back: the files that hold them, and what the pipeline reads of those."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from curation_pipeline.errors import NewerFormatError
from curation_pipeline_tests.support.apps import Refused, serving
from curation_pipeline_tests.support.projects import Sandbox

pytestmark = pytest.mark.slow


@pytest.fixture
def bare(tmp_path, resnet):
    """A project of 24 images, with no feedback and no run."""
    return Sandbox(tmp_path / "bare", resnet).with_images(6).set(images=["."])


def test_two_apps_and_many_tabs_lose_no_answer_and_double_none(bare):
    with serving(bare) as one, serving(bare) as other:
        ids = list(one.ids().values())

        def send(number):
            answer = {"way": "stars", "images": [ids[number // 2 % 24]], "answer": 3, "rater": f"r{number // 48}"}
            (one, other)[number % 2].ask("answer", id=str(number // 2), **answer)

        with ThreadPoolExecutor(6) as pool:
            list(pool.map(send, range(120)))
    lines = (bare.root / "curation_answers" / "reward.stars.jsonl").read_text().splitlines()
    assert sorted(int(json.loads(line)["id"]) for line in lines) == list(range(60))


def test_answers_are_feedback_that_follows_renamed_files_and_outlasts_removed_ones(bare):
    project_file = bare.file.read_bytes()
    with serving(bare, "猫/..*") as app:
        ids = app.ids()
        a, b, c = (ids[f"photos/s0_{number}.png"] for number in range(3))
        app.ask("settings", classes=["=1+1"])
        for way, images, answer in [("stars", [a], 4), ("likes", [c], 0), ("pairs", [a, b], "tie")]:
            app.answer(way, images, answer)
        app.answer("choices", [b, a, c], 1)
        app.answer("classes", [a], "=1+1")
        app.ask("undo_last", rater="ann", id="undo")
    (bare.photos / "s0_0.png").rename(bare.photos / "renamed.png")
    (bare.photos / "s0_2.png").unlink()
    rows = bare.run("judgements").table("judgements").to_pylist()
    assert [(row["aspect"], row["kind"], row["label"], row["image_ids"], row["status"]) for row in rows] == [
        ("猫/..*", "rating", "4", [a], "ok"),
        ("猫/..*", "rating", "0", [c], "ok"),
        ("猫/..*", "pair", "tie", [a, b], "ok"),
        ("猫/..*", "choice", "1", [b, a, c], "ok"),
    ]
    assert bare.file.read_bytes() == project_file
    assert bare.cli("check").exit_code == 0


def test_an_answer_that_the_pipeline_would_reject_is_refused(bare):
    with serving(bare) as app:
        a, b, *_ = app.ids().values()
        app.ask("settings", classes=["blurry"])
        for way, images, answer, why in [
            ("stars", [a], 45, "outside the range 1 to 5"),
            ("likes", [a], 2, "outside the range 0 to 1"),
            ("stars", [a, b], 3, "about 1 image"),
            ("stars", ["0" * 64], 3, "no such image"),
            ("pairs", [a, a], "a", "with itself"),
            ("pairs", [a, b], "c", "not a, b"),
            ("choices", [a, b], 2, "from 0 to 1"),
            ("classes", [a], "blurr", "not one of the classes"),
        ]:
            with pytest.raises(Refused, match=why):
                app.answer(way, images, answer)
        assert app.ask("state")["answers"] == {}


def test_a_file_that_was_edited_keeps_every_line_and_a_newer_one_is_not_touched(bare):
    file = bare.root / "curation_answers" / "reward.stars.jsonl"
    with serving(bare) as app:
        a, b, *_ = app.ids().values()
        app.answer("stars", [a], 2, rater="Zoë")
        file.write_bytes((file.read_text() + "{oops").replace("\n", "\r\n").encode("utf-16"))
        app.ask("take_back", answers=[app.answer("stars", [b], 5)], rater="ann", id="back")
        assert app.ask("state")["problems"] == ["reward.stars.jsonl, line 2 is not used: not a JSON object."]
        assert [(row["rater"], row["status"]) for row in bare.run("judgements").table("judgements").to_pylist()] == [
            ("Zoë", "ok"),
            (None, "rejected"),
        ]
        file.write_text(newer := file.read_text().replace('"format_version": 1', '"format_version": 2'))
        with pytest.raises(Refused, match="Upgrade"):
            app.answer("stars", [b], 5)
    assert file.read_text() == newer
    with pytest.raises(NewerFormatError):
        bare.run("judgements")


def test_taking_an_answer_back_takes_its_decision_too(bare):
    with serving(bare) as app:
        (image, *_) = app.ids().values()
        first = app.answer("stars", [image], 1)
        (row,) = bare.run("judgements").table("judgements").to_pylist()
        app.wait_until(lambda state: state["review_version"])
        app.ask("decide", sample_id=row["sample_id"], action="drop", was="1")
        assert app.ask("image", image=image)["answers"][0]["said"] == "1 of 5 stars (dropped in review)"
        app.ask("take_back", answers=[first], rater="ann", id="back")
        app.answer("stars", [image], 1)
        assert app.ask("image", image=image)["answers"][0]["said"] == "1 of 5 stars"
    assert bare.run("judgements").table("judgements")["status"].to_pylist() == ["ok"]
