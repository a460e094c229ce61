"""The routes, and the room that their requests share."""

import asyncio
import math
import pickle
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from curation_pipeline.core.access import Access
from curation_pipeline.core.errors import first_line
from curation_pipeline.core.progress import log
from curation_pipeline.core.store.held_back import held_back_notice
from curation_pipeline.reward.model import EncoderInputs
from curation_pipeline.serving import requests
from curation_pipeline.serving.access import require_access
from curation_pipeline.serving.batching import Batcher, Measure
from curation_pipeline.serving.limits import MOST_BYTES, MOST_BYTES_HELD, UPLOAD_SECONDS, RequestRefused
from curation_pipeline.serving.served import RewardHolder, ServedReward

Fields = dict[str, Any]
Answer = Callable[[Request, ServedReward], Awaitable[Fields]]
CHECKPOINT_HEADER = "x-curation-checkpoint"
_PARSED_IN_PLACE = 1 << 20  # bytes; for fewer, a thread costs more than it saves


class _PickleResponse(Response):
    media_type = "application/octet-stream"

    def render(self, content: Any) -> bytes:
        return pickle.dumps(content, protocol=4)


@dataclass
class _Room:
    size: int
    unit: str
    used: int = 0

    def require(self, amount: int) -> None:
        if amount > self.size:
            raise RequestRefused(f"The request has {amount:,} {self.unit}, and the queue holds {self.size:,}.", 413)
        if self.used + amount > self.size:
            raise RequestRefused(f"The queue is full: it holds {self.size:,} {self.unit}. Try again shortly.", 429)

    def take(self, amount: int, until: ExitStack) -> None:
        self.require(amount)
        self.used += amount
        until.callback(self._give_back, amount)

    def _give_back(self, amount: int) -> None:
        self.used -= amount


def build_app(serving: RewardHolder, access: Access, max_queue: int) -> Starlette:
    routes = _Routes(max_queue)

    async def reply(answer: Answer, encoding: type[Response], request: Request) -> Response:
        served, status = serving.current, 200
        try:
            require_access(access, request.headers)
            fields = await answer(request, served)
        except RequestRefused as refusal:
            fields, status = {"error": str(refusal)}, refusal.status
        except Exception as error:
            log.exception("A request failed.")
            fields, status = {"error": f"The server failed: {first_line(error)}"}, 500
        if status in (401, 403):
            return encoding(fields, status)
        headers = {CHECKPOINT_HEADER: served.version} | ({"retry-after": "1"} if status == 429 else {})
        return encoding(fields | {"checkpoint": served.version}, status, headers)

    return Starlette(
        routes=[
            Route("/", partial(reply, routes.pickled, _PickleResponse), methods=["POST"]),
            Route("/compute", partial(reply, routes.compute, JSONResponse), methods=["POST"]),
            Route("/score", partial(reply, routes.score, JSONResponse), methods=["POST"]),
            *(Route(path, partial(reply, routes.health, JSONResponse)) for path in ("/health", "/")),
        ]
    )


class _Routes:
    def __init__(self, max_queue: int) -> None:
        self._batcher = Batcher()
        self._images, self._bytes = _Room(max_queue, "images"), _Room(MOST_BYTES_HELD, "bytes")

    async def health(self, _: Request, served: ServedReward) -> Fields:
        about = {"aspects": served.reward.aspects, "encoder": served.reward.checkpoint.encoder.label}
        held_back = held_back_notice(served.folder)
        return {"status": "ok"} | _choice(served) | about | {"queued": self._images.used, "held_back": held_back}

    async def pickled(self, request: Request, served: ServedReward) -> Fields:
        _, scores = await self._results(request, served, requests.from_pickle, _for_trainers)
        return {"outputs": scores, "scores": scores} | _choice(served)  # Flow-GRPO reads one, verl-omni the other

    async def compute(self, request: Request, served: ServedReward) -> Fields:
        _, scores = await self._results(request, served, requests.from_flow_factory, _for_trainers)
        return {"rewards": scores} | _choice(served)

    async def score(self, request: Request, served: ServedReward) -> Fields:
        is_form = request.headers.get("content-type", "").lower().startswith("multipart/")
        upload, found = await self._results(request, served, None if is_form else requests.from_json, _in_full)
        return {"results": [{"name": name, "aspects": own} for name, own in zip(upload.names, found, strict=True)]}

    async def _results(
        self, request: Request, served: ServedReward, parse: Callable[[bytes], requests.Upload] | None, measure: Measure
    ) -> tuple[requests.Upload, list[Any]]:
        """Without `parse`, the body is a form."""
        self._images.require(1)
        with ExitStack() as answered:
            body = await self._read(request, answered)
            if parse is None:
                upload = await requests.from_form(request.headers, body)
            else:
                upload = parse(body) if len(body) < _PARSED_IN_PLACE else await asyncio.to_thread(parse, body)
            del body
            self._images.take(len(upload.images), answered)
            return upload, await self._batcher.results(served, measure, upload) if upload.images else []

    async def _read(self, request: Request, answered: ExitStack) -> bytes:
        too_large = f"The request is over the limit of {MOST_BYTES:,} bytes."
        if int(request.headers.get("content-length", 0)) > MOST_BYTES:
            raise RequestRefused(too_large, 413)
        chunks, size = [], 0
        try:
            async with asyncio.timeout(UPLOAD_SECONDS):
                async for chunk in request.stream():
                    if (size := size + len(chunk)) > MOST_BYTES:
                        raise RequestRefused(too_large, 413)
                    self._bytes.take(len(chunk), answered)
                    chunks.append(chunk)
        except (TimeoutError, ClientDisconnect):
            raise RequestRefused(f"The request did not arrive whole within {UPLOAD_SECONDS} seconds.", 408) from None
        return b"".join(chunks)


def _choice(served: ServedReward) -> Fields:
    return {"aspect": served.aspect, "cautious": served.cautious}


def _for_trainers(served: ServedReward, images: list[EncoderInputs], prompts: list[str | None]) -> list[float]:
    return served.reward.score(images, prompts, served.aspect, cautious=served.cautious).tolist()


def _in_full(served: ServedReward, images: list[EncoderInputs], prompts: list[str | None]) -> list[Fields]:
    results: list[Fields] = [{} for _ in images]
    for aspect, assessed in served.reward.assess(images, prompts).items():
        columns = assessed._asdict() | {"percentile": served.reward.percentile(assessed.score, aspect)}
        for place, result in enumerate(results):
            result[aspect] = {
                name: None if own is None or math.isnan(own[place]) else float(own[place])
                for name, own in columns.items()
            }
    return results
