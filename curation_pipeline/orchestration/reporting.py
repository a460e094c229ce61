"""Errors, log lines and metadata, as Dagster shows them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dagster as dg

from curation_pipeline.core.errors import CurationError, explaining_full_disk
from curation_pipeline.core.progress import log
from curation_pipeline.core.store.workdir import Output


@contextmanager
def plain_failures() -> Iterator[None]:
    """A mistake in the user's input ends the run with its one message, and is not retried."""
    try:
        with explaining_full_disk():
            yield
    except CurationError as error:
        raise dg.Failure(str(error), allow_retries=False) from None


def shown_metadata(output: Output) -> dict[str, Any]:
    """With the summary first, and figures to four digits. `Project.metadata` has them in full."""
    shown = {name: _rounded(value) for name, value in output.metadata.items() if value != ""}
    shown |= {name: dg.MetadataValue.md(shown[name]) for name in ("summary", "preview") if name in shown}
    shown |= {"overrides": dict(output.overrides)} if output.overrides else {}
    return {name: shown[name] for name in sorted(shown, key=lambda name: name != "summary")}


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _rounded(own) for name, own in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_rounded, value))
    return float(f"{value:.4g}") if isinstance(value, float) else value


@contextmanager
def logging_to(target: logging.Logger | None) -> Iterator[None]:
    """Sends progress and warnings from the layers below into the run's log."""

    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if target is not None:
                target.log(record.levelno, record.getMessage())

    handler, level, propagates = Forward(), log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagates
