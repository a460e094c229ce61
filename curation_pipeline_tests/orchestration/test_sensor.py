import threading
from concurrent.futures import ThreadPoolExecutor

import dagster as dg
import pytest

from curation_pipeline import build_definitions
from curation_pipeline.orchestration import sensor
from curation_pipeline.store.workdir import WorkFolder
from curation_pipeline_tests.assets.test_promotion import nudge
from curation_pipeline_tests.support.projects import picture


class Ticker:
    def __init__(self, box):
        self.instance, self.cursor = dg.DagsterInstance.ephemeral(), sensor.Cursor()
        self.box, self.watcher = box, sensor.Watcher(box.project.config)

    def tick(self):
        return self.watcher.tick(self.instance, self.cursor)

    def requests(self, ticks=3):
        return [outcome for _ in range(ticks) if isinstance(outcome := self.tick(), dg.RunRequest)]

    def start(self, request, status):
        job = build_definitions(self.box.file).resolve_job_def("pets_everything")
        return self.instance.create_run_for_job(job, tags=job.tags | request.tags, status=status)


@pytest.fixture
def ticker(rated):
    rated.set(automation={"settle_seconds": 1e-9}, evaluation={"compare": False}).run()
    return Ticker(rated)


CHANGES = {
    "the image files": lambda box: picture(0).save(box.photos / "new.png"),
    "the feedback files": nudge,
    "the review decisions": lambda box: (box.root / "review_decisions-1.json").write_text('{"decisions": []}'),
    "the setting 'select'": lambda box: box.set(select={"topk": 3}),
    "the pinned checkpoint": lambda box: box.cli("pin"),
}


@pytest.mark.parametrize("what", CHANGES)
def test_a_change_gives_one_run(ticker, what):
    assert not ticker.requests()
    CHANGES[what](ticker.box)
    assert [request.tags["curation/reason"] for request in ticker.requests()] == [f"{what} changed"]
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
            nudge(ticker.box)
            assert not elsewhere.submit(ticker.requests).result()
    (request,) = ticker.requests()
    ticker.start(request, dg.DagsterRunStatus.NOT_STARTED)
    nudge(ticker.box)
    assert not ticker.requests()


def test_a_crashed_run_is_marked_failed_and_tried_again_but_not_for_ever(ticker, monkeypatch):
    nudge(ticker.box)
    runs = [ticker.start(*ticker.requests(), dg.DagsterRunStatus.STARTED)]
    assert not ticker.requests()
    monkeypatch.setitem(sensor.SECONDS_UNTIL_CRASHED, dg.DagsterRunStatus.STARTED, 0)
    while requests := ticker.requests():
        runs.append(ticker.start(*requests, dg.DagsterRunStatus.STARTED))
    assert [ticker.instance.get_run_by_id(run.run_id).status for run in runs] == [dg.DagsterRunStatus.FAILURE] * 3


def test_a_broken_project_file_is_said_and_watched_until_it_is_mended(ticker):
    ticker.box.file.write_text("imges: []")
    assert "Did you mean 'images'" in ticker.tick().skip_message
    ticker.box.set(seed=2)
    assert len(ticker.requests()) == 1


def test_a_slow_listing_goes_on_between_ticks(ticker, monkeypatch):
    listed, look = threading.Event(), sensor.look
    monkeypatch.setattr(sensor, "SECONDS_TO_LOOK", 0.01)
    monkeypatch.setattr(sensor, "look", lambda config: listed.wait() and look(config))
    assert {ticker.tick().skip_message for _ in range(2)} == {"Still listing files."}
    listed.set()
    monkeypatch.setattr(sensor, "SECONDS_TO_LOOK", 60)
    assert ticker.tick().skip_message == "Everything is up to date."
