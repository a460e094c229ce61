"""The app's selection follows the user's answers, and its exports are those of `curation export`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from selenium.webdriver import Keys

from curation_pipeline.app.selection.files import select_files
from curation_pipeline.errors import Rejected
from curation_pipeline.mining.curation.selection_rule import SelectionRule
from curation_pipeline_tests.app.scoring.labelled import Rater, embedded_project, snapshot_of
from curation_pipeline_tests.support.apps import Page, serving
from curation_pipeline_tests.support.pictures import VERSIONS, drawing
from curation_pipeline_tests.support.projects import QUICK_TRAINING, Sandbox
from curation_pipeline_tests.support.routes import Routes

PICTURES = 12


@pytest.fixture(scope="module")
def embedded(tmp_path_factory, resnet):
    return embedded_project(tmp_path_factory.mktemp("embedded"), resnet, prompts=True)


def selected_in_app(box, rule, aspect="reward"):
    """The selected paths, best first, in an app that has just been opened."""
    snapshot = snapshot_of(box, aspect)
    files = snapshot.results.files
    selection = select_files(snapshot, np.arange(len(files)), rule)
    return files["path"].take(selection.best_first(selection.is_selected)).to_pylist()


@pytest.mark.slow
@pytest.mark.parametrize("way", ["stars", "likes", "pairs"])
def test_the_best_follow_the_answers_and_are_the_same_before_in_and_after_a_run(embedded, tmp_path, way):
    box = embedded.copy_to(tmp_path / "copy")
    rater = Rater(box)
    answered = range(0, 40, 2)  # each with the next is a pair of one prompt
    getattr(rater, way)(answered)
    rule = SelectionRule(keep="best", count=12, stacks=False, flawed=True)
    rater.routes.ask("save_selection", selection=rule)
    before = selected_in_app(box, rule)
    assert len(before) == 12
    if way == "pairs":
        losers = {rater.names[image + (rater.worth[image] > rater.worth[image + 1])] for image in answered}
        assert len({path.partition("_")[0] for path in before}) == 12, "the best of each prompt"
    else:
        losers = {rater.names[image] for image in answered if rater.worth[image] < 2.5}
    assert losers
    assert not losers & set(before)
    assert box.run("curated_images").table("curated_images")["path"].to_pylist() == before
    assert selected_in_app(box, rule) == before


@pytest.mark.slow
def test_a_project_with_label_files_selects_alike_in_the_app_and_in_a_run(ran, tmp_path):
    box = ran.copy_to(tmp_path / "copy")
    rule = SelectionRule(keep="best", count=20, flawed=True)
    Routes(box, aspect="quality").ask("save_selection", selection=rule)
    kept = box.run("curated_images").table("curated_images")["path"].to_pylist()
    assert len(kept) == 20
    assert selected_in_app(box, rule, aspect="quality") == kept


@pytest.fixture(scope="module")
def _messy(tmp_path_factory, resnet):
    box = Sandbox(tmp_path_factory.mktemp("messy"), resnet).set(**QUICK_TRAINING)
    for number in range(PICTURES):
        drawing(number).save(box.photos / f"{number}.png")
    (box.photos / "copies").mkdir()
    shutil.copy(box.photos / "0.png", box.photos / "copies" / "0.png")
    shutil.copy(box.photos / "1.png", box.photos / "1 copy.png")
    VERSIONS["smaller"](drawing(2), None).save(box.photos / "2 small.png")
    VERSIONS["blurred"](drawing(99), None).save(box.photos / "blurred.png")
    Image.new("RGB", (240, 200)).save(box.photos / "lens cap.png")
    box.run("curated_images")
    return box


@pytest.fixture
def messy(_messy, tmp_path):
    """A folder with no labels that has been run: twelve pictures, three further versions, and two flawed pictures."""
    return _messy.copy_to(tmp_path / "messy")


def image_ids(box):
    return {row["path"]: row["image_id"] for row in box.rows("raw_images")}


def export_from_app(app, rule, **options):
    """Exports what the panel shows, and returns the reply."""
    digest = app.ask("selection", selection=rule)["digest"]
    return app.ask("export", **{"selection": rule, "digest": digest, "to": "kept"} | options)


def pictures_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*.png"))


def rate_some(app, ids):
    for number, stars in enumerate([5, 5, 5, 4, 3, 3, 2, 1]):
        app.answer("stars", [ids[f"{number}.png"]], stars)
    app.wait_until(lambda state: "8 answers" in state["scored_by"])


@pytest.mark.slow
def test_the_command_exports_the_selection_that_the_app_shows(messy):
    ids = image_ids(messy)
    rule = {"keep": "best", "count": 6}
    with serving(messy) as app:
        app.ask("flag", images=[ids["blurred.png"]], flag="pick", rater="ann", id="pick")
        told = messy.cli("export", messy.root / "picks").output
        assert pictures_in(messy.root / "picks") == ["blurred.png"]
        assert "Your picks: 1 added, 0 in anyway." in told

        rate_some(app, ids)
        app.ask("flag", images=[ids["3.png"]], flag="reject", rater="ann", id="reject")
        app.ask("save_selection", selection=rule)
        from_app = pictures_in(export_from_app(app, rule)["path"])
    assert len(from_app) == 6
    assert {"0.png", "1.png", "2.png", "blurred.png"} < set(from_app)
    assert not {"3.png", "copies/0.png", "1 copy.png", "2 small.png", "lens cap.png"} & set(from_app)

    told = messy.cli("export", messy.root / "best").output
    assert pictures_in(messy.root / "best") == from_app
    assert "the best 6" in told
    assert "Your picks: 1 added, 0 in anyway. Your rejects: 1 taken out, 0 out anyway." in told
    assert Routes(messy).ask("state")["saved_selection"]["rule"]["count"] == 6

    messy.set(curate={"topk": 2}).cli("export", messy.root / "by rules")
    assert len(pictures_in(messy.root / "by rules")) == 2
    assert "blurred.png" in pictures_in(messy.root / "by rules")
    assert Routes(messy).ask("selection")["has_own_rules"]


@pytest.mark.slow
def test_each_side_holds_what_the_grid_shows_of_it_and_no_export_overwrites_another(messy):
    app = Routes(messy)
    selected, rest = (export_from_app(app, {}, side=side) for side in ("selected", "rest"))
    assert [Path(reply["path"]).name for reply in (selected, rest)] == ["kept", "kept 2"]
    assert pictures_in(selected["path"]) == sorted(f"{number}.png" for number in range(PICTURES))
    assert pictures_in(rest["path"]) == ["blurred.png", "lens cap.png"]
    for side, reply in (("selected", selected), ("rest", rest)):
        tiles = app.ask("images", stacked=True, show=side)["tiles"]
        assert [tile["values"]["path"] for tile in tiles] == pictures_in(reply["path"])
    unstacked = export_from_app(app, {"stacks": False, "flawed": True})
    assert pictures_in(unstacked["path"]) == pictures_in(messy.photos)


@pytest.mark.slow
def test_nothing_is_written_under_a_bad_name_or_after_the_selection_has_changed(messy):
    app = Routes(messy)
    assert export_from_app(app, {}, to=" ") == {"name_problem": "Give the export a name."}
    for name in ("../out", "..", "a\\b", "nul.csv", "я" * 90):
        assert "name_problem" in export_from_app(app, {}, to=name)
    rule = {"keep": "picks"}
    ids = image_ids(messy)
    app.ask("flag", images=[ids["4.png"]], flag="pick")
    shown = app.ask("selection", selection=rule)["digest"]
    app.ask("flag", images=[ids["5.png"]], flag="pick", rejected=[ids["4.png"]])
    with pytest.raises(Rejected, match="has just changed"):
        app.ask("export", selection=rule, digest=shown, to="kept")
    assert not (messy.root / "curation_exports").exists()
    longest = export_from_app(app, rule, to="я" * 80, format="parquet")
    assert Path(longest["path"]).is_file()


@pytest.mark.slow
@pytest.mark.firefox_too
def test_the_page_exports_what_is_typed_and_keeps_its_count(messy, browser):
    page = Page(browser)
    exports = messy.root / "curation_exports"
    with serving(messy) as app:
        rate_some(app, image_ids(messy))
        browser.get(app.url)
        page.wait("#grid .tile")
        page.chord(Keys.SHIFT, "e")
        page.press("5", Keys.ENTER, "five", Keys.ENTER)
        page.wait("#exported", "Wrote 5 files")
        assert len(pictures_in(exports / "five")) == 5
        page.wait("#selection-summary", "Left out: 1 blank, 1 blurred, 3 extra versions.")

        page.type("#export-name", Keys.BACKSPACE * 4, Keys.ENTER)
        page.wait("#name-problem", "Give the export a name.")
        page.press("seven")
        assert page.all("#name-problem") == [""]
        page.type("#selection-count", Keys.BACKSPACE, "7")
        page.click("#export-selected")
        page.wait("#exported", "Wrote 7 files")
        assert len(pictures_in(exports / "seven")) == 7

        browser.back()
        page.wait("#export-selected", "Export 5")
        page.click("#histogram")
        page.wait("#selection-command", "this selection too")
        count = app.wait_until(lambda state: state["saved_selection"]["rule"]["count"] != 5)["saved_selection"]
        assert not page.errors
    with serving(messy) as restarted:
        page.become_phone()
        browser.get(restarted.url)
        page.click("#show-selection-panel")
        page.wait("#export-selected", f"Export {count['rule']['count']}")
        assert page.all("#export-selected", "getBoundingClientRect().bottom <= innerHeight") == [True]
