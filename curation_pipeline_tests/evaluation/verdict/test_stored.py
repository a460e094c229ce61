"""There is one verdict, which every command and page repeats."""

import html

import pytest

from curation_pipeline.app.shown_verdict import shown_verdict
from curation_pipeline.assets.checks import check_better_than_chance
from curation_pipeline.core.markdown import markdown_sentences
from curation_pipeline.evaluation.report.conclusions import conclusion_sections
from curation_pipeline.evaluation.verdict.stored import (
    Verdict,
    encode_verdicts,
    load_verdicts,
    with_training_verdicts,
)
from curation_pipeline_tests.app.scoring.labelled import snapshot_of
from curation_pipeline_tests.evaluation.outputs import outputs_of


def texts_everywhere(box, tmp_path):
    """Returns what the report, the check and each command say."""
    outputs = outputs_of(box)
    return [
        outputs["report"].metadata["conclusions"][0],
        html.unescape(box.project.report().read_text()),
        check_better_than_chance(outputs["evaluation"]).message,
        box.cli("export", tmp_path / "kept.csv").stderr,
        box.cli("score", box.photos / "s0_0.png").stderr,
        box.cli("history").stdout,
    ]


def assert_the_app_shows(verdict, box):
    shown = shown_verdict(snapshot_of(box, "quality"), None)
    assert shown.grade == verdict.grade
    assert shown.details
    assert verdict.text.endswith(shown.details)


def test_every_command_gives_the_reports_verdict(ran, tmp_path):
    project = ran.project
    verdict = load_verdicts(project.checkpoint())["quality"]
    assert verdict.text.startswith("For quality, the model is good.")
    assert all(verdict.text in text for text in texts_everywhere(ran, tmp_path))
    assert_the_app_shows(verdict, ran)
    card = (project.checkpoint() / "README.md").read_text()
    for markdown in (card, project.metadata("evaluation")["summary"], project.metadata("report")["summary"]):
        assert markdown_sentences([verdict.text]) in markdown
    assert list(project.metadata("report")["sections"])[:2] == ["How good is the model?", "What to do next"]


def test_a_pinned_model_that_todays_labels_refute_is_good_nowhere(ran, tmp_path):
    box = ran.copy_to(tmp_path / "pets")
    box.cli("pin")
    box.edit("rating.csv", lambda rows: [row | {"rating": 6 - float(row["rating"])} for row in rows]).run()
    verdict = load_verdicts(box.project.checkpoint())["quality"]
    assert verdict.grade == "chance"
    assert all(verdict.text in text for text in texts_everywhere(box, tmp_path))
    assert_the_app_shows(verdict, box)
    assert check_better_than_chance(outputs_of(box)["evaluation"]).level == "warn"


def test_the_verdict_from_training_stands_in_only_where_todays_labels_cannot_tell():
    lineage = {"verdicts": [{"aspect": "a", "grade": "good", "text": "Good.", "shortcut": None}]}

    def grade(today, **options):
        return with_training_verdicts(today, lineage, **options)["a"].grade

    assert grade({}) == grade({"a": Verdict("untested", "")}, is_earlier=True) == "good"
    assert grade({"a": Verdict("untested", "")}) == "untested"
    assert grade({"a": Verdict("weak", "")}, is_earlier=True) == "weak"
    released = {"heads": {"a/score": {"skill": {"beats_chance": False}}, "b/score": {"skill": {"beats_chance": True}}}}
    assert {name: verdict.grade for name, verdict in with_training_verdicts({}, released).items()} == {"a": "chance"}


@pytest.mark.parametrize(("today", "is_of_present_labels"), [("untested", False), ("weak", True)])
def test_figures_from_training_are_not_said_to_be_of_the_present_labels(ran, today, is_of_present_labels):
    lineage = {"verdicts": encode_verdicts({"quality": Verdict("good", "Good.")})}
    judged = with_training_verdicts({"quality": Verdict(today, "Today.")}, lineage, is_earlier=True)
    held_back = {"promoted": False, "candidate": "another"}
    outputs = outputs_of(ran, evaluation={"verdicts": encode_verdicts(judged)}, reward_checkpoint=held_back)
    text = " ".join(conclusion_sections(outputs)["How good is the model?"])
    assert ("present labels" in text) == is_of_present_labels
    assert ("labels of that time" in text) != is_of_present_labels
