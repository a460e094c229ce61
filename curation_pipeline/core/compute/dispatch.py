"""Spreading jobs over workers: local processes, one for each GPU, or Ray actors."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.compute.pickling import pickle_with_plugins
from curation_pipeline.core.compute.ray_workers import run_on_ray
from curation_pipeline.core.compute.worker import JobReport, JobT, ResultT, Setup, Worker
from curation_pipeline.core.parallel import process_pool
from curation_pipeline.core.progress import log
from curation_pipeline.errors import CurationError

_JOBS_PER_WORKER = 4  # several, so that a worker which finishes early can take over from a slow one
_MIN_JOB_SIZE = 8

_worker_of_this_process: list[Worker[Any, Any]] = []  # empty, except in a worker process


def map_on_workers(
    accelerator: Accelerator,
    setup: Setup[JobT, ResultT],
    make_job: Callable[[slice], JobT],
    count: int,
    *,
    max_job_size: int,
    gpu: bool = True,
) -> Generator[ResultT, None, None]:
    """Cuts `count` items into jobs, has workers do them, and yields the results as they finish, in any order.

    Args:
        accelerator: Its settings say whether the workers are local processes or Ray actors, and how many there are.
        setup: Runs once in each worker, and returns the function that does one job.
        make_job: Returns the job for a slice of the items.
        max_job_size: The most items in one job.
        gpu: Whether Ray is to give the actors GPUs, if it has any.

    Raises:
        CurationError: A job raised it, or a worker died.
    """

    def make_jobs(worker_count: int) -> Iterator[JobT]:
        """Returns about four jobs for each worker, within the limits on a job's size."""
        even_size = math.ceil(count / (worker_count * _JOBS_PER_WORKER))
        size = min(max(even_size, _MIN_JOB_SIZE), max_job_size)
        return (make_job(slice(start, start + size)) for start in range(0, count, size))

    if accelerator.settings.engine == "ray":
        results = run_on_ray(accelerator, setup, make_jobs, gpu=gpu)
    else:
        results = _run_in_processes(accelerator, setup, make_jobs(len(accelerator.process_settings())))
    with closing(results):  # or an error's traceback would keep the workers alive
        for result, warnings in results:
            for warning in warnings:
                log.warning("%s", warning)
            if isinstance(result, CurationError):
                raise result
            yield result


def _run_in_processes(
    accelerator: Accelerator, setup: Setup[JobT, ResultT], jobs: Iterable[JobT]
) -> Generator[JobReport, None, None]:
    """Starts the local worker processes, yields each job's report as it finishes, and kills them at the end."""
    _ = accelerator.device  # takes every card's lock on the workers' behalf
    pickled_setup = pickle_with_plugins(setup)
    with ExitStack() as cleanup:
        pools = []  # of one process each, since each has a device of its own
        for settings in accelerator.process_settings():
            initializer = partial(_install_worker, Worker(pickled_setup, settings))
            pool = process_pool(1, threads=settings.workers or 1, initializer=initializer)
            cleanup.callback(pool.shutdown, kill_workers=True)
            pools.append(pool)
        try:
            yield from _keep_busy(pools, iter(jobs))
        except BrokenExecutor:
            raise CurationError(
                "A worker process died, perhaps for lack of memory. Finished work is kept: run again."
            ) from None


def _keep_busy(pools: list[Executor], jobs: Iterator[Any]) -> Iterator[Any]:
    """Gives each pool one job at a time, until all are done, and yields the results as they finish."""
    idle_pools = list(pools)
    pool_by_future: dict[Future[Any], Executor] = {}
    while True:
        while idle_pools and (job := next(jobs, None)) is not None:
            pool = idle_pools.pop()
            pool_by_future[pool.submit(_run_job, job)] = pool
        if not pool_by_future:
            return
        for future in wait(pool_by_future, return_when=FIRST_COMPLETED).done:
            idle_pools.append(pool_by_future.pop(future))
            yield future.result()


def _install_worker(worker: Worker[Any, Any]) -> None:
    """Runs in a worker process as it starts, and keeps the `Worker` that will do its jobs."""
    _worker_of_this_process.append(worker)


def _run_job(job: Any) -> JobReport:
    """Runs in a worker process: does one job, and returns its report."""
    return _worker_of_this_process[0].run(job)
