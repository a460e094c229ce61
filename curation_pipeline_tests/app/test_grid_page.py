"""Culling in the grid, in a browser: the cursor, marks, stacks, the address, and scrolling through a long grid."""

import pytest
from selenium.webdriver import ActionChains, Keys

from curation_pipeline.feedback.picks import read_picks
from curation_pipeline_tests.app.culling import FILE_COUNT, PICTURE_COUNT, VERSIONS
from curation_pipeline_tests.support.apps import Page, serving
from curation_pipeline_tests.support.servers import wait_for

pytestmark = pytest.mark.slow

# Scrolls a grid of a million tiles, far taller than any browser's limit, and reports which are drawn at each stop.
SCROLL_A_MILLION = """
const done = arguments[0];
import(new URL("static/virtual-grid.js", location).href).then(({ VirtualGrid }) => {
  const element = document.querySelector("#grid").cloneNode();
  document.body.replaceChildren(element);
  const drawTile = (index, node) => node ?? Object.assign(document.createElement("div"), { title: index });
  const rows = new VirtualGrid(element, () => ({ top: 0, bottom: innerHeight }));
  rows.layOut(1e6);
  function tilesInWindow() {
    rows.draw(drawTile);
    const isWhole = ({ top, bottom }) => top > -10 && bottom < innerHeight + 10;
    const whole = [...element.firstChild.children].filter((node) => isWhole(node.getBoundingClientRect()));
    return { indices: whole.map((node) => Number(node.title)), drawn: element.firstChild.children.length };
  }
  const stops = [0.5, 1].map((share) => (scrollTo(0, share * document.body.scrollHeight), tilesInWindow()));
  done([...stops, ...[123456, 987654, 0].map((index) => (rows.reveal(index), tilesInWindow()))]);
});
"""


@pytest.fixture
def box(folder_to_cull, tmp_path):
    return folder_to_cull.copy_to(tmp_path / "box")


def click_with(browser, modifier, index):
    tile = browser.find_element("id", f"tile-{index}")
    ActionChains(browser, duration=0).key_down(modifier).click(tile).key_up(modifier).perform()


def wait_until_shown(page, sentence):
    page.wait("#browsing:has(#grid[aria-busy=false]) #found", sentence)


def places_on_screen(page):
    """Returns where each drawn tile is in the window, by its picture."""
    return dict(
        zip(page.all("#grid .tile", "dataset.id"), page.all("#grid .tile", "getBoundingClientRect().y"), strict=True)
    )


@pytest.mark.firefox_too
def test_a_folder_is_culled_by_keyboard_and_nothing_moves_under_the_cursor(box, browser):
    page = Page(browser)
    with serving(box) as app:
        ids = app.ids()

        def wait_for_flags(**paths_by_flag):
            expected = {ids[path]: flag for flag, paths in paths_by_flag.items() for path in paths}
            wait_for(lambda: dict(read_picks(box.project.config)) == expected)

        browser.get(app.url)
        wait_until_shown(page, f"{PICTURE_COUNT} pictures in {FILE_COUNT} files.")
        page.press("5")  # with no cursor, a mark only shows one
        page.wait(".save-status", "Nothing was marked")
        before = places_on_screen(page)
        page.press("1", Keys.RIGHT, "5", "p", Keys.RIGHT, "x")
        page.wait("#tile-1 .marks-badge", "Picked ★★★★★")
        wait_for_flags(pick=["p001.png"], reject=VERSIONS)
        page.wait("#held:not([hidden])")
        page.wait("#tile-0 .caption b")  # the score has arrived
        assert places_on_screen(page) == pytest.approx(before, abs=1)
        assert app.paths(filters=[{"column": "stars", "test": "is not empty"}], sort="stars") == [
            "p001.png",
            "p000.png",
        ]

        page.press("u", "s", Keys.RIGHT, Keys.RIGHT)
        page.wait(".cursor .stack-badge", "3 of 3")
        page.press("4", "s")
        page.wait(".cursor .stack-badge", "3 versions, one with 4 ★")
        page.press(Keys.RIGHT)
        page.chord(Keys.SHIFT, Keys.RIGHT, Keys.RIGHT, Keys.LEFT)
        click_with(browser, Keys.CONTROL, 6)
        click_with(browser, Keys.SHIFT, 7)
        page.press("p")
        picked = [f"p00{number}.png" for number in (1, 3, 4, 6, 7)]
        wait_for_flags(pick=picked)
        page.press("c")
        page.wait("#compare[open]", "p007.png")
        page.press(Keys.ESCAPE)
        page.wait("#target", "4 chosen")

        page.chord(Keys.CONTROL, "a")  # most of these tiles have not been fetched
        page.press("x")
        wait_for_flags(reject=ids)
        page.chord(Keys.CONTROL, "z")
        wait_for_flags(pick=picked)

        page.press(Keys.ESCAPE)
        browser.execute_script("scrollBy(0, 3000)")
        page.press("x")  # the cursor is out of sight, so this only brings it back
        page.wait(".save-status", "not on screen")
        page.press(Keys.HOME, "r")
        best = app.ask("images", stacked=True, sort="score")["tiles"][0]["id"]
        page.wait(f"#tile-0[data-id='{best}']")
        page.press("f")
        wait_until_shown(page, f"5 of {FILE_COUNT} files.")
        wait_for_flags(pick=picked)

        browser.get(f"{app.url}/#browse?keep=best&count=2&name=p25")
        wait_until_shown(page, f"10 of {FILE_COUNT} files. “Selected” means the best 2 of these")
        page.press("/", "a cat")
        wait_until_shown(page, "No file has that in its name.")
        assert page.errors == []


@pytest.mark.firefox_too
def test_the_address_keeps_the_view_and_the_grid_heals_after_an_outage(box, browser):
    page = Page(browser)
    with serving(box) as app:
        damaged = "#browse?filters=gone:is:1&filters=%&sort=no&like=1&place=9e99&tile=-4&chosen=x&order=1&open=large"
        browser.get(f"{app.url}/{damaged}")
        page.wait("#grid .tile", "p259.png")
        page.click("#chips button", 'no column "gone"')
        page.wait("#grid .tile", "p000.png")

        steps = browser.execute_script("return history.length")
        with page.offline():
            page.press("/", "p1")
            page.wait(".save-status", "does not answer")
        wait_until_shown(page, f"100 of {FILE_COUNT} files.")
        page.press(Keys.BACKSPACE, Keys.ENTER)
        wait_until_shown(page, f"{PICTURE_COUNT} pictures")
        with page.offline():
            page.press(Keys.PAGE_DOWN, Keys.END)
            page.wait(".empty-tile.cursor")
        page.wait(".cursor:has(img.loaded)", "p259.png")
        with page.offline():  # these tiles are fetched, but not their thumbnails
            page.press(*[Keys.PAGE_UP] * 3)
            page.wait(".save-status", "does not answer")
        page.wait(".cursor img.loaded")
        assert len(page.all("#grid .tile")) < 100

        page.press(Keys.END, Keys.ENTER)
        page.wait("#viewer[open]", f"{PICTURE_COUNT} of {PICTURE_COUNT}")
        page.press(Keys.LEFT)
        page.wait("#viewer[open] h3", "p258.png")
        wait_for(lambda: "tile=259" in browser.current_url)
        browser.refresh()
        page.wait("#viewer[open] h3", "p258.png")
        browser.back()
        page.wait("body:not(:has(dialog[open])) .cursor", "p258.png")
        page.press("e")
        page.wait("#viewer[open] h3", "p258.png")
        page.press("g")
        page.chord(Keys.SHIFT, Keys.UP)
        chosen = page.all("#grid [aria-selected=true]", "id")
        places = places_on_screen(page)
        wait_for(lambda: "chosen=" in browser.current_url)
        assert browser.execute_script("return history.length") == steps + 2  # the search and the large view

        browser.refresh()
        page.wait(".tile.cursor")
        page.click("#label-these")
        page.wait("#question img")
        page.click("nav a", "Browse")
        wait_until_shown(page, f"{PICTURE_COUNT} pictures")
        assert page.all("#search", "value") == ["p"]
        assert page.all("#grid [aria-selected=true]", "id") == chosen
        assert places_on_screen(page) == pytest.approx(places, abs=2)
        page.click("[data-flags=Rejected]")
        wait_until_shown(page, "No picture matches.")
        browser.back()
        page.wait(".tile.cursor")
        assert places_on_screen(page) == pytest.approx(places, abs=2)
        assert page.errors == []

        page.become_phone()
        middle, end, *revealed = browser.execute_async_script(SCROLL_A_MILLION)
        assert middle["indices"][0] == pytest.approx(500_000, abs=100)
        assert end["indices"][-1] == 999_999
        for index, stop in zip((123_456, 987_654, 0), revealed, strict=True):
            assert index in stop["indices"]
            assert stop["drawn"] < 50
