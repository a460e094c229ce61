"""Answers, stars and flags: the latest counts, many are one step, and each can be undone."""

import json
import threading

import pytest

from curation_pipeline.app.answer_columns import answer_columns, flag_column
from curation_pipeline.app.answers import history
from curation_pipeline.app.reviewed_answers import reviewed_answers
from curation_pipeline.errors import Rejected, StoreError
from curation_pipeline.feedback.picks import read_picks
from curation_pipeline.feedback.taken_back import read_taken_back
from curation_pipeline_tests.app.answers.reading import decide, files_of, judgements, used_by_pipeline
from curation_pipeline_tests.support.routes import Routes


def test_the_latest_answer_counts_from_any_app_and_undo_brings_the_earlier_one_back(listed, ids):
    a, b, *_ = ids
    one, other = Routes(listed), Routes(listed, rater="ANN")
    one.answer("stars", [a], 2)
    one.answer("pairs", [a, b], "a")
    before = files_of(listed)
    other.ask("rate", images=[a], stars=5)
    other.answer("pairs", [b, a], "a")
    latest = {("reward", "stars", "ann", a): "5", ("reward", "pairs", "ann", *sorted([a, b])): "a"}
    assert one.stored() == used_by_pipeline(listed) == latest

    restarted = Routes(listed)
    reply = restarted.ask("undo_last")
    assert reply["description"] == "Undone: Preferred s0_1.png to s0_0.png."
    assert reply["question"] == {
        "aspect": "reward",
        "way": "pairs",
        "rater": "ann",
        "images": [b, a],
        "prompt": "a scene 0",
    }
    assert restarted.undo() == "Undone: 5 ★ for s0_0.png."
    assert files_of(listed) == before


def test_each_rater_sees_their_own_stars_and_the_grid_their_mean(listed, ids):
    ann, bob = Routes(listed), Routes(listed, rater="bob")
    ann.ask("rate", images=ids[:3], stars=2)
    bob.ask("rate", images=ids[:1], stars=5)
    ann.ask("rate", images=ids[2:4], stars=0)
    assert ann.ask("marks", images=ids[:3])["stars"] == [2, 2, None]
    assert bob.ask("marks", images=ids[:3])["stars"] == [5, None, None]
    results = ann.workspace.results
    columns = answer_columns(results, reviewed_answers(ann.workspace.answers, results, "reward"))
    first_values = {name: column().to_pylist()[:3] for name, column in columns.items()}
    assert first_values == {"stars": [3.5, 2, None], "stars by ann": [2, 2, None], "stars by bob": [5, None, None]}


def test_flags_hold_for_every_aspect_and_are_no_feedback(listed, ids):
    a, b, c, *_ = ids
    app = Routes(listed)
    reply = app.ask("flag", images=[a], flag="pick", rejected=[b, c])
    assert reply["description"] == "Picked s0_0.png and rejected 2 pictures"
    app.ask("flag", images=[b], flag=None, aspect="other")
    config = listed.project.config
    assert read_picks(config) == {a: "pick", c: "reject"}
    assert flag_column(app.workspace.results).to_pylist()[:4] == ["pick", None, "reject", None]
    assert config.feedback == []
    app.undo()
    assert app.ask("marks", images=[a, b, c])["flags"] == ["pick", "reject", "reject"]
    app.undo()
    assert read_picks(config) == {}


@pytest.mark.parametrize("damaged", ["{oops", '{"format_version": 1, "images": []}', '{"format_version": 9}'])
def test_a_damaged_or_newer_file_of_picks_is_named_and_never_written_over(listed, ids, damaged):
    file = listed.root / "curation_answers" / "picks.json"
    file.parent.mkdir()
    file.write_text(damaged)
    for use in (lambda: read_picks(listed.project.config), lambda: Routes(listed).ask("flag", images=ids, flag="pick")):
        with pytest.raises(StoreError, match=r"picks\.json"):
            use()
    assert file.read_text() == damaged


def test_undo_leaves_other_raters_work_alone_unless_asked(listed, ids):
    a, b, *_ = ids
    ann, bob = Routes(listed), Routes(listed, rater="bob")
    ann.ask("flag", images=[a, b], flag="pick")
    bob.ask("flag", images=[b], flag="reject")
    bob.answer("stars", [a], 3)
    assert ann.undo() == "Undone: Picked 2 pictures. What has been changed since stays as it is."
    assert ann.undo() == "“ann” has nothing to undo."
    assert read_picks(listed.project.config) == {b: "reject"}
    assert ann.stored() == {("reward", "stars", "bob", a): "3"}
    assert ann.undo(step=ann.ask("names")["history"][0]["number"]) == "Undone: 3 ★ for s0_0.png."
    assert ann.stored() == {}


def test_a_request_that_arrives_again_changes_nothing_even_after_its_undo(listed, ids):
    app = Routes(listed)
    app.answer("stars", [ids[1]], 1)
    first_reply = app.answer("stars", [ids[0]], 4, id="sent twice")
    assert app.undo(id="undo") == app.undo(id="undo")
    assert Routes(listed).answer("stars", [ids[0]], 4, id="sent twice") == first_reply
    assert app.stored() == {("reward", "stars", "ann", ids[1]): "1"}


def test_the_history_forgets_its_oldest_steps(listed, ids, monkeypatch):
    monkeypatch.setattr(history, "MAX_STEPS", 3)
    app = Routes(listed)
    for image in ids[:5]:
        app.answer("stars", [image], 3, id=image)
    assert [step.number for step in app.workspace.answers.history.steps()] == [3, 4, 5]
    app.answer("stars", [ids[0]], 3, id=ids[0])
    assert app.undo() == "Undone: 3 ★ for s1_0.png."
    assert len(app.stored()) == 4


@pytest.mark.parametrize(
    ("choice", "left"),
    [
        ({}, ""),
        ({"of_rater": "BOB"}, "0 1 2"),
        ({"way": "likes"}, "0 1 3"),
        ({"last": 2}, "0 1 2"),
        ({"of_rater": "ann", "way": "stars", "last": 1}, "0 2 3 4"),
        ({"until": "1"}, "2 3 4"),
        ({"answers": ["0", "4"]}, "1 2 3"),
    ],
)
def test_many_answers_are_taken_back_in_one_step(listed, ids, choice, left, monkeypatch):
    app = Routes(listed)
    given = [("ann", "stars"), ("ann", "stars"), ("ann", "likes"), ("bob", "stars"), ("bob", "likes")]
    for number, (rater, way) in enumerate(given):
        monkeypatch.setattr("curation_pipeline.app.answers.lines.timestamp_now", str(number).__str__)
        app.answer(way, [ids[number]], 1, rater=rater, id=str(number))
    before = files_of(listed)
    app.ask("take_back", **choice)
    assert [answer["id"] for answer in app.ask("answer_list")["answers"]] == left.split()[::-1]
    assert sum(read_taken_back(app.workspace.answers.path).values()) == 5 - len(left.split())
    app.undo()
    assert files_of(listed) == before
    assert sum(read_taken_back(app.workspace.answers.path).values()) == 0


def test_a_review_decision_lapses_with_its_answer_and_comes_back_with_it(listed, ids):
    key = ("reward", "stars", "ann", ids[0])
    Routes(listed).answer("stars", [ids[0]], 1)
    decide(listed, ids[0], "fix", "4")
    app = Routes(listed)
    assert app.ask("marks", images=ids[:1])["stars"] == [4]
    assert app.ask("answer_list")["answers"][0]["description"] == "1 ★ for s0_0.png (corrected in review)"
    app.ask("rate", images=ids[:1], stars=1)
    assert app.ask("marks", images=ids[:1])["stars"] == [1]
    assert used_by_pipeline(listed) == {key: "1"}
    app.undo()
    assert used_by_pipeline(listed) == {key: "4"}


def test_a_correction_outlasts_the_last_answer_with_its_class(listed, ids):
    app = Routes(listed)
    app.ask("settings", classes=["cat", "dog"])
    app.answer("classes", [ids[0]], "cat")
    app.answer("classes", [ids[1]], "dog")
    decide(listed, ids[0], "fix", "dog")
    app.undo()
    assert list(used_by_pipeline(listed).values()) == ["dog"]


def test_a_listed_file_keeps_its_settings_and_may_lose_its_last_answer(listed, ids):
    app = Routes(listed)
    app.answer("stars", [ids[0]], 3)
    app.answer("stars", [ids[1]], 3, rater="bob")
    entry = {"path": "curation_answers/reward.stars.jsonl", "kind": "rating", "format": "curation_ui"}
    listed.set(feedback=[entry | {"exclude_raters": ["bob"]}])
    assert [row["status"] for row in judgements(listed)] == ["ok", "set_aside"]
    app.ask("take_back")
    assert listed.project.config.feedback == []


def test_an_answer_about_an_unknown_image_is_refused(listed):
    with pytest.raises(Rejected, match="no such image"):
        Routes(listed).ask("rate", images=["0" * 64], stars=3)


def test_a_line_that_was_added_by_hand_can_be_taken_back(listed, ids):
    file = listed.root / "curation_answers" / "reward.stars.jsonl"
    file.parent.mkdir()
    file.write_text("".join(json.dumps({"image": image, "rating": 2, "paths": ["x"]}) + "\n" for image in ids[:2]))
    app = Routes(listed)
    newest, _ = app.ask("answer_list")["answers"]
    app.ask("take_back", answers=[newest["id"]])
    assert list(app.stored()) == [("reward", "stars", None, ids[0])]


def test_the_state_can_be_read_while_a_change_is_being_written(listed, ids):
    app = Routes(listed)
    app.answer("stars", ids[:1], 3)
    states = []
    reader = threading.Thread(target=lambda: states.append(app.ask("state")), daemon=True)
    with app.workspace.answers.locked():
        (app.workspace.answers.path / ".change").mkdir()
        reader.start()
        reader.join(60)  # a reader that waits here can deadlock with the writer
        assert [state["answers"] for state in states] == [{"stars": 1}]


@pytest.mark.parametrize("decided_copy", [0, 1])
@pytest.mark.parametrize(("action", "label"), [("drop", None), ("fix", "2")])
def test_a_decision_about_a_repeated_answer_holds_only_for_the_copy_that_counts(
    listed, ids, decided_copy, action, label
):
    Routes(listed).answer("stars", ids[1:2], 1)
    Routes(listed).answer("stars", ids[:1], 5)
    folder = listed.root / "curation_answers"
    file = folder / "reward.stars.jsonl"
    other, first = file.read_text().splitlines()
    repeat = json.dumps(json.loads(first) | {"id": "again"})
    file.write_text(f"{other}\n{first}\n{repeat}\n")
    copy = judgements(listed)[1 + decided_copy]
    seen = {name: copy[name] for name in ("sample_id", "source", "rater", "image_ids")}
    decision = seen | {"was": "5", "action": action, "label": label}
    (folder / "review_decisions.json").write_text(json.dumps({"format_version": 2, "decisions": [decision]}))
    expected = label if decided_copy else "5"

    for rater in ("ann", "anne"):
        app = Routes(listed, rater=rater)
        if rater == "anne":
            app.rename("rater", "ann", "anne")
        assert used_by_pipeline(listed).get(("reward", "stars", rater, ids[0])) == expected
        assert app.ask("marks", images=ids[:1])["stars"] == [expected and int(expected)]
        reviewed = reviewed_answers(app.workspace.answers, app.workspace.results, "reward")["stars"]
        assert {answer.images[0]: answer.label.text for answer in reviewed}.get(ids[0]) == expected
        listed_answer = app.ask("answer_list")["answers"][0]
        assert ("in review" in listed_answer["description"]) == bool(decided_copy)


@pytest.mark.parametrize("first_line", ["", "{oops", "{}", '{"time": 3}'])
def test_a_damaged_step_is_named_and_undo_does_not_pass_over_it(listed, ids, first_line):
    for image in ids[:3]:
        Routes(listed).answer("stars", [image], 3)
    file = listed.root / "curation_answers" / "history" / "00000002.jsonl"
    file.write_text(f"{first_line}\n{file.read_text().splitlines()[1]}\n")
    app = Routes(listed)
    (problem,) = app.ask("state")["problems"]
    assert f"{file} is damaged" in problem
    assert app.undo() == "Undone: 3 ★ for s0_2.png."
    with pytest.raises(StoreError, match=r"00000002\.jsonl is damaged"):
        app.undo()
    assert len(app.stored()) == 2

    file.unlink()
    assert app.ask("state")["problems"] == []
    assert app.undo() == "Undone: 3 ★ for s0_0.png."
