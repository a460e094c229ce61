"""The reward server's routes: one for each protocol, and one for its health.

Flow-GRPO, verl-omni and Flow-Factory are *trainers*: programs that tune an image generator on these scores. A trainer
gets one *aspect* of an image, such as its quality. The *cautious* score has a cap, and is lowered by *novelty*: how
unlike the training images an image is.
"""

import asyncio
import math
import pickle
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from curation_pipeline.core.access import Access
from curation_pipeline.core.progress import log
from curation_pipeline.core.store.held_back import held_back_notice
from curation_pipeline.errors import first_line
from curation_pipeline.reward.model import EncoderInputs
from curation_pipeline.serving.access import require_access
from curation_pipeline.serving.batching import Batcher, ScoreBatch
from curation_pipeline.serving.limits import (
    MAX_QUEUED_BYTES,
    MAX_REQUEST_BYTES,
    MAX_UPLOAD_SECONDS,
    QueueCapacity,
    RequestRefused,
)
from curation_pipeline.serving.requests import Upload, parse_flow_factory, parse_form, parse_json, parse_pickle
from curation_pipeline.serving.served import RewardHolder, ServedReward

_Reply = dict[str, Any]  # before it is encoded as JSON or as a pickle
_Handler = Callable[[Request, ServedReward], Awaitable[_Reply]]
_CHECKPOINT_HEADER = "x-curation-checkpoint"
_MIN_BYTES_PARSED_IN_A_THREAD = 1 << 20  # for fewer, a thread costs more than it saves


class _PickleResponse(Response):
    media_type = "application/octet-stream"

    def render(self, content: Any) -> bytes:
        """Returns the content as a pickle."""
        return pickle.dumps(content, protocol=4)


def build_app(holder: RewardHolder, access: Access, max_queue: int) -> Starlette:
    """Returns the web application that scores images with the holder's reward. `max_queue` images may wait at once."""
    handlers = _Handlers(max_queue)

    async def respond(handler: _Handler, response_type: type[Response], request: Request) -> Response:
        """Checks access, runs the handler, and turns any error into a reply.

        Every client that is let in is also told the checkpoint's version, in a header and in the body.
        """
        served = holder.current
        status = 200
        try:
            require_access(access, request.headers)
            reply = await handler(request, served)
        except RequestRefused as refusal:
            reply = {"error": str(refusal)}
            status = refusal.status
        except Exception as error:
            log.exception("A request failed.")
            reply = {"error": f"The server failed: {first_line(error)}"}
            status = 500
        if status in (401, 403):
            return response_type(reply, status)
        headers = {_CHECKPOINT_HEADER: served.version}
        if status == 429:
            headers["retry-after"] = "1"
        return response_type(reply | {"checkpoint": served.version}, status, headers)

    return Starlette(
        routes=[
            Route("/", partial(respond, handlers.flow_grpo, _PickleResponse), methods=["POST"]),
            Route("/compute", partial(respond, handlers.flow_factory, JSONResponse), methods=["POST"]),
            Route("/score", partial(respond, handlers.score, JSONResponse), methods=["POST"]),
            Route("/health", partial(respond, handlers.health, JSONResponse)),
            Route("/", partial(respond, handlers.health, JSONResponse)),
        ]
    )


class _Handlers:
    """What each route replies. Their requests share one queue for the model, and the limits on its size."""

    def __init__(self, max_queue: int) -> None:
        self._batcher = Batcher()
        self._image_capacity = QueueCapacity(max_queue, "images")
        self._byte_capacity = QueueCapacity(MAX_QUEUED_BYTES, "bytes")

    async def health(self, _: Request, served: ServedReward) -> _Reply:
        """Replies with what is served, how many images wait, and why a newer checkpoint is not in use, if so."""
        return {
            "status": "ok",
            **_which_score(served),
            "aspects": served.reward.aspects,
            "encoder": served.reward.checkpoint.encoder.label,
            "queued": self._image_capacity.used,
            "held_back": held_back_notice(served.folder),
        }

    async def flow_grpo(self, request: Request, served: ServedReward) -> _Reply:
        """Replies to a pickle with one score for each image. Flow-GRPO reads `outputs`, and verl-omni `scores`."""
        _, scores = await self._parse_and_score(request, served, parse_pickle, _trainer_scores)
        return {"outputs": scores, "scores": scores} | _which_score(served)

    async def flow_factory(self, request: Request, served: ServedReward) -> _Reply:
        """Replies to Flow-Factory's JSON with one score for each image."""
        _, scores = await self._parse_and_score(request, served, parse_flow_factory, _trainer_scores)
        return {"rewards": scores} | _which_score(served)

    async def score(self, request: Request, served: ServedReward) -> _Reply:
        """Replies to a form or to JSON with `results`: each image's `name`, and its `aspects` from `_all_figures`."""
        is_form = request.headers.get("content-type", "").lower().startswith("multipart/")
        upload, figures = await self._parse_and_score(request, served, None if is_form else parse_json, _all_figures)
        named = zip(upload.file_names, figures, strict=True)
        return {"results": [{"name": name, "aspects": by_aspect} for name, by_aspect in named]}

    async def _parse_and_score(
        self, request: Request, served: ServedReward, parse: Callable[[bytes], Upload] | None, score_batch: ScoreBatch
    ) -> tuple[Upload, list[Any]]:
        """Returns the request's images and prompts, and what `score_batch` gives for each image.

        `parse` reads the body, or is None for a multipart form. Raises RequestRefused for a bad body or a full queue.
        """
        self._image_capacity.require(1)  # a full queue refuses before anything is read
        with ExitStack() as until_answered:
            body = await self._read_body(request, until_answered)
            if parse is None:
                upload = await parse_form(request.headers, body)
            elif len(body) < _MIN_BYTES_PARSED_IN_A_THREAD:
                upload = parse(body)
            else:
                upload = await asyncio.to_thread(parse, body)
            del body  # so that a request that waits does not hold its images twice
            self._image_capacity.reserve(len(upload.images), until_answered)
            if not upload.images:
                return upload, []
            return upload, await self._batcher.score(served, score_batch, upload)

    async def _read_body(self, request: Request, until_answered: ExitStack) -> bytes:
        """Returns the body, whose bytes count against the queue until the stack is closed.

        Raises RequestRefused if it is too large, arrives too slowly or does not fit in the queue.
        """
        too_large = f"The request is over the limit of {MAX_REQUEST_BYTES:,} bytes."
        if int(request.headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
            raise RequestRefused(too_large, 413)
        chunks = []
        size = 0
        try:
            async with asyncio.timeout(MAX_UPLOAD_SECONDS):
                async for chunk in request.stream():
                    size += len(chunk)
                    if size > MAX_REQUEST_BYTES:
                        raise RequestRefused(too_large, 413)
                    self._byte_capacity.reserve(len(chunk), until_answered)
                    chunks.append(chunk)
        except (TimeoutError, ClientDisconnect):
            raise RequestRefused(
                f"The request did not arrive whole within {MAX_UPLOAD_SECONDS} seconds.", 408
            ) from None
        return b"".join(chunks)


def _which_score(served: ServedReward) -> _Reply:
    """Returns the fields that tell a trainer which score it gets."""
    return {"aspect": served.aspect, "cautious": served.cautious}


def _trainer_scores(served: ServedReward, images: list[EncoderInputs], prompts: list[str | None]) -> list[float]:
    """Returns the one number that a trainer gets for each image."""
    return served.reward.score(images, prompts, served.aspect, cautious=served.cautious).tolist()


def _all_figures(served: ServedReward, images: list[EncoderInputs], prompts: list[str | None]) -> list[_Reply]:
    """Returns for each image, by aspect, its `score`, `cautious`, `novelty` and `percentile`, or None where unknown."""
    by_image: list[_Reply] = [{} for _ in images]
    for aspect, assessment in served.reward.assess(images, prompts).items():
        columns = assessment._asdict() | {"percentile": served.reward.percentile(assessment.score, aspect)}
        for position, by_aspect in enumerate(by_image):
            by_aspect[aspect] = {
                name: None if values is None or math.isnan(values[position]) else float(values[position])
                for name, values in columns.items()
            }
    return by_image
