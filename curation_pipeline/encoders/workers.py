"""Spreading jobs over local processes, one for each GPU, or over Ray actors."""

from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import ExitStack, closing
from typing import Any, Generic, TypeVar

from curation_pipeline.config.compute import ComputeSettings
from curation_pipeline.encoders.accelerator import Accelerator
from curation_pipeline.errors import CurationError
from curation_pipeline.parallel import process_pool

J = TypeVar("J")
R = TypeVar("R")
Setup = Callable[[Accelerator], Callable[[J], R]]
"""Runs once in each worker, loads its model, and returns the function that does one job. A job may be done twice."""

_JOBS_FOR_EACH_WORKER = 4


class Worker(Generic[J, R]):
    def __init__(self, setup: Setup[J, R], settings: ComputeSettings) -> None:
        self._setup, self._settings = setup, settings
        self._work: Callable[[J], R] | None = None

    def run(self, job: J) -> R | CurationError:
        """A user's mistake is returned, so that it reaches them as its one message and is not retried."""
        try:
            self._work = self._work or self._setup(Accelerator(self._settings, locks=False))
            return self._work(job)
        except CurationError as error:
            return error


def spread(
    accelerator: Accelerator,
    setup: Setup[J, R],
    make_job: Callable[[slice], J],
    count: int,
    *,
    most: int,
    gpu: bool = True,
) -> Generator[R, None, None]:
    """Cuts `count` things into jobs of at most `most`. Results come in any order."""

    def jobs(workers: int) -> Iterator[J]:
        size = min(max(-(-count // (workers * _JOBS_FOR_EACH_WORKER)), 8), most)
        return (make_job(slice(start, start + size)) for start in range(0, count, size))

    if accelerator.settings.engine == "ray":
        from curation_pipeline.encoders.ray_workers import on_ray

        results = on_ray(accelerator, setup, jobs, gpu=gpu)
    else:
        results = _in_processes(accelerator, setup, jobs(len(accelerator.shares())))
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
        idle, running = [], dict[Future[Any], Any]()
        for share in accelerator.shares():
            idle.append(process_pool(1, env={"OMP_NUM_THREADS": str(share.workers)}))
            held.callback(idle[-1].shutdown, kill_workers=True)
            idle[-1].submit(_become, Worker(setup, share))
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
