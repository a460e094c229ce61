"""Scoring in batches: one thread runs the model, on the images of all the requests that came in while it was busy.

A `ServedReward` is a loaded reward model, and an `EncoderInputs` is one image, decoded and resized for it.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from curation_pipeline.core.threads import usable_cores
from curation_pipeline.reward.model import EncoderInputs
from curation_pipeline.serving.requests import Upload
from curation_pipeline.serving.served import ServedReward

ScoreBatch = Callable[[ServedReward, list[EncoderInputs], list[str | None]], list[Any]]
"""Runs a reward on decoded images and their prompts, and returns one result for each image."""

_MAX_DECODING_THREADS = 8


class _Job(NamedTuple):
    """One request's decoded images, waiting for the model."""

    served: ServedReward
    score_batch: ScoreBatch
    images: list[EncoderInputs]
    prompts: list[str | None]
    results: "asyncio.Future[list[Any]]"


class Batcher:
    """Gathers the requests that are waiting into batches, and runs the model on one batch at a time.

    It needs no lock, since its state is touched from the event loop alone.
    """

    def __init__(self) -> None:
        self._decoding_threads = ThreadPoolExecutor(min(usable_cores(), _MAX_DECODING_THREADS))
        self._model_thread = ThreadPoolExecutor(1)
        self._waiting = deque[_Job]()
        self._worker: asyncio.Task[None] | None = None

    async def score(self, served: ServedReward, score_batch: ScoreBatch, upload: Upload) -> list[Any]:
        """Returns what `score_batch` gives for each of a request's images, once the model has got to them.

        Images are decoded before they join a batch, so that a bad one fails its own request alone.
        """
        images = await self._decode(served, upload)
        loop = asyncio.get_running_loop()
        job = _Job(served, score_batch, images, upload.prompts, loop.create_future())
        self._waiting.append(job)
        if self._worker is None or self._worker.done():
            self._worker = loop.create_task(self._run_waiting_jobs())
        return await job.results

    async def _decode(self, served: ServedReward, upload: Upload) -> list[EncoderInputs]:
        """Decodes a request's images in several threads. If one fails, those that have not started are given up."""
        loop = asyncio.get_running_loop()
        decodings = []
        for position, (file_name, data) in enumerate(zip(upload.file_names, upload.images, strict=True)):
            name = repr(file_name) if file_name else str(position)
            decodings.append(loop.run_in_executor(self._decoding_threads, served.decode, name, data))
        try:
            return await asyncio.gather(*decodings)
        finally:
            for decoding in decodings:
                decoding.cancel()

    async def _run_waiting_jobs(self) -> None:
        while self._waiting:
            await self._run_batch(self._take_batch())

    def _take_batch(self) -> list[_Job]:
        """Takes from the queue its oldest job, and the later ones that fit into its batch.

        Only jobs with the same reward and the same `score_batch` share a batch. The oldest is taken whatever its size.
        """
        oldest = self._waiting.popleft()
        batch = [oldest]
        free_places = oldest.served.reward.batch_size - len(oldest.images)
        still_waiting = deque[_Job]()
        for job in self._waiting:
            asks_for_the_same = job.served == oldest.served and job.score_batch == oldest.score_batch
            if asks_for_the_same and len(job.images) <= free_places:
                batch.append(job)
                free_places -= len(job.images)
            else:
                still_waiting.append(job)
        self._waiting = still_waiting
        return batch

    async def _run_batch(self, jobs: Sequence[_Job]) -> None:
        """Scores the jobs' images together, and hands each job its results.

        If that fails, each job is tried alone, so that only the one at fault gets the error. A job whose request has
        been cancelled gets nothing.
        """
        first = jobs[0]
        images = [image for job in jobs for image in job.images]
        prompts = [prompt for job in jobs for prompt in job.prompts]
        try:
            results = await asyncio.wrap_future(
                self._model_thread.submit(first.score_batch, first.served, images, prompts)
            )
        except Exception as error:
            if len(jobs) > 1:
                for job in jobs:
                    await self._run_batch([job])
            elif not first.results.cancelled():
                first.results.set_exception(error)
            return
        start = 0
        for job in jobs:
            end = start + len(job.images)
            if not job.results.cancelled():
                job.results.set_result(results[start:end])
            start = end
