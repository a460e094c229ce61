"""Errors, log lines and metadata, as Dagster shows them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dagster as dg

from curation_pipeline.core.progress import log
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.errors import CurationError, explaining_full_disk

_MARKDOWN_ENTRIES = ("summary", "preview")


@contextmanager
def plain_failures() -> Iterator[None]:
    """Turns an error about the user's input, or a full disk, into a Dagster failure with one message and no retry."""
    try:
        with explaining_full_disk():
            yield
    except CurationError as error:
        raise dg.Failure(str(error), allow_retries=False) from None


def shown_metadata(output: Output) -> dict[str, Any]:
    """Returns an output's metadata for Dagster's UI: the summary first, no empty texts, and floats to four digits.

    The settings that were overridden for the run that made it are added under `overrides`.
    """
    metadata = {name: _rounded(value) for name, value in output.metadata.items() if value != ""}
    for name in _MARKDOWN_ENTRIES:
        if name in metadata:
            metadata[name] = dg.MetadataValue.md(metadata[name])
    if output.overrides:
        metadata["overrides"] = dict(output.overrides)
    if "summary" in metadata:
        return {"summary": metadata["summary"], **metadata}
    return metadata


@contextmanager
def logging_to(run_log: logging.Logger | None) -> Iterator[None]:
    """Sends the package's progress and warnings to a run's log while the block lasts, and to no parent logger."""
    handler = _ForwardingHandler(run_log)
    earlier_level = log.level
    was_propagating = log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(earlier_level)
        log.propagate = was_propagating


class _ForwardingHandler(logging.Handler):
    """Passes each message on to another logger, or drops it if there is none."""

    def __init__(self, target: logging.Logger | None) -> None:
        super().__init__()
        self._target = target

    def emit(self, record: logging.LogRecord) -> None:
        """Logs the record's text at its level."""
        if self._target is not None:
            self._target.log(record.levelno, record.getMessage())


def _rounded(value: Any) -> Any:
    """Returns the value with every float in it, at any depth, rounded to four significant digits."""
    if isinstance(value, dict):
        return {name: _rounded(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_rounded(item) for item in value]
    return float(f"{value:.4g}") if isinstance(value, float) else value
