"""The Review tab: keeping, fixing and dropping flagged labels."""

import json

import pyarrow as pa
import pytest
from selenium.webdriver import Keys

from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline_tests.support.apps import Page, Refused, serving
from curation_pipeline_tests.support.projects import QUICK_TRAINING, Sandbox, read_rows
from curation_pipeline_tests.support.routes import Routes
from curation_pipeline_tests.support.servers import wait_for


@pytest.fixture
def box(mixed, tmp_path):
    """With one flagged label of each kind, whatever the tiny model thinks of them."""
    box = mixed.copy_to(tmp_path / "mixed")
    rows = {
        row["kind"]: row | {"flagged": True}
        for row in box.rows("review_queue")
        if len(row["image_ids"]) != 2 or row["kind"] == "pair"
    }
    work, queue = WorkFolder(box.root / "work"), box.project.table("review_queue")
    table = pa.Table.from_pylist(
        [rows[kind] for kind in ("rating", "pair", "choice", "ranking", "class", "mask")], queue.schema
    )
    work.publish(work.draft("review_queue", "flagged", {"table": table}, {}))
    return box


@pytest.mark.firefox_too
def test_every_kind_is_corrected_with_its_own_control_and_the_pipeline_applies_it(box, browser):
    page, flagged = Page(browser), box.rows("review_queue")
    files = {path: path.read_bytes() for path in box.root.glob("*.*")}

    def at(number):
        return page.wait("#reviewer .reviewing h3", f"{flagged[number]['source']}, line {flagged[number]['row'] + 2}")

    with serving(box, "quality") as app:
        browser.get(f"{app.url}/report")
        assert not page.all("#reviewer, #save, script")
        page.click("#review a", "Review")
        at(0)
        page.click("#reviewer .stage img")
        page.wait("#zoom .scale")
        page.press("d", Keys.ESCAPE)  # the label is out of sight
        page.press("e", "45", Keys.ENTER)
        page.wait("#reviewer [role=alert]", "Type a rating from")
        page.click("#reviewer button", "Next")
        page.wait("#reviewer [role=alert]", "not confirmed")
        page.type("#reviewer input", Keys.BACKSPACE * 2, "2.5", Keys.ENTER)
        at(1)
        assert page.all("#reviewer .chosen figcaption")[0].startswith(f"{flagged[1]['label']} · chosen")
        page.click("#reviewer .stage figure:not(.chosen) img")
        at(2)
        page.hold("k")
        at(3)
        page.press("u")
        at(2)
        page.press("k")
        page.chord(Keys.CONTROL, "z")
        at(2)
        page.press("d")
        at(3)
        page.click("#reviewer .stage figure:first-child button", "Worse")
        page.click("#reviewer button", "Use this order")
        at(4)
        assert page.all("[data-option]", "dataset.option") == ["dark", "light"]
        page.click("[data-option]", other := "dark" if flagged[4]["label"] == "light" else "light")
        at(5)
        wait_for(lambda: page.all("#reviewer .stage img", "naturalWidth") == [48, 48, 96], 60)
        page.press("z", Keys.RIGHT)
        page.wait("#zoom .toolbar", "The mask, in red")
        wait_for(lambda: page.all("#zoom img", "getAttribute('src')") == [f"mask/{flagged[5]['sample_id']}"])
        page.press(Keys.ESCAPE)
        page.wait("header .save-status", "Saved")
        app.ask("decide", sample_id=flagged[2]["sample_id"], action="undo")  # as another browser tab would
        page.wait("#reviewer h3", "4 decided, 2 to go")
        app.ask("decide", sample_id=flagged[2]["sample_id"], action="drop", was=flagged[2]["label"])
        page.become_phone()
        browser.refresh()
        page.wait("#reviewer h3", "5 decided, 1 to go")
        assert (page.width, page.errors) == (360, [])

    rows = {row["sample_id"]: row for row in box.run("judgements").table("judgements").to_pylist()}
    after = [rows[row["sample_id"]] for row in flagged]
    assert [row["decision"] for row in after] == ["fix", "fix", "drop", "fix", "fix", None]
    assert (after[0]["label"], after[1]["label"], after[4]["label"]) == ("2.5", "ab"[flagged[1]["label"] == "a"], other)
    written = json.loads(flagged[3]["label"])
    ranks_before = [sorted(written).index(rank) + 1 for rank in written]
    first_two_swapped = [{1: 2, 2: 1}.get(rank, rank) for rank in ranks_before]
    assert json.loads(after[3]["label"]) == first_two_swapped
    assert {path: path.read_bytes() for path in files} == files


def test_a_decision_that_a_run_has_applied_is_listed_and_can_be_taken_back_wherever_it_was_made(box):
    rating, *_, tone, _ = box.rows("review_queue")
    fix = {"sample_id": rating["sample_id"], "action": "fix", "label": "2.5", "was": rating["label"]}
    (box.root / "review_decisions-1.json").write_text(json.dumps({"saved": "2999-01-01", "decisions": [fix]}))
    box.run("judgements")
    with serving(box, "quality") as app:
        item = app.ask("review")["items"][0]
        assert (item["was"], item["decision"]["label"]) == (rating["label"], "2.5")
        for row, label, why in [(rating, "45", "far from the other ratings"), (tone, "ligt", "Did you mean 'light'")]:
            with pytest.raises(Refused, match=why):
                app.ask("decide", sample_id=row["sample_id"], action="fix", label=label, was=row["label"])
        app.ask("decide", sample_id=rating["sample_id"], action="undo")
        assert app.ask("review")["items"][0]["decision"] is None
    row = box.run("judgements").table("judgements").to_pylist()[rating["row"]]
    written = read_rows(box.root / "rating.csv")[rating["row"]]["rating"]
    assert (row["decision"], float(row["label"])) == (None, float(written))


def open_labels(app):
    return [item["sample_id"] for item in app.ask("review")["items"] if not item["decision"]]


def test_a_decision_that_is_taken_back_is_open_at_once_though_the_last_run_did_not_flag_its_label(ran, tmp_path):
    box = ran.copy_to(tmp_path / "box")
    dropped, fixed, kept, by_release = [row for row in box.rows("review_queue") if not row["flagged"]][:4]
    actions = [(dropped, "drop"), (fixed, "fix"), (kept, "keep"), (by_release, "drop")]
    decisions = [{"sample_id": row["sample_id"], "action": action, "was": row["label"]} for row, action in actions]
    decisions[1]["label"] = "2.5"
    file = box.root / "review_decisions-1.json"
    file.write_text(json.dumps({"decisions": decisions}))
    box.run("review_queue")
    file.write_text(json.dumps({"decisions": [*decisions, {"sample_id": by_release["sample_id"], "action": "undo"}]}))
    with serving(box, "quality") as app:
        assert by_release["sample_id"] in open_labels(app)
        for row in (dropped, fixed, kept):
            assert row["sample_id"] not in open_labels(app)
            version = app.ask("state")["review_version"]
            app.ask("decide", sample_id=row["sample_id"], action="undo")
            assert row["sample_id"] in open_labels(app)
            assert app.ask("state")["review_version"] != version
        app.ask("decide", sample_id=fixed["sample_id"], action="keep", was=fixed["label"])

    box.edit(
        "rating.csv", lambda rows: [row | {"rating": 2} if n == kept["row"] else row for n, row in enumerate(rows)]
    )
    box.run("judgements")
    with serving(box, "quality") as app:
        assert dropped["sample_id"] in open_labels(app)
        assert not {fixed["sample_id"], kept["sample_id"]} & set(open_labels(app))


def test_a_decision_that_arrives_again_after_it_was_taken_back_stays_taken_back(box):
    rating = box.rows("review_queue")[0]
    drop = {"sample_id": rating["sample_id"], "action": "drop", "was": rating["label"], "id": "first"}
    with serving(box, "quality") as app:
        reply = app.ask("decide", **drop)
        app.ask("decide", sample_id=rating["sample_id"], action="undo", id="second")
        assert app.ask("decide", **drop) == reply
        assert rating["sample_id"] in open_labels(app)


@pytest.mark.slow
def test_labels_about_deleted_pictures_get_no_card_and_a_decision_on_one_stays_listed(tmp_path, resnet):
    box = Sandbox(tmp_path, resnet).with_images(15).set(review={"threshold": 0.001}, **QUICK_TRAINING)
    box.run("raw_images")
    path_of = {row["image_id"]: row["path"] for row in box.rows("raw_images")}
    ratings = {name: rating for scene in box.scenes for name, rating in scene.items()}
    app = Routes(box)
    for number, (image_id, path) in enumerate(path_of.items()):
        stars = round(ratings[path])
        app.answer("stars", [image_id], stars if number % 9 else 6 - stars)
    box.run()
    app = Routes(box)
    decided, undecided, *others = app.ask("review")["items"]
    app.ask("decide", sample_id=decided["sample_id"], action="keep", was=decided["was"])
    deleted = [path_of[item["image_ids"][0]] for item in (decided, undecided)]
    for path in deleted:
        (box.photos / path).unlink()

    report = box.run().report().read_text()
    assert [path for path in deleted if path in report] == []
    assert f"Review the {len(others)} flagged label" in report
    review = Routes(box).ask("review")
    *shown, listed = review["items"]
    assert [item["sample_id"] for item in shown] == [item["sample_id"] for item in others]
    assert (listed["pictures"], listed["why_no_pictures"]) == ([], "Its picture has been deleted or edited.")
    assert "deleted pictures" in review["note"]


def test_the_label_on_show_stays_though_a_run_no_longer_flags_it(ran):
    unflagged = next(row["sample_id"] for row in ran.rows("review_queue") if not row["flagged"])
    app = Routes(ran, "quality")
    assert unflagged not in open_labels(app)
    assert app.ask("review", on_show=unflagged)["items"][-1]["sample_id"] == unflagged
