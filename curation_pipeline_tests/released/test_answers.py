"""A folder of answers that a release stored opens whole, in the app and in the pipeline.

`answers-9691c13.tar.xz` was written by that release's own code, with simulated answers. It has questions that were
answered twice, names that differ only in case, and aspects whose files the app would name otherwise today.
"""

import tarfile
from pathlib import Path

import pytest

from curation_pipeline.core.hashing.digests import file_digest
from curation_pipeline.feedback.picks import read_picks
from curation_pipeline_tests.app.answers.reading import files_of, judgements, used_by_pipeline
from curation_pipeline_tests.released.write_answers import LONG_NAME
from curation_pipeline_tests.support.projects import Sandbox
from curation_pipeline_tests.support.routes import Routes

pytestmark = pytest.mark.slow
RUSSIAN = "Насколько хорошо передано настроение"


def unpacked(archive, folder):
    """Returns the project in an archive, and the ids of its images."""
    box = Sandbox(folder, "unused")
    with tarfile.open(Path(__file__).parent / archive) as tar:
        tar.extractall(folder, filter="data")
    return box, [file_digest(path) for path in sorted(box.photos.glob("*.png"))]


def test_the_first_releases_repeats_and_awkward_names(tmp_path):
    box, (a, b, c) = unpacked("answers-9691c13.tar.xz", tmp_path)
    counting = {
        ("Quality", "stars", "Ann", a): "2",
        ("Quality", "stars", "Ann", b): "5",
        ("Quality", "stars", "Ann", c): "3",
        ("Quality", "pairs", "Ann", *sorted([a, b])): "a",
        ("Quality", "likes", "Ann", c): "1",
        ("kind", "classes", "bob", a): "Cat",
        ("kind", "classes", "bob", b): "Cat",
        ("._x", "stars", "bob", a): "4",
        (RUSSIAN, "stars", "bob", b): "2",
        ("CON", "likes", "bob", a): "0",
    }
    as_stored = files_of(box)
    statuses = [row["status"] for row in judgements(box)]
    assert sorted(statuses) == ["ok"] * 9 + ["set_aside"] + ["unlabelled"] * 3  # one is dropped, and three are repeats
    assert files_of(box) == as_stored

    app = Routes(box, aspect="kind", rater="bob")
    state = app.ask("state")
    assert (state["aspects"], state["problems"]) == (["Quality", "kind", "._x", RUSSIAN, "CON"], [])
    assert (state["raters"], state["settings"]["classes"]) == (["Ann", "bob"], ["Cat", "dog"])
    assert app.workspace.answers.settings("Quality")["like"] == "sharp"
    assert app.stored() == counting
    reviewed = counting | {("Quality", "stars", "Ann", a): "4"}
    del reviewed["Quality", "likes", "Ann", c]
    assert used_by_pipeline(box) == reviewed

    names_before = files_of(box).keys()
    for aspect in ("._x", RUSSIAN):
        app.ask("rate", aspect=aspect, images=[c], stars=1)
    assert files_of(box).keys() == names_before
    assert len(app.stored()) == len(counting) + 2


def test_names_picks_and_a_history_with_an_interrupted_change(tmp_path):
    box, (a, b, *_) = unpacked("answers-history-1.tar.xz", tmp_path)
    app = Routes(box)
    assert app.ask("state")["former"]["aspect"] == {"mood": LONG_NAME}
    assert read_picks(box.project.config) == {a: "pick", b: "reject"}
    assert app.stored() == {(LONG_NAME, "stars", "ann", a): "5", (LONG_NAME, "stars", "ann", b): "2"}
    for _ in range(4):
        app.undo()
    assert read_picks(box.project.config) == {}
    assert used_by_pipeline(box) == {("mood", "stars", "ann", a): "3", ("mood", "stars", "ann", b): "2"}
