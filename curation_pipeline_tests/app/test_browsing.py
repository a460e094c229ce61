"""The Browse tab: sorting, filtering and searching the grid, and showing its pictures."""

import io

import numpy as np
import pytest
from PIL import Image
from selenium.webdriver import Keys

from curation_pipeline import load_reward
from curation_pipeline_tests.support.apps import Page, Refused, serving
from curation_pipeline_tests.support.labelling import question
from curation_pipeline_tests.support.projects import Sandbox, picture, read_rows, rotated
from curation_pipeline_tests.support.servers import wait_for

HOSTILE = "<img src=x onerror=document.title='run'><u>text</u>"


@pytest.fixture(scope="module")
def box(mixed, tmp_path_factory):
    return mixed.copy_to(tmp_path_factory.mktemp("app") / "mixed")


@pytest.fixture(scope="module")
def app(box):
    with serving(box, "quality") as client:
        yield client


def where(column, test, value=""):
    return {"filters": [{"column": column, "test": test, "value": value}]}


def test_every_column_sorts_and_filters_as_the_tables_say(app, box):
    scores = {row["path"]: row["score"] for row in box.rows("image_scores") if row["aspect"] == "quality"}
    ratings = {row["image"]: row for row in read_rows(box.root / "rating.csv")}
    assert app.paths(sort="score") == sorted(scores, key=lambda path: -scores[path])
    assert set(app.paths(**where("label", "at least", 4))) == {
        n for n, row in ratings.items() if float(row["rating"]) >= 4
    }
    assert set(app.paths(**where("split", "is", "test"))) == {n for n, row in ratings.items() if row["split"] == "test"}
    assert set(app.paths(**where("label", "is empty"))) == set(scores) - set(ratings)
    assert app.paths(name="S1_") == [f"s1_{number}.png" for number in range(4)]
    assert set(app.paths(**where("issues", "is not", "blurry"))) == {
        row["path"] for row in box.rows("image_issues") if "blurry" not in row["issues"]
    }
    columns = app.ask("state")["columns"]
    assert {
        "distance from labelled",
        "loss",
        "novelty",
        "source",
        "consensus",
        "tone: class",
        "tone: predicted class",
        "rating",
    } <= set(columns)
    for column in columns:
        assert sorted(app.paths(sort=column, descending=False)) == sorted(scores)
        assert len(app.paths(**where(column, "is empty"))) + len(app.paths(**where(column, "is not empty"))) == len(
            scores
        )
        assert app.ask("column", column=column)["kind"] in ("number", "text", "list")
    with pytest.raises(Refused, match="holds numbers"):
        app.paths(**where("loss", "at most", "much"))


def test_searches_order_by_the_encoders_cosine(app, box):
    ids = app.ids()
    vectors = box.project.embeddings(ids.values())
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    text = load_reward(box.project.checkpoint()).encoder.encode_prompts(["a photo"])[0].numpy()
    for query, direction in (({"like": ids["s0_0.png"]}, vectors[0]), ({"words": "a photo"}, text)):
        cosines = dict(zip(ids, vectors @ direction, strict=True))
        best = sorted(cosines.values(), reverse=True)[:50]
        assert [cosines[path] for path in app.paths(top=50, **query)] == pytest.approx(best, abs=1e-5)


def test_words_start_a_score_and_answers_build_on_the_checkpoint(app):
    by_checkpoint = app.paths(sort="score")
    app.aspect = "mood"
    app.ask("settings", like="a photo")
    app.wait_until(lambda state: state["scored_by"] == "your words")
    assert app.paths(sort="score")[:5] == app.paths(words="a photo", top=5)
    app.aspect = "quality"
    answer = app.answer("stars", [app.ids()["s0_0.png"]], 3)
    app.wait_until(lambda state: state["scored_by"] == "1 answer and your label files")
    place = [by_checkpoint.index(path) for path in app.paths(sort="score")]
    assert np.corrcoef(place, np.arange(len(place)))[0, 1] > 0.95  # one answer moves the order a little
    app.ask("take_back", answers=[answer], rater="ann", id="back")
    app.wait_until(lambda _: app.paths(sort="score") == by_checkpoint)


def test_a_project_with_label_files_is_asked_what_label_next_lists(app, box):
    listed = [row["image_ids"] for row in box.rows("label_next")]
    assert app.ask("question", way="stars", rater="bo", skipped=listed[0])["images"] == listed[1]


def test_the_page_searches_filters_and_shows_an_image_large_with_its_answers(app, browser):
    page = Page(browser)
    browser.get(app.url)
    page.wait("#found", "132 files.")
    page.click("#add-filter")
    page.type("#filter-form select", "split")
    page.wait("#filter-form [aria-label=Test] option:checked", "is")
    page.type("#filter-form input", "test", Keys.ENTER)
    page.wait("#found", "24 of 132 files.")
    page.type("#search", "s4_0")
    page.wait("#found", "1 of 132 files.")
    page.click("#grid .tile")
    page.press(Keys.ENTER)
    about = page.wait("#viewer aside", "Answers")
    assert all(
        part in about for part in ("a scene 4", "95% interval", "rating.csv, line 18", "a pair", "Heat map for stain")
    )
    wait_for(lambda: page.all("#viewer img", "naturalWidth") == [48, 96], 30)
    page.press("m")
    page.wait("#found", "24 of 132 files, the most alike first.")
    assert "s4_0.png" in page.all("#grid .tile")[0]
    assert page.errors == []


def test_names_and_prompts_stay_text_and_a_phone_labels_by_touch(tmp_path, resnet, browser):
    box, page = Sandbox(tmp_path / "box", resnet), Page(browser)
    for number in range(3):
        picture(number).save(box.photos / f"{number}{HOSTILE.replace('/', '')}{'w' * 90}.png")
        (box.photos / f"{number}{HOSTILE.replace('/', '')}{'w' * 90}.txt").write_text(HOSTILE + "w" * 200)
    page.become_phone()
    with serving(box) as app:
        browser.get(app.url)
        page.wait(".tile", "<img src=x")
        page.click("#show-selection-panel")
        page.wait("#export-rest")
        assert page.width == 360
        page.click("#show-selection-panel")
        page.tap(".tile")
        page.tap(".tile")
        page.wait("#viewer .prompt", HOSTILE)
        page.click("#viewer button", "Close")
        page.click("nav a", "Label")
        page.wait("#question .prompt", HOSTILE)
        question(page)
        page.tap("[data-answer='4']")
        page.wait(".save-status", "Saved: 4")
        page.wait("#undo")
        question(page)
        page.hold("2")
        page.wait(".save-status", "Saved: 2")
        assert app.ask("state")["answers"] == {"stars": 2}
        assert (page.width, page.all("u, img[src=x]"), page.errors) == (360, [], [])


@pytest.mark.slow
def test_pictures_are_served_upright_in_a_form_that_browsers_show_and_only_by_id(tmp_path, resnet):
    box = Sandbox(tmp_path / "box", resnet)
    (box.photos / "turned.tiff").write_bytes(rotated(picture(0, size=(800, 400)), 6, "TIFF"))
    with serving(box) as app:
        (image,) = app.ids().values()
        served = [Image.open(io.BytesIO(app.fetch(f"/image/{image}/{size}")[1])) for size in ("small", "full")]
        assert [(sent.format, sent.size) for sent in served] == [("JPEG", (384, 192)), ("PNG", (800, 400))]
        for path in (f"/image/{'0' * 64}/full", "/image/turned.tiff/full", "/curation.yaml", "/static/../api.py"):
            assert app.fetch(path)[0] == 404
        picture(1).save(box.photos / "turned.tiff")
        assert app.fetch(f"/image/{image}/full")[0] == 404
