"""The app's selection follows the user's answers, and its exports are those of `curation export`."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from selenium.webdriver import Keys

from curation_pipeline.app.answers import parse_answer
from curation_pipeline.app.requests.selection import ExportRequest
from curation_pipeline.app.results import PipelineResults, latest_outputs
from curation_pipeline.app.selection.export import export_files, selection_digest
from curation_pipeline.app.selection.files import select_files
from curation_pipeline.app.snapshots import AspectSnapshot, RunSnapshot
from curation_pipeline.errors import Rejected
from curation_pipeline.mining.curation.selection_rule import SelectionRule
from curation_pipeline_tests.support.apps import Page, serving
from curation_pipeline_tests.support.pictures import VERSIONS, drawing
from curation_pipeline_tests.support.projects import QUICK_TRAINING, Sandbox, read_rows
from curation_pipeline_tests.support.routes import Routes


@pytest.fixture
def results(tmp_path):
    """Two prompts with four images each, in the order of their names."""
    config = Sandbox(tmp_path, "timm:unused").with_images(2).run("raw_images").config
    return PipelineResults(config, latest_outputs(config))


def exported(results, scores, way, answers, *, in_stars, count=4):
    """The sorted names in an export of the best `count`."""
    given = {way: [parse_answer(way, answer) for answer in answers]}
    snapshot = AspectSnapshot(RunSnapshot(results), "reward", answers=given, score=SimpleNamespace(in_stars=in_stars))
    snapshot.__dict__["columns"] = {"score": lambda: pa.array(scores, pa.float64())}
    selection = select_files(snapshot, np.arange(len(scores)), SelectionRule(keep="best", count=count))
    wanted = ExportRequest(digest=selection_digest(selection), to="kept", format="csv")
    path, _ = export_files(snapshot, selection, wanted)
    return sorted(row["path"].removesuffix(".png") for row in read_rows(path))


@pytest.mark.parametrize(("way", "worst", "best"), [("stars", 1, 5), ("likes", 0, 1)])
def test_a_rating_decides_the_side(results, way, worst, best):
    ids = results.files["image_id"].to_pylist()
    answers = [{"image": ids[0], "rating": best}, {"image": ids[7], "rating": worst}]
    assert exported(results, np.linspace(1.5, 4.5, 8), way, answers, in_stars=True) == ["s0_0", "s1_0", "s1_1", "s1_2"]


def test_a_like_comes_before_every_dislike_whatever_the_scores(results):
    ids = results.files["image_id"].to_pylist()
    answers = [{"image": image, "rating": int(image == ids[2])} for image in ids]
    assert exported(results, np.linspace(-1, 1, 8), "likes", answers, in_stars=False, count=1) == ["s0_2"]


def test_votes_within_prompts_cut_within_each(results):
    ids = results.files["image_id"].to_pylist()
    answers = [{"image_a": ids[1], "image_b": ids[2], "winner": "a"}]
    assert exported(results, np.arange(8) * 10, "pairs", answers, in_stars=False) == ["s0_1", "s0_3", "s1_2", "s1_3"]


PICTURES = 12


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
def test_the_two_sides_hold_every_file_once_and_no_export_overwrites_another(messy):
    app = Routes(messy)
    selected, rest = (export_from_app(app, {}, side=side) for side in ("selected", "rest"))
    assert [Path(reply["path"]).name for reply in (selected, rest)] == ["kept", "kept 2"]
    assert pictures_in(selected["path"]) == sorted(f"{number}.png" for number in range(PICTURES))
    assert pictures_in(rest["path"]) == ["1 copy.png", "2 small.png", "blurred.png", "copies/0.png", "lens cap.png"]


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
        page.click("#show-cut")
        page.wait("#export-selected", f"Export {count['rule']['count']}")
        assert page.all("#export-selected", "getBoundingClientRect().bottom <= innerHeight") == [True]
