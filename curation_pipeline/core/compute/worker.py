"""What runs in a worker process or a Ray actor."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.compute.pickling import unpickle_with_plugins
from curation_pipeline.core.config.compute import ComputeSettings
from curation_pipeline.core.errors import CurationError

J = TypeVar("J")
R = TypeVar("R")
Setup = Callable[[Accelerator], Callable[[J], R]]
"""Runs once in each worker, loads its model, and returns the function that does one job. A job may be done twice."""


class Worker(Generic[J, R]):
    """`setup` is a packed `Setup`. `folder` becomes the current one, for user code that opens relative paths."""

    def __init__(self, setup: bytes, settings: ComputeSettings, folder: Path | None = None) -> None:
        if folder:
            os.chdir(folder)
        self._setup, self._settings = setup, settings
        self._work: Callable[[J], R] | None = None

    def run(self, job: J) -> R | CurationError:
        """A user's mistake is returned, so that it reaches them as its one message and is not retried."""
        try:
            if self._work is None:
                self._work = unpickle_with_plugins(self._setup)(Accelerator(self._settings, locks=False))
            return self._work(job)
        except CurationError as error:
            return error
