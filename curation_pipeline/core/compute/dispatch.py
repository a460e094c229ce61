"""Spreading jobs over local processes, one for each GPU, or over Ray actors."""

from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.compute.pickling import pickle_with_plugins
from curation_pipeline.core.compute.ray_workers import on_ray
from curation_pipeline.core.compute.worker import J, R, Setup, Worker
from curation_pipeline.core.errors import CurationError
from curation_pipeline.core.parallel import process_pool

_JOBS_FOR_EACH_WORKER = 4


def map_on_workers(
    accelerator: Accelerator,
    setup: Setup[J, R],
    make_job: Callable[[slice], J],
    count: int,
    *,
    max_job_size: int,
    gpu: bool = True,
) -> Generator[R, None, None]:
    """Cuts `count` things into jobs of at most `max_job_size`. Results come in any order."""

    def jobs(workers: int) -> Iterator[J]:
        size = min(max(-(-count // (workers * _JOBS_FOR_EACH_WORKER)), 8), max_job_size)
        return (make_job(slice(start, start + size)) for start in range(0, count, size))

    if accelerator.settings.engine == "ray":
        results = on_ray(accelerator, setup, jobs, gpu=gpu)
    else:
        results = _in_processes(accelerator, setup, jobs(len(accelerator.process_settings())))
    with closing(results):  # or an error's traceback would keep the workers alive
        for result in results:
            if isinstance(result, CurationError):
                raise result
            yield result


_worker: list[Worker[Any, Any]] = []  # in a worker process, its own


def _become(worker: Worker[Any, Any]) -> None:
    _worker.append(worker)


def _run(job: Any) -> Any:
    return _worker[0].run(job)


def _in_processes(
    accelerator: Accelerator, setup: Setup[J, R], jobs: Iterable[J]
) -> Generator[R | CurationError, None, None]:
    _ = accelerator.device  # takes every card's lock on the workers' behalf
    with ExitStack() as held:
        idle, running, packed = [], dict[Future[Any], Any](), pickle_with_plugins(setup)
        for share in accelerator.process_settings():
            start = partial(_become, Worker(packed, share))
            idle.append(process_pool(1, env={"OMP_NUM_THREADS": str(share.workers)}, initializer=start))
            held.callback(idle[-1].shutdown, kill_workers=True)
        waiting = iter(jobs)
        try:
            while True:
                while idle and (job := next(waiting, None)) is not None:
                    running[idle[-1].submit(_run, job)] = idle[-1]
                    idle.pop()
                if not running:
                    return
                for finished in wait(running, return_when=FIRST_COMPLETED).done:
                    idle.append(running.pop(finished))
                    yield finished.result()
        except BrokenExecutor:
            raise CurationError(
                "A worker process died, perhaps for lack of memory. Finished work is kept: run again."
            ) from None
