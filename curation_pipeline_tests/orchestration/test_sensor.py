from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import dagster as dg
import pytest

from curation_pipeline import build_definitions
from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline.orchestration import sensor
from curation_pipeline_tests.orchestration.helpers import change_a_rating, list_in_this_process
from curation_pipeline_tests.support.projects import QUICK_EVALUATION, Sandbox, picture

pytestmark = pytest.mark.slow


class Ticker:
    """Calls a project's sensor as Dagster's daemon would."""

    def __init__(self, box):
        self.instance, self.cursor = dg.DagsterInstance.ephemeral(), sensor.Cursor()
        self.box, self.watcher = box, sensor.Watcher(box.project.config)

    def tick(self):
        return self.watcher.tick(self.instance, self.cursor)

    def requests(self, ticks=3):
        return [outcome for _ in range(ticks) if isinstance(outcome := self.tick(), dg.RunRequest)]

    @cached_property
    def job(self):
        return build_definitions(self.box.file).resolve_job_def("pets_everything")

    def start(self, request, status):
        return self.instance.create_run_for_job(self.job, tags=self.job.tags | request.tags, status=status)


@pytest.fixture(scope="module")
def finished(tmp_path_factory, resnet):
    box = Sandbox(tmp_path_factory.mktemp("sensor") / "pets", resnet).with_images(10).with_feedback("rating")
    box.set(automation={"settle_seconds": 1e-9}, evaluation=QUICK_EVALUATION).run()
    return box


@pytest.fixture
def ticker(finished, tmp_path, monkeypatch):
    monkeypatch.setattr(sensor, "wait_for_listing", list_in_this_process)
    box = finished.copy_to(tmp_path / "pets")
    box.run()  # takes note of the copies' new file times, and reuses all else
    return Ticker(box)


CHANGES = {
    "the image files": lambda box: picture(0).save(box.photos / "new.png"),
    "the feedback files": change_a_rating,
    "the review decisions": lambda box: (box.root / "review_decisions-1.json").write_text('{"decisions": []}'),
    "the setting 'select'": lambda box: box.set(select={"topk": 3}),
    "the choice of checkpoint": lambda box: box.cli("pin"),
}


@pytest.mark.parametrize("what", CHANGES)
def test_a_change_gives_one_run(ticker, what):
    assert not ticker.requests()
    CHANGES[what](ticker.box)
    assert [request.tags["curation/reason"].partition(": ")[2] for request in ticker.requests()] == [f"{what} changed"]
    ticker.box.run()
    assert not ticker.requests()


def test_a_copy_in_progress_is_waited_for(ticker):
    for number in range(4):
        picture(number).save(ticker.box.photos / f"{number}.png")
        assert not ticker.requests(1)
    assert len(ticker.requests()) == 1


def test_changes_during_a_run_give_exactly_one_more_after_it(ticker):
    with ThreadPoolExecutor(1) as elsewhere, WorkFolder(ticker.box.root / "work").lock():
        for _ in range(2):
            change_a_rating(ticker.box)
            assert not elsewhere.submit(ticker.requests).result()
    (request,) = ticker.requests()
    ticker.start(request, dg.DagsterRunStatus.NOT_STARTED)
    change_a_rating(ticker.box)
    assert not ticker.requests()


def test_a_crashed_run_is_marked_failed_and_tried_again_but_not_for_ever(ticker, monkeypatch):
    change_a_rating(ticker.box)
    runs = [ticker.start(*ticker.requests(), dg.DagsterRunStatus.STARTED)]
    assert not ticker.requests()
    monkeypatch.setitem(sensor.SECONDS_UNTIL_CRASHED, dg.DagsterRunStatus.STARTED, 0)
    while requests := ticker.requests():
        runs.append(ticker.start(*requests, dg.DagsterRunStatus.STARTED))
    assert [ticker.instance.get_run_by_id(run.run_id).status for run in runs] == [dg.DagsterRunStatus.FAILURE] * 3


def test_a_curation_run_that_was_killed_before_it_started_does_not_block_the_sensor(ticker, monkeypatch):
    change_a_rating(ticker.box)
    killed = ticker.start(dg.RunRequest(tags={sensor.LOCKED_FOLDER_TAG: "work"}), dg.DagsterRunStatus.NOT_STARTED)
    monkeypatch.setitem(sensor.SECONDS_UNTIL_CRASHED, dg.DagsterRunStatus.STARTED, 0)
    assert ticker.requests()
    assert ticker.instance.get_run_by_id(killed.run_id).is_failure


def test_a_run_that_succeeded_is_never_said_not_to_have_finished(ticker):
    change_a_rating(ticker.box)
    ticker.start(*ticker.requests(), dg.DagsterRunStatus.SUCCESS)
    ticker.box.run()
    (ticker.box.root / "work" / "report" / "latest.json").unlink()
    assert ticker.tick().tags["curation/reason"] == "report is stale: it has not been materialized"


def test_an_override_ends_with_a_change_to_the_project_file_and_a_schedule_keeps_it(ticker):
    config = {"ops": {"pets__hard_subset": {"config": {"topk": 2}}}}
    definitions = build_definitions(ticker.box.set(automation={"settle_seconds": 1e-9, "schedule": "0 3 * * *"}).file)
    definitions.resolve_job_def("pets_everything").execute_in_process(config)
    assert ticker.tick().skip_message.startswith("The override of hard_subset holds")
    (scheduled,) = (
        definitions.resolve_schedule_def("pets_schedule").evaluate_tick(dg.build_schedule_context()).run_requests
    )
    assert scheduled.run_config == config
    ticker.box.set(curate={"topk": 3})
    assert [request.run_config for request in ticker.requests()] == [{}]


def test_a_project_with_a_given_checkpoint_follows_its_images_and_that_checkpoint(ticker, tmp_path):
    box = Sandbox(tmp_path / "new", encoder=None)
    for seed in range(10):
        picture([999, seed], seed / 10).save(box.photos / f"{seed}.png")
    box.settings = {}
    box.set(images=["photos"], checkpoint=str(ticker.box.root), automation={"settle_seconds": 1e-9}).run()
    borrower = Ticker(box)
    assert not borrower.requests()
    for change in (
        lambda: picture(0).save(box.photos / "new.png"),
        lambda: change_a_rating(ticker.box) or ticker.box.run(),
    ):
        change()
        assert len(borrower.requests()) == 1
        assert box.run().checkpoint().name == ticker.box.project.checkpoint().name
        assert (len(box.rows("image_scores")), borrower.requests()) == (11, [])
