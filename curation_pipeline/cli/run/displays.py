"""Three ways to show a run: bars for a terminal, plain lines for a file, and lines of JSON for a program.

A *step* brings one asset up to date, and a *task* is a piece of long work within it, such as embedding.
"""

import json
import os
import textwrap
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TextIO

from curation_pipeline.cli.run.ending import Ending
from curation_pipeline.cli.run.steps import SINGLE_READ_TITLE, STEP_TITLES
from curation_pipeline.core.interrupts import SECONDS_TO_SAVE, seconds_since_stop_request
from curation_pipeline.core.progress import SECONDS_BETWEEN_LINES, Task, task_bars, tasks_under_way

if TYPE_CHECKING:
    from rich.console import RenderableType

_SECONDS_BETWEEN_REFRESHES = 0.25
_MAX_TEXT_WIDTH = 110  # longer lines are hard to read
_TITLE_WIDTH = max(map(len, STEP_TITLES.values()))


class Display:
    """Shows a run in plain lines: its progress on `progress_stream`, and its ending on `result_stream`."""

    def __init__(self, result_stream: TextIO, progress_stream: TextIO) -> None:
        self._result_stream = result_stream
        self._progress_stream = progress_stream
        self._step_count = 0
        self._steps_started = 0
        self._step: str | None = None  # the asset of the latest step to start
        self._step_title = "Starting"
        self._step_started_at = time.monotonic()
        self._last_line_at = time.monotonic()
        self._announced: list[Task] = []

    @contextmanager
    def showing_progress(self, step_count: int) -> Iterator[None]:
        """Keeps the display up to date, from a thread, while the block runs that many steps."""
        self._step_count = step_count
        has_ended = threading.Event()

        def keep_refreshing() -> None:
            while not has_ended.wait(_SECONDS_BETWEEN_REFRESHES):
                if self._step == "raw_images" and any(task.title == "Embedding" for task in tasks_under_way()):
                    self._step_title = SINGLE_READ_TITLE
                self._refresh()

        thread = threading.Thread(target=keep_refreshing, daemon=True)
        thread.start()
        try:
            yield
        finally:
            has_ended.set()
            thread.join()

    def start_step(self, asset: str) -> None:
        """Notes that this asset's step has begun."""
        self._steps_started += 1
        self._step = asset
        self._step_title = STEP_TITLES[asset]
        self._step_started_at = time.monotonic()

    def finish_step(self, asset: str, *, did_work: bool) -> None:
        """Gives the asset's finished step a line, if it had anything to do."""
        if did_work:
            seconds = time.monotonic() - self._step_started_at
            self._say(f"{self._position()} {self._step_title:{_TITLE_WIDTH}} {_clock(seconds)}")

    def warn(self, text: str) -> None:
        """Shows a warning at once."""
        self._say(f"Warning: {text}")

    def end(self, ending: Ending) -> None:
        """Shows how the run has ended. Call it after `showing_progress`."""
        stream = self._result_stream if ending.status == "done" else self._progress_stream
        _write_line(stream, "\n".join(_fitted(line, stream) for line in ending.lines()))

    def _refresh(self) -> None:
        """Says how far the run is, as a wait or the like begins, and otherwise after a long silence."""
        tasks = tasks_under_way()
        has_new_activity = any(not task.unit and task not in self._announced for task in tasks)
        if has_new_activity or time.monotonic() - self._last_line_at >= SECONDS_BETWEEN_LINES:
            self._announced = tasks
            details = [f"{task.title} {task.status}".strip() for task in tasks]
            so_far = _clock(time.monotonic() - self._step_started_at)
            self._say(" | ".join([f"{self._position()} {self._title()}, {so_far} so far", *details]))

    def _say(self, line: str) -> None:
        self._last_line_at = time.monotonic()
        _write_line(self._progress_stream, line)

    def _position(self) -> str:
        """Returns the number of the latest step to start, as in "[ 3/14]"."""
        return f"[{self._steps_started:{len(str(self._step_count))}}/{self._step_count}]"

    def _title(self) -> str:
        """Returns what the run is doing, in a few words."""
        seconds = seconds_since_stop_request()
        if seconds is None:
            return self._step_title
        if seconds <= SECONDS_TO_SAVE:
            return "Stopping, and saving the work in hand"
        return "Still stopping. Ctrl+C gives up the work in hand"


class BarsDisplay(Display):
    """Shows a run on a terminal. Below the finished steps stands the present one, with a bar for each of its tasks."""

    def __init__(self, result_stream: TextIO, progress_stream: TextIO) -> None:
        from rich.console import Console
        from rich.live import Live

        super().__init__(result_stream, progress_stream)
        self._console = Console(file=progress_stream, markup=False, highlight=False, emoji=False)
        self._live = Live(
            console=self._console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        )

    @contextmanager
    def showing_progress(self, step_count: int) -> Iterator[None]:
        """Draws the bars while the block lasts, and then removes them."""
        with self._live, super().showing_progress(step_count):
            self._console.show_cursor()  # a run that is killed could not bring it back
            yield

    def _refresh(self) -> None:
        with suppress(OSError):  # the terminal may have been closed
            # rich would measure the standard streams, which lead to the log.
            self._console.width = os.get_terminal_size(self._progress_stream.fileno()).columns or _MAX_TEXT_WIDTH
            self._live.update(self._present_step(), refresh=True)

    def _say(self, line: str) -> None:
        with suppress(OSError):
            self._console.print(line)

    def _present_step(self) -> "RenderableType":
        """Returns the present step's line with its time so far, above a bar for each task."""
        from rich.console import Group
        from rich.padding import Padding
        from rich.text import Text

        position = self._position()
        seconds = time.monotonic() - self._step_started_at
        heading = Text(f"{position} {self._title():{_TITLE_WIDTH}} {_clock(seconds)}", style="bold")
        return Group(heading, Padding.indent(task_bars(tasks_under_way()), len(position) + 1))


class JsonDisplay(Display):
    """Writes a run to `result_stream` as one JSON object a line. docs/commands.md describes them."""

    _steps_done = 0
    _last_progress: dict[str, Any] | None = None

    def finish_step(self, asset: str, *, did_work: bool) -> None:
        """Writes the event `step`."""
        self._steps_done += 1
        self._write(event="step", asset=asset, did_work=did_work)

    def warn(self, text: str) -> None:
        """Writes the event `warning`."""
        self._write(event="warning", text=text)

    def end(self, ending: Ending) -> None:
        """Writes the event `end`."""
        self._write(event="end", **ending._asdict())

    def _refresh(self) -> None:
        """Writes the event `progress`, if anything has changed since the last."""
        progress = {
            "asset": self._step,
            "title": self._title(),
            "steps_done": self._steps_done,
            "steps": self._step_count,
            "tasks": [
                {name: getattr(task, name) for name in ("title", "done", "total", "unit", "seconds_left")}
                for task in tasks_under_way()
            ],
        }
        if progress != self._last_progress:
            self._last_progress = progress
            self._write(event="progress", **progress)

    def _write(self, **event: Any) -> None:
        _write_line(self._result_stream, json.dumps(event))


def display_for_people(result_stream: TextIO, progress_stream: TextIO) -> Display:
    """Returns a display with bars if the progress goes to a terminal that can draw them, and else one of lines."""
    if progress_stream.isatty() and os.environ.get("TERM") != "dumb":
        return BarsDisplay(result_stream, progress_stream)
    return Display(result_stream, progress_stream)


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def _fitted(line: str, stream: TextIO) -> str:
    """Returns the line broken between words, if the stream is a terminal that is too narrow for it."""
    if not stream.isatty() or line.startswith("Report: "):  # a path must stay whole, to be copied or clicked
        return line
    width = min(os.get_terminal_size(stream.fileno()).columns or _MAX_TEXT_WIDTH, _MAX_TEXT_WIDTH)
    parts = line.split("\n")
    return "\n".join(textwrap.fill(part, width, break_long_words=False, break_on_hyphens=False) for part in parts)


def _write_line(stream: TextIO, line: str) -> None:
    """Writes a line in one piece, since two threads may write. The run goes on if nobody reads it any more."""
    with suppress(OSError):
        stream.write(f"{line}\n")
        stream.flush()
