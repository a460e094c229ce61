"""Mending mistakes in a browser, by keyboard."""

import pytest
from selenium.webdriver import Keys

from curation_pipeline_tests.support.apps import Page, serving
from curation_pipeline_tests.support.routes import Routes
from curation_pipeline_tests.support.servers import wait_for

STATUS = "header .save-status"


@pytest.mark.slow
@pytest.mark.firefox_too
def test_names_are_mended_and_answers_taken_back_and_all_of_it_is_undone_after_a_reload(browser, listed, ids):
    page = Page(browser)
    other_tab = Routes(listed, aspect="knd", rater="anm")
    other_tab.ask("settings", classes=["plant"])
    other_tab.ask("rate", images=ids[:5], stars=2)

    def labels():
        return sorted((aspect, rater, label) for (aspect, _, rater, _), label in other_tab.stored().items())

    def rename(key, tabs, new_name):
        page.press(key, *[Keys.TAB] * tabs, Keys.ENTER)
        page.wait("#name-dialog", "merges the two")
        page.press(new_name)

    with serving(listed) as app:
        browser.get(app.url + "/#label")
        page.click("#ways [data-value=classes]")
        page.wait("#class-editor li", "plant")
        page.press("c", "anmial, Plant", Keys.ENTER)
        page.wait("#question button", "anmial")
        page.press("2")
        page.wait(STATUS, "Saved")
        page.click("#class-editor [data-name=anmial] button", "Rename")
        page.press("animal", Keys.ENTER)
        page.wait("#question button", "animal")
        assert page.all("#class-editor li", "dataset.name") == ["plant", "animal"]
        as_given = [("knd", "anm", "2")] * 5 + [("knd", "me", "animal")]
        assert labels() == as_given

        page.chord(Keys.SHIFT, "a")
        page.wait("#raters li", "anm")
        rename("a", 0, "<b>kind</b>")
        page.press(Keys.ENTER)
        page.wait("#aspects li", "<b>kind</b> 6 answers")
        assert page.all("#aspect", "value") == ["<b>kind</b>"]
        rename("r", 0, "ME")
        page.wait("#name-dialog", "The rater “me” exists already, so the two will be merged: 5 answers")
        page.press(Keys.ENTER)
        page.wait("#raters li", "me 6 answers")

        wait_for(lambda: "anm," not in page.wait("#answer-list"))
        page.press(Keys.DOWN, Keys.DOWN)
        page.chord(Keys.SHIFT, Keys.DOWN, Keys.DOWN)
        page.press(Keys.DELETE)
        page.wait(STATUS, "Took back 3 answers")
        page.type("#answers-last", "2")
        page.click("#take-back-all", "Take back all 2")
        page.wait("#raters li", "me 1 answer")
        assert labels() == [("<b>kind</b>", "me", "2")]

        page.become_phone()
        browser.refresh()
        page.wait("#history li", "Took back 2 answers")
        assert page.width <= 360
        for undone in ("Took back 2", "Took back 3", "Merged the rater", "Renamed the aspect"):
            page.chord(Keys.CONTROL, "z")
            page.wait(STATUS, f"Undone: {undone}")
        page.wait("#aspects li", "knd")
        assert labels() == as_given

        Routes(listed, rater="anm").rename("rater", "me", "bob")
        page.wait(STATUS, "The rater “me” has been renamed. You answer as “bob”.")
    assert page.errors == []
