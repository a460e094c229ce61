"""The package's logger, and progress reports: a live bar on a terminal, and a log line now and then."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

log = logging.getLogger("curation_pipeline")
SECONDS_BETWEEN_LINES = 15
_LOGGED_BAR_WIDTH = 20


@contextmanager
def progress(title: str, total: int | Callable[[], int | None], unit: str) -> Iterator[Callable[[int], None]]:
    """Reports the progress of a long job. Yields a function to call with the number of newly finished items.

    A call logs a line if `SECONDS_BETWEEN_LINES` have passed since the last, or the total is reached. On a terminal,
    the main thread also draws a bar.

    Args:
        title: What is being done, such as "Embedding".
        total: The number of items, or a function that gives the latest estimate of it, or None while there is none.
        unit: What the items are, in the plural.
    """

    def current_total() -> int | None:
        return total() if callable(total) else total

    console = Console(stderr=True)
    is_drawn = console.is_terminal and threading.current_thread() is threading.main_thread()
    bar = Progress(
        TextColumn(title), BarColumn(), TextColumn("{task.description}"), console=console, disable=not is_drawn
    )
    bar_task = bar.add_task("", total=current_total())
    started_at = time.monotonic()
    last_logged_at = started_at
    done = 0

    def advance(count: int) -> None:
        nonlocal done, last_logged_at
        done += count
        now = time.monotonic()
        expected = current_total()
        status = _status(done, expected, now - started_at, unit)
        bar.update(bar_task, total=expected, completed=done, description=status)
        is_finished = expected is not None and done >= expected
        if is_finished or now - last_logged_at >= SECONDS_BETWEEN_LINES:
            last_logged_at = now
            log.info("%s [%s] %s", title, _text_bar(done, expected), status)

    with bar if is_drawn else nullcontext():
        yield advance


def _status(done: int, total: int | None, seconds: float, unit: str) -> str:
    """Returns a text such as "40/100 images, 8.0 images/s, 0:00:08 left"."""
    rate = done / max(seconds, 1e-9)
    if total is None:
        return f"{done:,} {unit}, {rate:,.1f} {unit}/s"
    time_left = timedelta(seconds=round((total - done) / rate)) if rate else "?"
    return f"{done:,}/{total:,} {unit}, {rate:,.1f} {unit}/s, {time_left} left"


def _text_bar(done: int, total: int | None) -> str:
    """Returns a bar for the log, such as "#####...............". With no total, it is all dots."""
    filled = 0 if total is None else _LOGGED_BAR_WIDTH * done // max(total, 1)
    return ("#" * filled).ljust(_LOGGED_BAR_WIDTH, ".")
