"""The large view and compare, in a browser."""

import threading

import pytest
from selenium.webdriver import Keys

from curation_pipeline.app import picture_routes
from curation_pipeline.feedback.picks import read_picks
from curation_pipeline_tests.support.apps import Page, serving
from curation_pipeline_tests.support.pictures import drawing
from curation_pipeline_tests.support.projects import Sandbox
from curation_pipeline_tests.support.servers import wait_for

SINGLE_PICTURES = 124  # more than the grid fetches at once
VERSIONS = 7  # more than compare shows at once


@pytest.fixture(scope="module")
def folder(tmp_path_factory, resnet):
    """One picture in several sizes, of which `a0.png` is the largest, and then pictures that stand alone."""
    box = Sandbox(tmp_path_factory.mktemp("viewer") / "folder", resnet)
    for number in range(VERSIONS):
        drawing(0).resize((480 - 36 * number, 400 - 30 * number)).save(box.photos / f"a{number}.png")
    for number in range(1, SINGLE_PICTURES + 1):
        drawing(number).save(box.photos / f"b{number:03}.png")
    box.run("image_issues")
    return box


@pytest.fixture
def box(folder, tmp_path):
    return folder.copy_to(tmp_path / "folder")


def parts_in_view(page, dialog):
    """Returns where each pane's picture starts and how wide it is, in widths of the pane."""
    images = page.all(f"{dialog} .pane img", "getBoundingClientRect().toJSON()")
    panes = page.all(f"{dialog} .pane img", "parentNode.getBoundingClientRect().toJSON()")
    return [
        pytest.approx([(image["x"] - pane["x"]) / pane["width"], image["width"] / pane["width"]], abs=0.02)
        for image, pane in zip(images, panes, strict=True)
    ]


@pytest.mark.firefox_too
def test_a_folder_is_culled_in_the_large_view_and_a_burst_in_compare(box, browser, monkeypatch):
    page = Page(browser)
    may_load = threading.Event()
    encode = picture_routes.picture_for_browser

    def encode_the_last_slowly(data, size):
        if size == "full" and data == (box.photos / "b124.png").read_bytes():
            may_load.wait(30)
        return encode(data, size)

    monkeypatch.setattr(picture_routes, "picture_for_browser", encode_the_last_slowly)

    def at(path):
        page.wait("#viewer aside > h3", path)

    with serving(box) as app:
        ids = {row["path"]: row["image_id"] for row in box.rows("raw_images")}

        def stars_of(*paths):
            return app.ask("marks", images=[ids[path] for path in paths], rater="me")["stars"]

        def flags():
            picks = read_picks(box.project.config)
            return {path: picks[image_id] for path, image_id in ids.items() if image_id in picks}

        browser.get(app.url + "/")
        page.click(".tile")
        page.press(Keys.ENTER)
        page.wait("#viewer .stack", f"Version 1 of {VERSIONS}")

        # The zoom holds from one version to the next, though their sizes differ.
        page.press("z")
        page.chord(Keys.SHIFT, Keys.RIGHT)
        (zoomed,) = parts_in_view(page, "#viewer")
        page.press(Keys.UP)
        page.wait("#viewer .stack", f"Version {VERSIONS} of {VERSIONS}")
        assert zoomed.expected[1] > 1.5
        assert parts_in_view(page, "#viewer")[0].expected == zoomed
        (version,) = page.all("#viewer aside > h3")
        browser.refresh()
        at(version)

        page.press("c")
        wait_for(lambda: len(page.all("#compare .pane img")) == 4)
        page.press("z")
        page.chord(Keys.SHIFT, Keys.LEFT)
        page.press(Keys.HOME, "h", Keys.END, Keys.LEFT)
        wait_for(lambda: len(page.all("#compare .pane img")) == 4)
        held, *others = parts_in_view(page, "#compare")
        assert held.expected[1] > 1
        assert all(other.expected == held for other in others)
        page.wait("#compare figure:first-child", "Held")
        (kept,) = page.all("#compare [aria-current=true] .path")
        page.press("k")
        wait_for(lambda: flags() == {f"a{number}.png": "reject" for number in range(VERSIONS)} | {kept: "pick"})
        page.chord(Keys.CONTROL, "z")
        wait_for(lambda: flags() == {})
        page.press(Keys.ESCAPE)
        at(kept)

        # A key marks neither the picture that is loading, nor the one that it replaces.
        page.press(Keys.RIGHT)
        at("b001.png")
        page.press("2", "4", "p", Keys.END, "1")
        page.wait("#viewer .place", "125 of 125")
        page.wait("#viewer .pane", "Loading")
        may_load.set()
        at("b124.png")
        page.press(Keys.LEFT)
        at("b123.png")
        page.click("#viewer .stars button:nth-child(5)")
        page.click("#viewer button", "Reject")
        assert len(page.all("#viewer .stars .lit")) == 5
        wait_for(lambda: flags() == {"b001.png": "pick", "b123.png": "reject"})
        assert stars_of("b001.png", "b123.png", "b124.png") == [4, 5, None]
        page.click("#viewer .details button", "Take back")
        wait_for(lambda: not page.all("#viewer .stars .lit"))

        page.become_phone()
        assert page.width == 360
        browser.back()
        wait_for(lambda: not page.all("dialog[open]"))
        assert page.errors == []
