"""Renaming, merging and deleting an aspect, a class or a rater, and the names that can be stored."""

import json
import re

import pytest

from curation_pipeline.core.config.answers import AnswerFile, answer_files
from curation_pipeline.errors import Rejected
from curation_pipeline.mining.curation.selection_rule import (
    SavedSelection,
    SelectionRule,
    read_saved_selection,
    write_saved_selection,
)
from curation_pipeline_tests.app.answers.reading import decide, files_of, judgements, used_by_pipeline
from curation_pipeline_tests.support.projects import write_rows
from curation_pipeline_tests.support.routes import Routes

RUSSIAN = "Насколько хорошо эта фотография передаёт настроение утра"
AWKWARD_NAMES = [
    RUSSIAN,
    RUSSIAN + "?",
    "🐈" * 80,
    "._x",
    "..",
    "a/b\\c",
    "CON",
    "nul.txt",
    "end.",
    "~$x",
    "%41",
    "[a]*",
]


def classes_of(app):
    return app.ask("state")["settings"]["classes"]


def test_any_name_is_stored_under_a_portable_file_name_and_read_back(listed, ids):
    app = Routes(listed)
    for name in AWKWARD_NAMES:
        app.ask("settings", aspect=name, classes=[name])
        app.answer("classes", ids[:1], name, aspect=name, rater=name)
    expected = {(name, "classes", name, ids[0]): name for name in AWKWARD_NAMES}
    assert Routes(listed).stored() == used_by_pipeline(listed) == expected
    for file_name in files_of(listed):
        assert re.fullmatch(r"[\w%~][\w%~.-]{,120}", file_name, re.ASCII)
        assert file_name.partition(".")[0].lower() not in ("con", "nul")


@pytest.mark.parametrize("replacement", ["another name", ""])
def test_answers_are_still_read_if_the_name_of_their_aspect_is_lost(listed, ids, replacement):
    Routes(listed).answer("stars", ids[:1], 3, aspect=RUSSIAN)
    names_file = listed.root / "curation_answers" / "names.json"
    names_file.write_text(names_file.read_text().replace(json.dumps(RUSSIAN), json.dumps(replacement)))
    app = Routes(listed)
    app.rename("aspect", app.ask("state")["aspects"][0], "mood")
    assert app.stored() == {("mood", "stars", "ann", ids[0]): "3"}


def test_a_macos_sidecar_is_no_file_of_answers(listed, ids):
    Routes(listed).answer("stars", ids[:1], 3)
    folder = listed.root / "curation_answers"
    (folder / "._reward.stars.jsonl").write_bytes(b"\0\5\26\7\0\2\0\0Mac OS X        \0\2\n\xff" + bytes(4000))
    assert answer_files(folder) == [AnswerFile("reward", "stars")]


def test_a_renamed_class_keeps_its_key_its_answers_and_its_corrections(listed, ids):
    a, b, c, *_ = ids
    app = Routes(listed)
    app.ask("settings", classes=["plant", "anmial", "other"])
    for image, name in [(a, "anmial"), (b, "plant"), (c, "anmial")]:
        app.answer("classes", [image], name)
    decide(listed, b, "fix", "anmial")
    decide(listed, c, "fix", "plant")
    before = files_of(listed)

    app.rename("class", "anmial", "animal")
    assert classes_of(app) == ["plant", "animal", "other"]
    assert [row["label"] for row in judgements(listed)] == ["animal", "animal", "plant"]
    assert app.undo() == "Undone: Renamed the class “anmial” to “animal”."
    assert (classes_of(app), files_of(listed)) == (["plant", "anmial", "other"], before)
    assert [row["label"] for row in judgements(listed)] == ["anmial", "anmial", "plant"]

    app.rename("class", "anmial", None)
    assert classes_of(app) == ["plant", "other"]
    assert used_by_pipeline(listed) == {("reward", "classes", "ann", b): "plant"}


def test_all_that_belongs_to_an_aspect_follows_it(listed, ids):
    app = Routes(listed, aspect="qualty")
    app.ask("settings", like="sharp")
    app.ask("rate", images=ids[:2], stars=1)
    app.answer("stars", ids[2:3], 5, aspect="mood")
    decide(listed, ids[0], "fix", "4")
    folder = app.workspace.answers
    write_saved_selection(folder.path, SavedSelection(aspect="qualty", rule=SelectionRule(keep="best")))
    app = Routes(listed, aspect="mood")

    def as_it_stands():
        config = listed.project.config
        first = app.ask("state")["aspects"][0]
        assert config.feedback[0].aspect == read_saved_selection(folder.path).aspect == first
        return first, folder.settings(first)["like"], [(row["rater"], row["label"]) for row in judgements(listed)[:2]]

    app.rename("aspect", "qualty", RUSSIAN)
    app.rename("rater", "ann", "anna")
    assert as_it_stands() == (RUSSIAN, "sharp", [("anna", "4"), ("anna", "1")])
    app.undo(rater="anna")
    app.undo()
    assert as_it_stands() == ("qualty", "sharp", [("ann", "4"), ("ann", "1")])
    app.rename("aspect", "qualty", None)
    assert app.ask("state")["aspects"] == ["mood"]
    assert read_saved_selection(folder.path) is None
    app.undo()
    assert as_it_stands() == ("qualty", "sharp", [("ann", "4"), ("ann", "1")])


def test_the_default_aspect_stays_when_its_first_answer_is_replaced(listed, ids):
    app = Routes(listed)
    for aspect in ("taste", "mood", "taste"):
        app.answer("stars", ids[:1], 3, aspect=aspect)
    assert app.ask("state")["aspects"] == ["taste", "mood"]


def test_a_merge_is_told_first_and_keeps_the_later_answer(listed, ids):
    a, b, *_ = ids
    app = Routes(listed)
    for rater, image, stars in [("anm", a, 1), ("ann", a, 2), ("ann", b, 3), ("anm", b, 4)]:
        app.answer("stars", [image], stars, rater=rater)
    before = files_of(listed)
    assert app.ask("preview_rename", kind="rater", name="anm", new_name="Ann")["text"] == (
        "The rater “ann” exists already, so the two will be merged: 2 answers of “anm” will join it. "
        "Both have answered 2 questions, where the later answer counts. You can undo it."
    )
    with pytest.raises(Rejected, match="would merge"):
        app.rename("rater", "anm", "Ann")
    assert files_of(listed) == before
    app.rename("rater", "anm", "Ann", merge=True)
    assert app.stored() == {("reward", "stars", "ann", a): "2", ("reward", "stars", "ann", b): "4"}
    assert len((listed.root / "curation_answers/reward.stars.jsonl").read_text().splitlines()) == 4
    app.undo()
    assert files_of(listed) == before


def test_a_tab_that_still_has_an_old_name_does_not_bring_it_back(listed, ids):
    app, stale = Routes(listed, aspect="kind", rater="bob"), Routes(listed, aspect="knd", rater="anm")
    stale.ask("settings", classes=["anmial", "junk"])
    stale.answer("classes", ids[:1], "anmial")
    app.rename("aspect", "knd", "kind")
    app.rename("class", "anmial", "animal")
    app.rename("class", "junk", None)
    app.rename("rater", "anm", "ann")
    assert stale.ask("state")["former"] == {"aspect": {"knd": "kind"}, "rater": {"anm": "ann"}}
    stale.answer("classes", ids[1:2], "anmial")
    assert app.stored() == {("kind", "classes", "ann", image): "animal" for image in ids[:2]}
    with pytest.raises(Rejected, match="“junk” has been deleted"):
        stale.answer("classes", ids[2:3], "junk")

    stale.ask("use_name", kind="aspect", name="knd")  # typed on purpose
    stale.answer("stars", ids[:1], 3)
    assert app.ask("state")["aspects"] == ["knd", "kind"]  # one with a score comes before one with only classes


def test_an_undo_cannot_bring_back_a_name_that_another_rater_has_changed(listed, ids):
    ann, bob = Routes(listed), Routes(listed, rater="bob")
    ann.answer("stars", ids[:1], 2)
    ann.answer("stars", ids[:1], 3)
    bob.rename("aspect", "reward", "taste")
    with pytest.raises(Rejected, match=r"Renamed the aspect “reward” to “taste”\. Undo that first"):
        ann.undo()


def test_a_rater_who_deletes_their_own_name_can_go_on_and_undo_it(listed, ids):
    app = Routes(listed, rater="me")
    app.answer("stars", ids[:1], 2)
    app.rename("rater", "me", "ann")
    app.rename("rater", "ann", None, rater="ann")
    assert app.ask("state")["former"]["rater"] == {"ann": ""}
    assert app.undo() == "Undone: Deleted the rater “ann” and 1 answer."


@pytest.fixture
def with_label_file(listed):
    rows = [
        {"image": "s2_0.png", "class": "Café", "rater": "Zoe"},
        {"image": "s2_1.png", "class": "dog", "rater": "Zoe"},
    ]
    write_rows(listed.root / "kinds.csv", rows)
    return listed.set(feedback=[{"path": "kinds.csv", "kind": "class", "aspect": "Kind"}])


def test_names_take_the_spelling_that_the_users_files_have(with_label_file, ids):
    early = Routes(with_label_file, aspect="KIND", rater="zoe")  # no run has read the file yet
    early.ask("settings", classes=["CAFÉ"])
    early.answer("classes", ids[:1], "CAFÉ")
    judgements(with_label_file)
    app = Routes(with_label_file, aspect="Kind", rater="ZOE")
    assert classes_of(app) == ["Café", "dog"]
    assert app.ask("settings", classes=["cafe\u0301"])["description"] == "There is a class Café already"
    app.answer("classes", ids[1:2], "café")
    assert app.stored() == {("Kind", "classes", "Zoe", image): "Café" for image in ids[:2]}


def test_a_name_that_the_users_files_depend_on_is_refused_but_can_be_merged_into(with_label_file, ids):
    Routes(with_label_file).answer("stars", ids[:1], 3, aspect="taste")
    Routes(with_label_file).answer("stars", ids[:1], 3, aspect="mood", rater="bob")
    entry = {"path": "curation_answers/mood.stars.jsonl", "kind": "rating", "format": "curation_ui", "aspect": "mood"}
    feedback = [*with_label_file.settings["feedback"], entry | {"exclude_raters": ["bob"]}]
    judgements(with_label_file.set(curate={"aspect": "taste"}, feedback=feedback))
    app = Routes(with_label_file, aspect="Kind")
    for kind, name, why in [
        ("aspect", "Kind", "comes from your label files"),
        ("class", "dog", "is in your label files"),
        ("aspect", "taste", "curation.yaml names the aspect “taste” under 'curate'"),
        ("aspect", "mood", "under 'feedback'"),
        ("rater", "bob", "under 'exclude_raters'"),
    ]:
        with pytest.raises(Rejected, match=why):
            app.rename(kind, name, "other")
    app.ask("settings", classes=["dgo"])
    app.answer("classes", ids[:1], "dgo")
    app.rename("class", "dgo", "dog", merge=True)
    assert app.stored()["Kind", "classes", "ann", ids[0]] == "dog"


def test_a_selection_from_a_tab_that_has_missed_a_renaming_is_saved_under_the_new_name(listed, ids):
    behind, other = Routes(listed), Routes(listed)
    behind.answer("stars", ids[:1], 3)
    other.rename("aspect", "reward", "taste")
    behind.ask("save_selection", selection={"keep": "best", "count": 2})
    assert other.ask("state", aspect="taste")["saved_selection"]["aspect"] == "taste"

    other.rename("aspect", "taste", None)
    with pytest.raises(Rejected, match="has been deleted"):
        behind.ask("save_selection", aspect="taste", selection={"keep": "all"})
