"""The Review tab: keeping, fixing and dropping flagged labels."""

import json

import pyarrow as pa
import pytest
from selenium.webdriver import Keys

from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline_tests.support.apps import Page, Refused, serving
from curation_pipeline_tests.support.projects import read_rows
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


def test_every_kind_is_corrected_with_its_own_control_and_the_pipeline_applies_it(box, browser):
    page, flagged = Page(browser), box.rows("review_queue")
    files = {path: path.read_bytes() for path in box.root.glob("*.*")}

    def at(number):
        return page.wait("#reviewer .reviewing h3", f"{flagged[number]['source']}, line {flagged[number]['row'] + 2}")

    with serving(box, "quality") as app:
        browser.get(f"{app.url}/#review")
        at(0)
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
        page.press("d")
        at(3)
        page.click("#reviewer .stage figure:first-child button", "Worse")
        page.click("#reviewer button", "Use this order")
        at(4)
        assert page.all("[data-option]", "dataset.option") == ["dark", "light"]
        page.click("[data-option]", other := "dark" if flagged[4]["label"] == "light" else "light")
        at(5)
        wait_for(lambda: page.all("#reviewer .stage img", "naturalWidth") == [48, 48, 96], 60)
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
