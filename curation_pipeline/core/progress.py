"""The package's logger, and the progress of long work.

Work reports through `progress`, `counting` or `activity`. Whoever shows a whole run, as `curation run` does, asks for
`tasks_under_way` from another thread. Work that is spread over processes or Ray is counted where its results arrive.
"""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.table import Table

T = TypeVar("T")

log = logging.getLogger("curation_pipeline")
SECONDS_BETWEEN_LINES = 15
_BAR_WIDTH = 20

_tasks: list["Task"] = []  # those under way in this process, the oldest first


class Task:
    """A piece of long work that is under way.

    Attributes:
        title: What is being done, such as "Embedding".
        unit: What its items are, in the plural. It is empty for work that cannot be counted.
        done: How many items are finished.
    """

    def __init__(self, title: str, total: int | Callable[[], int | None] | None = None, unit: str = "") -> None:
        self.title = title
        self.unit = unit
        self.done = 0
        self._total = total
        self._started_at = time.monotonic()
        self._first_advance: tuple[float, int] | None = None  # its time, and the items that were done by then
        self._rate: float | None = None  # items a second

    @property
    def total(self) -> int | None:
        """The number of items, or the latest estimate of it, or None while there is none."""
        return self._total() if callable(self._total) else self._total

    @property
    def is_finished(self) -> bool:
        """Whether all items are done."""
        total = self.total
        return total is not None and self.done >= total

    @property
    def seconds_left(self) -> float | None:
        """How long the remaining items will take at the rate so far. None until that can be told."""
        total = self.total
        if total is None or not self._rate:
            return None
        return max(total - self.done, 0) / self._rate

    @property
    def status(self) -> str:
        """A text such as "40/100 images, 8.0 images/s, 0:00:08 left". It is empty for work that cannot be counted."""
        if not self.unit:
            return ""
        total = self.total
        parts = [f"{self.done:,} {self.unit}" if total is None else f"{self.done:,}/{total:,} {self.unit}"]
        if self._rate:
            parts.append(f"{self._rate:,.1f} {self.unit}/s")
        if (seconds_left := self.seconds_left) is not None:
            parts.append(f"{timedelta(seconds=round(seconds_left))} left")
        return ", ".join(parts)

    def advance(self, count: int) -> None:
        """Counts some more items as finished."""
        now = time.monotonic()
        self.done += count
        # The first items also wait for a model to load or for workers to start. So they are left out of the rate,
        # once the later ones have been timed for long enough: results can arrive in bursts.
        self._first_advance = self._first_advance or (now, self.done)
        since, done_before = self._first_advance
        if now - since < min(since - self._started_at, SECONDS_BETWEEN_LINES) or self.done == done_before:
            since = self._started_at
            done_before = 0
        self._rate = (self.done - done_before) / max(now - since, 1e-9)


class WarningHandler(logging.Handler):
    """Calls a function with the text of each warning that is logged, but only the first time for the same text."""

    def __init__(self, on_warning: Callable[[str], object]) -> None:
        super().__init__(logging.WARNING)
        self._on_warning = on_warning
        self._seen: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        """Passes the record's text on, if it is new."""
        text = record.getMessage()
        if text not in self._seen:
            self._seen.add(text)
            self._on_warning(text)


def tasks_under_way() -> list[Task]:
    """Returns this process's tasks that have work left, the oldest first. Any thread may ask."""
    return [task for task in _tasks.copy() if not task.is_finished]


@contextmanager
def progress(title: str, total: int | Callable[[], int | None], unit: str) -> Iterator[Callable[[int], None]]:
    """Reports the progress of a long job. Yields a function to call with the number of newly finished items.

    A call logs a line if `SECONDS_BETWEEN_LINES` have passed since the last, or the total is reached. If standard
    error is a terminal, a bar is drawn there too.

    Args:
        title: What is being done, such as "Embedding".
        total: The number of items, or a function that gives the latest estimate of it, or None while there is none.
        unit: What the items are, in the plural.
    """
    task = Task(title, total, unit)
    last_logged_at = time.monotonic()

    def advance(count: int) -> None:
        nonlocal last_logged_at
        task.advance(count)
        if task.is_finished or time.monotonic() - last_logged_at >= SECONDS_BETWEEN_LINES:
            last_logged_at = time.monotonic()
            log.info("%s [%s] %s", title, _text_bar(task), task.status)

    with _under_way(task), _drawn_on_terminal(task):
        yield advance


def counting(title: str, items: Sequence[T], unit: str) -> Iterator[T]:
    """Yields the items of a short loop as a task, each finished when the next is asked for. It logs nothing."""
    task = Task(title, len(items), unit)
    with _under_way(task):
        for item in items:
            yield item
            task.advance(1)


@contextmanager
def activity(title: str) -> Iterator[None]:
    """Reports long work that cannot be counted, or a wait, under a title such as "Loading the encoder"."""
    with _under_way(Task(title)):
        yield


def task_bars(tasks: list[Task]) -> "Table":
    """Returns a table for rich to draw, with a row for each task: its title and, if it is counted, a bar."""
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 1))
    for task in tasks:
        if task.unit:
            table.add_row(Text(task.title), ProgressBar(task.total, task.done, width=_BAR_WIDTH), Text(task.status))
        else:  # empty cells would make rich measure the table too narrow, and break a lone title in two
            table.add_row(Text(task.title))
    return table


@contextmanager
def _under_way(task: Task) -> Iterator[None]:
    _tasks.append(task)
    try:
        yield
    finally:
        _tasks.remove(task)


def _drawn_on_terminal(task: Task) -> AbstractContextManager[object]:
    """Returns a context that draws the task's bar, if this is the main thread and standard error is a terminal."""
    if threading.current_thread() is not threading.main_thread() or not (sys.stderr and sys.stderr.isatty()):
        return nullcontext()
    from rich.console import Console
    from rich.live import Live

    return Live(console=Console(stderr=True), get_renderable=lambda: task_bars([task]), transient=True)


def _text_bar(task: Task) -> str:
    """Returns a bar for the log, such as "#####...............". With no total, it is all dots."""
    total = task.total
    filled = 0 if total is None else _BAR_WIDTH * task.done // max(total, 1)
    return ("#" * filled).ljust(_BAR_WIDTH, ".")
