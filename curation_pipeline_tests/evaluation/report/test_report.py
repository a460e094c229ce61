"""The report in a browser: reviewing labels, and saving the decisions for the next run."""

import re
import shutil
from pathlib import Path

from selenium.webdriver import Keys

from curation_pipeline_tests.support.apps import Page
from curation_pipeline_tests.support.servers import wait_for

HOSTILE = "<img src=x onerror=document.title='run'></script><b>bold</b>"


def test_a_reviewer_decides_by_keyboard_and_the_next_run_applies_it(rated, browser, tmp_path):
    rated.with_images(5).with_feedback("rating", wrong_every=9).edit(
        "rating.csv", lambda rows: [row | {"prompt": HOSTILE + row["image"][:-6]} for row in rows]
    )
    labels = (rated.root / "rating.csv").read_bytes()
    browser.get(rated.run().report().as_uri())
    assert "training labels look wrong" in browser.find_element("id", "conclusions").text
    assert browser.find_element("css selector", "#review .prompt").text.startswith(HOSTILE)
    assert not browser.find_elements("css selector", "b, img:not([src^='data:'])")

    page = Page(browser)
    assert re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d UTC", page.all("time")[0])
    assert not page.all("tr:empty")
    assert set(page.all("nav a", "hash.slice(1)")) == set(page.all("section", "id"))

    def save(count):
        page.press("s")
        wait_for(lambda: len(list(tmp_path.glob("downloads/*.json"))) == count, 20)

    fixed, kept, dropped, undone = (row["sample_id"] for row in rated.rows("review_queue")[:4])
    page.press("d")  # the card is off screen
    page.click("nav a", "Labels that look wrong")
    page.press("e", "many", Keys.ENTER)
    page.click("#save")
    assert (page.all("#status"), page.all(".decided li")) == (["Not saved: a fix is not confirmed."], [])
    page.type("#reviewer input", Keys.BACKSPACE * 4, "3.25", Keys.ENTER)
    page.hold("k")
    page.press("d", "d")
    save(1)
    browser.refresh()
    page.wait("#status", "4 of ")
    page.click("nav a", "Labels that look wrong")
    page.press("u")
    save(2)
    page.become_phone()
    browser.refresh()
    assert (page.width, page.errors) == (360, [])
    shutil.copytree(tmp_path / "downloads", rated.root, dirs_exist_ok=True)

    rated.run()
    judgements = {row["sample_id"]: row for row in rated.rows("judgements")}
    assert (judgements[fixed]["target"], judgements[kept]["decision"], judgements[dropped]["status"]) == (
        [3.25],
        "keep",
        "set_aside",
    )
    assert judgements[undone]["decision"] is None
    assert rated.cli("report").output.strip() == str(rated.root / "work" / "report.html")
    assert (
        rated.project.report().read_bytes()
        == Path(rated.project.metadata("report")["path"], "report.html").read_bytes()
    )
    assert not {fixed, kept, dropped} & {row["sample_id"] for row in rated.rows("review_queue") if row["flagged"]}
    assert (rated.root / "rating.csv").read_bytes() == labels

    rated.edit(
        "rating.csv",
        lambda rows: [row | {"rating": 2} if n == judgements[fixed]["row"] else row for n, row in enumerate(rows)],
    )
    assert rated.run("judgements").metadata("judgements")["decisions_lapsed"] == 1
