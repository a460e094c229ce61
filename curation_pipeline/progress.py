"""Progress with rate and time left: a live bar on a terminal, a log line now and then elsewhere."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

log = logging.getLogger("curation_pipeline")
SECONDS_BETWEEN_LINES = 15


@contextmanager
def progress(title: str, total: int, unit: str) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with the number of newly finished items."""
    console = Console(stderr=True)
    started = logged = time.monotonic()
    done = 0
    columns = TextColumn(title), BarColumn(), TextColumn("{task.description}")
    bar = Progress(*columns, console=console, disable=not console.is_terminal)
    task = bar.add_task("", total=total)

    def advance(count: int) -> None:
        nonlocal done, logged
        done += count
        now = time.monotonic()
        rate = done / max(now - started, 1e-9)
        left = timedelta(seconds=round((total - done) / rate)) if rate else "?"
        status = f"{done:,}/{total:,} {unit}, {rate:,.1f} {unit}/s, {left} left"
        bar.update(task, completed=done, description=status)
        if now - logged >= SECONDS_BETWEEN_LINES or done >= total:
            logged = now
            filled = 20 * done // max(total, 1)
            log.info("%s [%s] %s", title, "#" * filled + "." * (20 - filled), status)

    if not console.is_terminal:
        yield advance
        return
    with bar:
        yield advance
