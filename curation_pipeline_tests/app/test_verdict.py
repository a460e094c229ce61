"""What the app says of the model: its grade after each answer, and that a newer one is held back."""

import re

import numpy as np
import pytest

from curation_pipeline.app.model_notice import model_notice
from curation_pipeline.app.shown_verdict import shown_verdict
from curation_pipeline.core.store import pinning
from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline.evaluation.verdict.stored import load_verdicts
from curation_pipeline_tests.app.scoring.labelled import Rater, embedded_project, snapshot_of
from curation_pipeline_tests.support.apps import Page, serving

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def embedded(tmp_path_factory, resnet):
    return embedded_project(tmp_path_factory.mktemp("embedded") / "pets", resnet)


@pytest.fixture
def box(embedded, tmp_path):
    return embedded.copy_to(tmp_path / "pets")


@pytest.fixture(scope="module")
def trained_once(embedded, tmp_path_factory):
    box = embedded.copy_to(tmp_path_factory.mktemp("trained") / "pets")
    Rater(box).stars(range(20))
    box.run("image_scores")
    return box


@pytest.fixture
def trained(trained_once, tmp_path):
    """The project after 20 true star ratings and a run."""
    return trained_once.copy_to(tmp_path / "pets")


def notice_after_run(box):
    checkpoint = box.run("image_scores").checkpoint()
    return model_notice(WorkFolder(checkpoint.parents[1]).latest("reward_checkpoint"), can_change=True)


def give_opposite_stars(rater, images):
    for image in images:
        rater.stars([image], round(6 - rater.worth[image]))


@pytest.mark.parametrize(
    "counts", [{"stars": 30, "pairs": 10}, {"likes": 12}, {"choices": 40}, {"classes": 40}], ids=str
)
def test_the_app_says_at_once_what_the_report_will(box, counts):
    rater = Rater(box)
    for way, count in counts.items():
        getattr(rater, way)(range(count))
    at_once = shown_verdict(snapshot_of(box), None)
    assert re.search(r"about \d+ times in 100 \(likely", at_once.details)

    in_report = load_verdicts(box.run("evaluation").checkpoint())["reward"]
    assert at_once.grade == in_report.grade
    for sentence in [at_once.summary, *at_once.details.split(". ")]:
        assert sentence in in_report.text


def test_before_there_is_much_to_test_it_says_so(box):
    assert shown_verdict(snapshot_of(box), None).summary.startswith("There is no model yet")
    rater = Rater(box)
    for image in range(5):
        rater.stars([image])
        assert "not yet shown to be better than guessing" in shown_verdict(snapshot_of(box), "stars").summary
    assert shown_verdict(snapshot_of(box), "classes").summary == "There is no model of the classes yet."


def test_changing_ones_mind_is_never_held_back(trained):
    rater = Rater(trained)
    rater.stars(range(20, 30))
    assert notice_after_run(trained) is None
    give_opposite_stars(rater, range(15))
    assert notice_after_run(trained) is None
    rater.routes.rename("aspect", "reward", "light")
    assert notice_after_run(trained) is None
    assert list(load_verdicts(trained.project.checkpoint())) == ["light"]


def test_a_burst_of_random_answers_is_held_back_until_it_is_undone(trained):
    grade_before = shown_verdict(snapshot_of(trained), None).grade
    rater = Rater(trained)
    for image, stars in zip(range(20, 48), np.random.default_rng(1).choice([1, 5], 28).tolist(), strict=True):
        rater.stars([image], stars)
    assert "take them back under Answers" in notice_after_run(trained).text
    assert shown_verdict(snapshot_of(trained), None).grade == grade_before != "untested"
    for _ in range(28):
        rater.routes.undo()
    assert notice_after_run(trained) is None


def test_a_pin_is_told_of_until_it_ends(trained):
    work = WorkFolder(trained.project.config.work_path)
    pinning.pin(work)
    assert "pinned" in model_notice(work.latest("reward_checkpoint"), can_change=True).text
    assert not model_notice(work.latest("reward_checkpoint"), can_change=False).button
    pinning.unpin(work)
    assert model_notice(work.latest("reward_checkpoint"), can_change=True) is None


@pytest.mark.firefox_too
def test_the_page_gives_the_grade_and_a_button_for_a_model_that_is_held_back(trained, browser, monkeypatch):
    earlier = trained.project.checkpoint()
    give_opposite_stars(Rater(trained), range(20, 48))
    trained.run("image_scores")
    monkeypatch.setattr("curation_pipeline.app.runs.PipelineRuns.start", lambda *_, **__: None)
    page = Page(browser)
    with serving(trained) as app:
        browser.get(app.url)
        page.wait("#verdict summary", "The model is fair")
        notice = page.wait("#verdict .model-notice", "Your latest answers go against the earlier ones")
        assert not re.search("[0-9a-f]{8}|curation ", notice)

        page.click("nav a", "Label")
        page.wait("#curve .grade", "Guessing gives 50.")
        page.wait("#curve svg", "answers learned from")
        page.click("#curve button", "Use the newest anyway")
        page.wait("#curve .grade b", " than ")  # guessing, or chance
        app.wait_until(lambda state: state["model_notice"] is None)
        assert trained.project.checkpoint() != earlier
        assert not page.errors
