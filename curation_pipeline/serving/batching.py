"""One thread runs the model, on the images of all the requests that have come in while it was busy."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from curation_pipeline.core.parallel import usable_cores
from curation_pipeline.reward.model import EncoderInputs
from curation_pipeline.serving.requests import Upload
from curation_pipeline.serving.served import ServedReward

Measure = Callable[[ServedReward, list[EncoderInputs], list[str | None]], list[Any]]
"""Gives one result for each image."""


class _Job(NamedTuple):
    served: ServedReward
    measure: Measure
    images: list[EncoderInputs]
    prompts: list[str | None]
    done: "asyncio.Future[list[Any]]"


class Batcher:
    """Its state is touched from the event loop alone."""

    def __init__(self) -> None:
        self._decoders, self._model = ThreadPoolExecutor(min(usable_cores(), 8)), ThreadPoolExecutor(1)
        self._waiting = deque[_Job]()
        self._working: asyncio.Task[None] | None = None

    async def results(self, served: ServedReward, measure: Measure, upload: Upload) -> list[Any]:
        """Images are decoded before they join a batch, so that a bad one fails its own request alone."""
        loop = asyncio.get_running_loop()
        decoding = [
            loop.run_in_executor(self._decoders, served.prepare, f"{name!r}" if name else str(position), data)
            for position, (name, data) in enumerate(zip(upload.names, upload.images, strict=True))
        ]
        try:
            images = await asyncio.gather(*decoding)
        finally:
            for future in decoding:
                future.cancel()
        self._waiting.append(job := _Job(served, measure, images, upload.prompts, loop.create_future()))
        if self._working is None or self._working.done():
            self._working = loop.create_task(self._work())
        return await job.done

    async def _work(self) -> None:
        while self._waiting:
            first = self._waiting.popleft()
            jobs, room = [first], first.served.reward.batch_size - len(first.images)
            for job in list(self._waiting):
                if (job.served, job.measure) == (first.served, first.measure) and len(job.images) <= room:
                    jobs.append(job)
                    room -= len(job.images)
            taken = set(map(id, jobs))
            self._waiting = deque(job for job in self._waiting if id(job) not in taken)
            await self._run(jobs)

    async def _run(self, jobs: Sequence[_Job]) -> None:
        images, prompts = [i for job in jobs for i in job.images], [p for job in jobs for p in job.prompts]
        try:
            found = await asyncio.wrap_future(self._model.submit(jobs[0].measure, jobs[0].served, images, prompts))
        except Exception as error:
            if len(jobs) > 1:
                for job in jobs:
                    await self._run([job])
            elif not jobs[0].done.cancelled():
                jobs[0].done.set_exception(error)
            return
        for job in jobs:
            own, found = found[: len(job.images)], found[len(job.images) :]
            if not job.done.cancelled():
                job.done.set_result(own)
