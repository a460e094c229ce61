"""What runs in a worker process or a Ray actor."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.compute.pickling import unpickle_with_plugins
from curation_pipeline.core.config.compute import ComputeSettings
from curation_pipeline.core.progress import WarningHandler, log
from curation_pipeline.core.threads import thread_defaults, thread_limit
from curation_pipeline.errors import CurationError

JobT = TypeVar("JobT")
ResultT = TypeVar("ResultT")

Setup = Callable[[Accelerator], Callable[[JobT], ResultT]]
"""Runs once in each worker, loads its model, and returns the function that does one job. A job may be done twice."""


class JobReport(NamedTuple):
    """What a worker sends back for a job. Its warnings travel with it, since nobody reads a worker's own log."""

    result: Any  # or the CurationError that the job raised
    warnings: list[str]


class Worker(Generic[JobT, ResultT]):
    """Does one job after another with one loaded model.

    Args:
        setup: A `Setup` as bytes, pickled with the user's plug-ins. It is unpickled and called before the first job.
        settings: The device and the number of decoding workers of this worker alone.
        folder: Becomes the current folder, for user code that opens relative paths.
        threads: The most threads that torch is to start, for a worker whose process began with no such limit.
    """

    def __init__(
        self, setup: bytes, settings: ComputeSettings, folder: Path | None = None, threads: int | None = None
    ) -> None:
        if folder:
            os.chdir(folder)
        if threads:
            os.environ.update(thread_defaults(os.environ) | thread_limit(threads))
        self._pickled_setup = setup
        self._settings = settings
        self._do_job: Callable[[JobT], ResultT] | None = None

    def run(self, job: JobT) -> JobReport:
        """Does the job, and returns its result with the warnings that it logged.

        An error about the user's input is returned, not raised, so that it reaches them as its one message and the
        job is not retried.
        """
        with _collecting_warnings() as warnings:
            try:
                if self._do_job is None:
                    setup = unpickle_with_plugins(self._pickled_setup)
                    self._do_job = setup(Accelerator(self._settings, locks=False))
                return JobReport(self._do_job(job), warnings)
            except CurationError as error:
                return JobReport(error, warnings)


@contextmanager
def _collecting_warnings() -> Iterator[list[str]]:
    """Yields a list that gets the text of each warning that the package logs while the block lasts."""
    warnings: list[str] = []
    handler = WarningHandler(warnings.append)
    log.addHandler(handler)
    try:
        yield warnings
    finally:
        log.removeHandler(handler)
