"""One plain verdict, which everything repeats, and the one thing to do next."""

import html
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from curation_pipeline.app.results import PipelineResults
from curation_pipeline.assets.checks import check_better_than_chance
from curation_pipeline.assets.graph import ASSETS
from curation_pipeline.core.markdown import markdown_sentences
from curation_pipeline.core.store.schemas import RATERS_SCHEMA, RATERS_TABLE
from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline.evaluation.headlines import SubsetComparison
from curation_pipeline.evaluation.report.next_steps import next_steps
from curation_pipeline.evaluation.sentences import subset_sentence
from curation_pipeline.evaluation.verdict.grades import grade_of_accuracy
from curation_pipeline.evaluation.verdict.stored import (
    Verdict,
    load_verdicts,
    with_training_verdicts,
)
from curation_pipeline_tests.evaluation.simulated import Study, pictures
from curation_pipeline_tests.support.projects import Sandbox


def with_noise(deviation):
    return lambda image: image.rating + np.random.default_rng([2, image.number]).normal(0, deviation)


def outputs_of(box):
    work = WorkFolder(box.project.config.work_path)
    return {name: work.require(name) for name in ASSETS}


def test_each_model_is_called_what_it_is(tmp_path, resnet):
    study = Study(Sandbox(tmp_path, resnet), pictures(40, generator_gap=0), lambda image: f"{image.number}.png")
    for noise, words in {0.3: "good.", 1.1: "fair:", 2.5: "weak:", 1000: "no better than chance"}.items():
        judged = study.judged(with_noise(noise))
        assert judged.verdict.text.startswith(f"For quality, the model is {words}")
        right = round(100 * judged.value("checkpoint", "pairs_in_order"))
        assert f"it picks the one that was rated higher about {right} times in 100" in judged.verdict.text
        assert "Guessing gives 50." in judged.verdict.text
        assert "measured on 320 images" in judged.verdict.text
        assert not any(term in judged.verdict.text for term in ("SRCC", "correlation", "interval"))


def test_a_handful_of_labels_make_no_model_good_or_useless(tmp_path, resnet):
    study = Study(Sandbox(tmp_path, resnet), pictures(generator_gap=0)[:6], lambda image: f"{image.number}.png")
    assert study.judged(with_noise(0.5)).verdict.grade == "untested"


def test_far_above_chance_among_many_classes_is_not_yet_good():
    assert (grade_of_accuracy(0.7, 0.68, 0.1), grade_of_accuracy(0.85, 0.83, 0.1)) == ("fair", "good")


def said_everywhere(box, tmp_path):
    """Returns what the app, the report, the check and each command say."""
    outputs = outputs_of(box)
    return [
        PipelineResults(box.project.config, outputs).verdicts["quality"],
        outputs["report"].metadata["conclusions"][0],
        html.unescape(box.project.report().read_text()),
        check_better_than_chance(outputs["evaluation"]).message,
        box.cli("export", tmp_path / "kept.csv").stderr,
        box.cli("score", box.photos / "s0_0.png").stderr,
        box.cli("history").stdout,
    ]


def test_every_command_gives_the_reports_verdict(ran, tmp_path):
    project = ran.project
    verdict = load_verdicts(project.checkpoint())["quality"]
    assert verdict.text.startswith("For quality, the model is good.")
    assert all(verdict.text in said for said in said_everywhere(ran, tmp_path))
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
    assert all(verdict.text in said for said in said_everywhere(box, tmp_path))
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


def exploit(change):
    return {"audit": [{"aspect": "quality", "change": change, "in_deviations": 0.4, "low": 0.1, "high": 0.5}]}


@pytest.mark.parametrize(
    ("checkpoint", "verdict", "step"),
    [
        (exploit("noise") | {"promoted": False}, Verdict("good", ""), "Check what last changed"),
        (exploit("noise"), Verdict("chance", ""), "Label more images for quality, adding"),
        (exploit("noise"), Verdict("weak", "", "the folder"), "Label more images for quality, both good and bad"),
        (exploit("noise"), Verdict("fair", "", "the folder"), "Close an exploit"),
        (exploit("sharpening"), Verdict("weak", ""), "Label more images for quality, adding"),
        (exploit("sharpening"), Verdict("good", ""), "Close an exploit"),
        ({"audit": []}, Verdict("fair", "", "the folder"), "Label more images for quality, both good and bad"),
        ({"audit": []}, Verdict("good", ""), "Look at the unreliable raters"),
    ],
)
def test_one_unreliable_rater_comes_after_all_that_makes_the_scores_mislead(ran, tmp_path, checkpoint, verdict, step):
    outputs = outputs_of(ran)
    rater = {"rater": "x", "unreliable": True, "excluded": False, "judged_against": "raters"}
    raters = {RATERS_TABLE: pa.Table.from_pylist([rater], RATERS_SCHEMA)}
    work = WorkFolder(tmp_path)
    outputs["review_queue"] = work.store(work.draft("review_queue", "key", raters, outputs["review_queue"].metadata))
    stored = outputs["reward_checkpoint"]
    outputs["reward_checkpoint"] = replace(stored, metadata=stored.metadata | checkpoint)
    steps = next_steps(outputs, {"quality": verdict}, [], None)
    assert steps[0].startswith(step)
    assert any("unreliable raters" in later for later in steps)


def test_a_figure_that_rounds_to_zero_has_no_minus_sign():
    subset = {"aspect": "a", "source": "s", "metric": "srcc", "value": -1e-5, "n": 10}
    comparison = SubsetComparison(subset, -1e-5, {"value": -1e-5, "low": -2e-4, "high": -1e-6})
    assert "-0.000" not in subset_sentence([comparison])
