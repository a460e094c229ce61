"""The three displays of a run, each given the same work."""

import io
import json
import os
import re

import pytest

from curation_pipeline.app.runs import running_status
from curation_pipeline.cli.run import displays
from curation_pipeline.cli.run.displays import BarsDisplay, Display, JsonDisplay
from curation_pipeline.cli.run.ending import Ending
from curation_pipeline.core.progress import progress
from curation_pipeline_tests.support.servers import wait_for


@pytest.fixture(autouse=True)
def _refresh_quickly(monkeypatch):
    monkeypatch.setattr(displays, "_SECONDS_BETWEEN_REFRESHES", 0.005)
    monkeypatch.setattr(displays, "SECONDS_BETWEEN_LINES", 0)


def show_a_run(display, has_shown_the_task):
    with display.showing_progress(2):
        display.start_step("raw_images")
        display.finish_step("raw_images", did_work=False)
        display.start_step("image_embeddings")
        with progress("Embedding", 2000, "images") as advance:
            advance(500)
            wait_for(has_shown_the_task, every=0.005)
        display.warn("The [disk] is slow.")
        display.finish_step("image_embeddings", did_work=True)
    display.end(Ending("done", "Done.", verdict=["It is good."], report="report.html", next_step="Use it."))


def test_plain_lines_keep_the_progress_apart_from_the_result():
    output, errors = io.StringIO(), io.StringIO()
    show_a_run(Display(output, errors), lambda: "left" in errors.getvalue())
    assert output.getvalue() == "Done.\n\nIt is good.\n\nReport: report.html\nNext: Use it.\n"
    assert re.search(r"\[2/2\] Embedding the images, \S+ so far \| Embedding 500/2,000 images, ", errors.getvalue())
    assert "Warning: The [disk] is slow.\n" in errors.getvalue()
    assert "\x1b" not in errors.getvalue()


def test_json_gives_the_app_its_status():
    output = io.StringIO()
    show_a_run(JsonDisplay(output, io.StringIO()), lambda: '"done": 500' in output.getvalue())
    events = [json.loads(line) for line in output.getvalue().splitlines()]
    assert [event["event"] for event in events if event["event"] != "progress"] == ["step", "warning", "step", "end"]
    status = running_status([event for event in events if event.get("tasks")][-1])
    assert (status["done"], status["of"]) == (1.25, 2)
    assert status["text"].startswith("Embedding 500 of 2,000 images, ")
    assert status["text"].endswith(" left")


@pytest.mark.skipif(os.name != "posix", reason="It needs a pseudo-terminal.")
def test_a_terminal_gets_a_bar_with_the_time_left(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = os.openpty()
    drawn = bytearray()

    def has_drawn_the_task():
        drawn.extend(os.read(screen, 1 << 16))
        return b" left" in drawn

    with open(screen, "rb"), open(terminal, "w", encoding="utf-8") as stream:
        show_a_run(BarsDisplay(io.StringIO(), stream), has_drawn_the_task)
        has_drawn_the_task()
    assert all(part in drawn.decode() for part in ("━", "500/2,000 images", "Warning: The [disk] is slow."))
