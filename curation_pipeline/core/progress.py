"""Progress with rate and time left: a live bar on a terminal, a log line now and then elsewhere."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

log = logging.getLogger("curation_pipeline")
SECONDS_BETWEEN_LINES = 15


@contextmanager
def progress(title: str, total: int | Callable[[], int | None], unit: str) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with the number of newly finished items.

    A `total` that is a function gives the latest estimate, or None. Only the main thread draws a bar.
    """
    console = Console(stderr=True)
    started = logged = time.monotonic()
    done = 0
    columns = TextColumn(title), BarColumn(), TextColumn("{task.description}")
    is_drawn = console.is_terminal and threading.current_thread() is threading.main_thread()
    bar = Progress(*columns, console=console, disable=not is_drawn)
    task = bar.add_task("", total=total() if callable(total) else total)

    def advance(count: int) -> None:
        nonlocal done, logged
        done += count
        now, whole = time.monotonic(), total() if callable(total) else total
        rate = done / max(now - started, 1e-9)
        if whole is None:
            status = f"{done:,} {unit}, {rate:,.1f} {unit}/s"
        else:
            left = timedelta(seconds=round((whole - done) / rate)) if rate else "?"
            status = f"{done:,}/{whole:,} {unit}, {rate:,.1f} {unit}/s, {left} left"
        bar.update(task, total=whole, completed=done, description=status)
        if now - logged >= SECONDS_BETWEEN_LINES or (whole is not None and done >= whole):
            logged = now
            filled = 20 * done // max(whole, 1) if whole is not None else 0
            log.info("%s [%s] %s", title, "#" * filled + "." * (20 - filled), status)

    if not is_drawn:
        yield advance
        return
    with bar:
        yield advance
