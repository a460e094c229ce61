"""When the app starts a run by itself."""

from types import SimpleNamespace

import pytest

from curation_pipeline.app import automatic_runs
from curation_pipeline.app.automatic_runs import AutomaticRuns
from curation_pipeline_tests.support.projects import Sandbox


class RecordedRuns:
    """Stands in for `PipelineRuns`. A run lasts until the test sets another `state`, and changes no output."""

    obstacle = None
    steps_done = 0
    state = "idle"

    def __init__(self):
        self.started = []

    is_running = property(lambda self: self.state == "running")
    start_count = property(lambda self: len(self.started))

    def start(self, assets=(), is_automatic=False):
        self.started.append(list(assets))
        self.state = "running"
        self.steps_done = 0

    def stop(self):
        self.state = "idle"

    def status(self):
        return {"state": self.state}


class App:
    """The decisions for one project, under a clock that the test moves."""

    def __init__(self, root, monkeypatch, is_allowed=True, **settings):
        self.now = 0.0
        monkeypatch.setattr(automatic_runs, "time", SimpleNamespace(monotonic=lambda: self.now))
        self.config = Sandbox(root, "timm:resnet10t").set(**settings).project.config
        self.folder = SimpleNamespace(change_count=0, is_ahead_of_run=False, has_new_images=False, failure=None)
        self.runs = RecordedRuns()
        self.automatic = AutomaticRuns(self.runs, self.folder, is_allowed=is_allowed)

    def wait(self, seconds):
        """Returns the assets of each run so far."""
        for _ in range(seconds):
            self.automatic.look(self.config)
            self.now += 1
        return self.runs.started

    def answer(self):
        self.config.answers_path.mkdir(exist_ok=True)
        with (self.config.answers_path / "reward.stars.jsonl").open("a", encoding="utf-8") as file:
            file.write("\n")

    def add_image(self):
        self.folder.change_count += 1
        self.folder.is_ahead_of_run = self.folder.has_new_images = True


def test_a_run_waits_for_a_pause_and_a_failed_one_for_a_change(tmp_path, monkeypatch):
    app = App(tmp_path, monkeypatch)
    assert app.wait(30) == []
    for _ in range(5):
        app.answer()
        assert app.wait(10) == []
    assert app.wait(15) == [[]]
    app.runs.state = "failed"
    assert app.wait(60) == [[]]
    app.answer()
    assert app.wait(25) == [[], []]


def test_a_run_by_hand_that_fails_is_not_repeated(tmp_path, monkeypatch):
    app = App(tmp_path, monkeypatch)
    app.answer()
    app.runs.start()
    app.wait(2)
    app.runs.state = "failed"
    assert app.wait(60) == [[]]


def test_no_run_starts_while_a_folder_is_missing_and_one_does_when_it_is_back(tmp_path, monkeypatch):
    app = App(tmp_path, monkeypatch)
    app.folder.failure = "missing"
    app.runs.start()
    app.runs.state = "failed"
    app.answer()
    assert app.wait(60) == [[]]
    app.folder.failure = None
    assert app.wait(25) == [[], []]


def test_new_images_interrupt_a_run_once_it_has_finished_embedding(tmp_path, monkeypatch):
    app = App(tmp_path, monkeypatch)
    app.add_image()
    assert app.wait(3) == [[]]
    app.add_image()
    app.runs.steps_done = 2
    assert app.wait(30) == [[]]
    app.runs.steps_done = 3
    assert app.wait(1) == [[], []]


def test_fine_tuning_is_never_started(tmp_path, monkeypatch):
    app = App(tmp_path, monkeypatch, train={"mode": "finetune"})
    app.answer()
    assert app.wait(60) == []
    assert app.automatic.is_behind
    app.add_image()
    assert app.wait(3) == [["image_issues"]]


@pytest.mark.parametrize("settings", [{"is_allowed": False}, {"automation": {"watch": False}}])
def test_no_run_starts_where_that_is_switched_off(tmp_path, monkeypatch, settings):
    app = App(tmp_path, monkeypatch, **settings)
    app.answer()
    app.add_image()
    assert app.wait(60) == []
    assert app.automatic.is_behind
