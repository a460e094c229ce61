"""Which images a rater is asked about, and what the app learns from the answers."""

import shutil
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest

from curation_pipeline_tests.support.apps import serving
from curation_pipeline_tests.support.projects import Sandbox, picture

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def embedded(tmp_path_factory, resnet):
    """A project of 100 embedded images, with no feedback."""
    box = Sandbox(tmp_path_factory.mktemp("embedded") / "box", resnet).with_images(25)
    box.run("image_embeddings")
    return box


def true_answer(way, ratings):
    """Returns what a simulated rater answers about images with these true ratings."""
    best = int(np.argmax(ratings))
    if way == "stars":
        return round(ratings[0])
    if way == "likes":
        return int(ratings[0] > 3)
    if way == "pairs":
        return "ab"[best]
    return best


def test_each_rater_is_asked_about_each_image_once_and_pairs_share_a_prompt_on_either_side(tmp_path, resnet):
    box = Sandbox(tmp_path / "box", resnet).with_images(6).set(images=["."])
    shutil.copy(box.photos / "s0_0.png", box.photos / "twin.png")
    box.run("image_embeddings")
    with serving(box) as app:
        path_of_image = {image: path for path, image in reversed(app.ids().items())}
        asked = []
        while (question := app.ask("question", way="stars", rater="ann"))["images"]:
            assert set(question) == {"images", "prompt"}
            app.answer("stars", question["images"], 1 + len(asked) % 5)
            asked += question["images"]
        assert sorted(asked) == sorted(path_of_image)
        assert app.ask("question", way="stars", rater="bo", skipped=asked[1:])["images"] == asked[:1]
        # Nothing is answered, so the same two are chosen each time.
        pairs = [tuple(app.ask("question", way="pairs", rater="ann", goal="best")["images"]) for _ in range(30)]
        for pair in pairs:
            scenes = {path_of_image[image].partition("_")[0] for image in pair}
            assert len(scenes) == 1
        assert pairs[-1][::-1] in pairs


@pytest.mark.parametrize("way", ["stars", "likes", "pairs", "choices"])
def test_each_way_alone_learns_the_taste_and_then_finds_the_best(embedded, tmp_path, way):
    rating_of_path = {name: rating for scene in embedded.scenes for name, rating in scene.items()}
    with serving(embedded.copy_to(tmp_path / "box")) as app:
        rating_of_image = {image: rating_of_path[path] for path, image in app.ids().items()}
        answer_count = 25 if way == "choices" else 30  # each of the 25 prompts makes only one choice of four
        for _ in range(answer_count):
            images = app.ask("question", way=way, rater="ann")["images"]
            app.answer(way, images, true_answer(way, [rating_of_image[image] for image in images]))
        app.wait_until(lambda state: state["scored_by"] == f"{answer_count} answers")
        ratings_down_the_grid = [rating_of_path[path] for path in app.paths(sort="score")]
        assert np.corrcoef(np.arange(100), ratings_down_the_grid)[0, 1] < -0.7
        assert app.ask("curve")["points"][-1][1] > 0.7  # of 30 pairs, a few more or fewer are right by chance
        assert "grade" not in app.ask("curve")  # the one verdict is on the checkpoint

        promising = []
        for _ in range(10):
            promising += app.ask("question", way="stars", rater="bo", goal="best", skipped=promising)["images"]
        order = [tile["id"] for tile in app.ask("images", sort="score")["tiles"]]
        assert np.mean([order.index(image) for image in promising]) < 45
        assert np.mean([rating_of_image[image] for image in promising]) > np.mean(list(rating_of_image.values()))


def answer_all(app, way, answer, **setup):
    """Answers until nothing is left to ask, and returns the images of each question."""
    questions = []
    while images := app.ask("question", way=way, rater="ann", **setup)["images"]:
        app.answer(way, images, answer)
        questions.append(images)
    return questions


def test_questions_keep_to_a_filter_and_leave_out_rejected_and_pending_images(embedded, tmp_path):
    with serving(embedded.copy_to(tmp_path / "box")) as app:
        within = {"filters": [{"column": "path", "test": "contains", "value": "s7_"}]}
        rejected, *wanted = [image for path, image in app.ids().items() if "s7_" in path]
        app.ask("flag", images=[rejected], flag="reject", rater="ann", id="first")
        unknown = "0" * 64

        def progress(way, **setup):
            return app.ask("question_progress", way=way, rater="ann", images=[unknown, rejected, wanted[0]], **setup)

        assert progress("stars") == {"total": 99, "left": 99, "gone": [unknown], "unwanted": [rejected]}
        pending = [[image] for image in wanted[1:]]
        assert app.ask("question", way="stars", rater="ann", within=within, pending=pending)["images"] == wanted[:1]
        assert sorted(answer_all(app, "stars", 3, within=within)) == [[image] for image in sorted(wanted)]
        expected = {"total": 3, "left": 0, "gone": [unknown], "unwanted": [rejected, wanted[0]]}
        assert progress("stars", within=within) == expected

        pairs = answer_all(app, "pairs", "a", within=within, goal="best")
        assert sorted(map(sorted, pairs)) == sorted(map(sorted, combinations(wanted, 2)))
        (choice,) = answer_all(app, "choices", 0, within=within, size=9)
        assert sorted(choice) == sorted(wanted)
        only_rejected = {"filters": [{"column": "flag", "test": "is", "value": "reject"}]}
        assert answer_all(app, "stars", 1, within=only_rejected) == [[rejected]]


def test_a_copy_is_asked_about_only_after_every_other_picture(tmp_path, resnet):
    box = Sandbox(tmp_path / "box", resnet).set(images=["."])
    box.photos.mkdir(parents=True, exist_ok=True)
    for number in range(6):
        original = picture(number, 0.9)
        original.save(box.photos / f"{number}.png")
        original.save(box.photos / f"{number}.bmp")
    box.run("image_issues")
    with serving(box) as app:
        picture_of = {image: Path(path).stem for path, image in app.ids().items()}
        for _ in range(5):
            pair = app.ask("question", way="pairs", rater="ann")["images"]
            assert picture_of[pair[0]] != picture_of[pair[1]]
        asked = [picture_of[image] for (image,) in answer_all(app, "stars", 3)]
        assert sorted(asked[:6]) == sorted(asked[6:]) == list("012345")
