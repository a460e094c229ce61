"""Progress as a display sees it: the time left, and downloads."""

import importlib
import io

import pytest
from rich.console import Console
from rich.padding import Padding

from curation_pipeline.core import progress as progress_module
from curation_pipeline.core.downloads import reporting_downloads
from curation_pipeline.core.progress import Task, activity, counting, progress, task_bars, tasks_under_way


def test_the_time_left_leaves_out_the_wait_for_the_first_items(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(progress_module.time, "monotonic", lambda: now[0])
    with progress("Embedding", 1000, "images") as advance, activity("Loading"):
        task, loading = tasks_under_way()
        assert (task.seconds_left, loading.status) == (None, "")
        for now[0] in (100.0, 100.001):  # a model has loaded, and two results arrive together
            advance(10)
        assert task.seconds_left == pytest.approx(980 * 100 / 20, rel=1e-3)
        now[0] = 120.0
        advance(190)
        assert task.status == "210/1,000 images, 10.0 images/s, 0:01:19 left"
    assert tasks_under_way() == []


def test_a_counted_loop_is_a_task_while_it_lasts():
    assert [tasks_under_way()[0].done for _ in counting("Fitting", "abc", "heads")] == [0, 1, 2]
    assert tasks_under_way() == []


def test_a_large_download_is_one_task_though_the_hub_has_two_bars_for_it():
    hub_bar = importlib.import_module("huggingface_hub.utils.tqdm").tqdm
    update = hub_bar.update
    with reporting_downloads():
        small, received, written = (hub_bar(total=size, disable=True) for size in (900, 80_000_000, 80_000_000))
        small.update(500)
        received.update(20_000_000)
        received.update(10_000_000)
        written.update(25_000_000)
        assert [(task.title, task.done, task.total) for task in tasks_under_way()] == [("Downloading", 30, 80)]
    assert (tasks_under_way(), hub_bar.update) == ([], update)


def test_a_title_with_no_bar_stays_on_one_line():
    screen = io.StringIO()
    Console(file=screen, width=80).print(Padding.indent(task_bars([Task("Loading the encoder")]), 2))
    assert "Loading the encoder" in screen.getvalue()
