"""The Label tab and the header in a browser: what they show is what happened."""

import json
import os
import signal

import pytest
from selenium.webdriver import Keys

from curation_pipeline_tests.support.apps import Page, serving, started_app
from curation_pipeline_tests.support.labelling import STATUS, answer, question
from curation_pipeline_tests.support.projects import Sandbox
from curation_pipeline_tests.support.servers import free_port, wait_for

pytestmark = pytest.mark.slow

RUSSIAN_ASPECT = "качество" * 7

FILL_THE_STORAGE = """
    window.realSetItem = Storage.prototype.setItem;
    Storage.prototype.setItem = () => { throw new DOMException("full", "QuotaExceededError"); };
"""


@pytest.fixture(scope="module")
def listed(tmp_path_factory, resnet):
    """A project of 24 images, which are listed but not embedded."""
    box = Sandbox(tmp_path_factory.mktemp("listed") / "box", resnet).with_images(6)
    box.run("raw_images")
    return box


def stored_stars(box):
    """Returns each rating on disk as (image, rater, stars), oldest first."""
    lines = (box.project.config.answers_path / "reward.stars.jsonl").read_text("utf-8").splitlines()
    return [(record["image"], record["rater"], record["rating"]) for record in map(json.loads, lines)]


def press_on_another_layout(page, *presses):
    """Sends key presses, each as (the character, the key's place), all before the page can paint again."""
    script = """for (const [key, code] of arguments[0])
        document.body.dispatchEvent(new KeyboardEvent("keydown", { key, code, bubbles: true, cancelable: true }))"""
    page.browser.execute_script(script, presses)


@pytest.mark.skipif(os.name != "posix", reason="suspends a process")
def test_no_answer_is_lost_to_a_suspended_or_restarted_server(browser, listed, tmp_path):
    box = listed.copy_to(tmp_path / "box")
    page = Page(browser)
    arguments = [tmp_path / "log", box.file, "--port", str(free_port()), "--no-browser", "--no-run"]
    with started_app(*arguments) as (app, process):
        browser.get(f"{app.url}/#label")
        given = [(answer(page, "5"), "me", 5)]
        page.wait(STATUS, "Saved: 5 ★")
        fetched = "return performance.getEntriesByType('resource').filter(({ name }) => name.endsWith('/large')).length"
        wait_for(lambda: browser.execute_script(fetched) >= 4)

        process.send_signal(signal.SIGSTOP)
        given += [(answer(page, str(stars)), "me", stars) for stars in (1, 2, 3)]
        assert "Saved" not in page.wait(STATUS, "Not saved yet: 3 changes")
        page.press("4")
        page.wait("#question-note", "“4 ★” was not counted: no picture was on screen.")
        process.send_signal(signal.SIGCONT)
        page.wait(STATUS, "Saved: 3 ★")
        assert stored_stars(box) == given

        question(page)
        process.kill()
        process.wait()
        given.append((answer(page, "4"), "me", 4))
        page.chord(Keys.SHIFT, "b")
        assert "This browser keeps what is waiting" in page.wait(STATUS, "Not saved yet: 4 ★")
    with started_app(*arguments) as (app, _):
        page.wait(STATUS, "has been restarted")
        browser.get(app.url)
        page.wait(STATUS, "Saved: 4 ★")
    assert stored_stars(box) == given


@pytest.mark.firefox_too
def test_an_answer_goes_to_the_picture_rater_aspect_and_way_on_screen(browser, listed, tmp_path):
    box = listed.copy_to(tmp_path / "box")
    page = Page(browser)
    with serving(box) as app:
        for name, damaged in [("aspect", '"deleted"'), ("way", '"hearts"'), ("size", "{")]:
            browser.get(f"{app.url}/static/icon.svg")
            browser.execute_script("localStorage.setItem(...arguments)", f"{app.ask('state')['file']} {name}", damaged)
        browser.get(f"{app.url}/#label")

        # A name that is typed, but not entered, counts at the click.
        (first,) = question(page)
        page.press("n", "Ann")
        page.click("[data-answer]", "2")
        page.wait(STATUS, "Saved: 2 ★")
        # Of two keys at once, here 4 and 1 on AZERTY, the second was not meant for the next picture.
        (second,) = question(page)
        press_on_another_layout(page, ("'", "Digit4"), ("&", "Digit1"))
        page.wait("#question-note", "“1 ★” was not counted")
        with page.offline():
            browser.execute_script(FILL_THE_STORAGE)
            third = answer(page, "5")
            assert "Keep this page open" in page.wait(STATUS, "Not saved yet: 5 ★")
            browser.execute_script("Storage.prototype.setItem = window.realSetItem")
        page.wait(STATUS, "Saved: 5 ★")
        assert stored_stars(box) == [(first, "Ann", 2), (second, "Ann", 4), (third, "Ann", 5)]

        # Undo, after a reload and from another way, brings back the question with its own controls.
        press_on_another_layout(page, ("ц", "KeyW"), ("ц", "KeyW"))
        browser.refresh()
        question(page, size=2)
        page.press("u")
        wait_for(lambda: question(page) == [third])
        assert page.all("#ways [aria-pressed=true]") == ["Stars"]
        page.press("1")
        page.wait(STATUS, "Saved: 1 ★")
        assert stored_stars(box)[2:] == [(third, "Ann", 1)]

        page.chord(Keys.SHIFT, "n")
        page.press(Keys.ENTER)
        page.wait("#aspect-note", "empty")
        page.press(RUSSIAN_ASPECT)
        assert page.all("#aspect-note") == [""]
        page.press(Keys.ENTER)
        page.wait("#aspect option:checked", RUSSIAN_ASPECT)
        answer(page, "3")
        page.wait(STATUS, "Saved: 3 ★")
        assert app.ask("state", aspect=RUSSIAN_ASPECT)["answers"] == {"stars": 1}
        assert len(stored_stars(box)) == 3

        browser.get(f"{app.url}/#label?name=s3_&these=1")
        browser.refresh()
        page.wait("#aspect option:checked", RUSSIAN_ASPECT)
        page.wait("#scope", " of 4 left")
        path_of_image = {image: path for path, image in app.ids().items()}
        path = path_of_image[question(page)[0]]
        assert "s3_" in path
        (box.photos / path).unlink()
        page.wait("#question-note", "has left the folder")
        page.wait("#scope", " of 3 left")

        page.press("?")
        page.wait("#help[open]", "Ask about all pictures again")
        page.press("1", Keys.ESCAPE, "f")
        wait_for(lambda: page.all("#scope", "hidden") == [True])
        assert app.ask("state", aspect=RUSSIAN_ASPECT)["answers"] == {"stars": 1}
        assert page.errors == []
