"""Starting the reward server.

A `RewardHolder` has the loaded checkpoint, or trained reward model, that is being served, and can change it for
another. An *aspect* is what a score judges, such as quality.
"""

import socket
import threading
from collections.abc import Iterator

import uvicorn

from curation_pipeline.core.access import Access
from curation_pipeline.evaluation.caveats import verdict_and_caveats
from curation_pipeline.serving.routes import build_app
from curation_pipeline.serving.served import RewardHolder, ServedReward

# A trainer's connection is idle while it samples, and one that is closed just as it is reused fails a request.
_KEEP_ALIVE_SECONDS = 3600


def build_server(holder: RewardHolder, access: Access, max_queue: int) -> uvicorn.Server:
    """Returns a server for the holder's reward, not yet running. `max_queue` images may wait at once."""
    config = uvicorn.Config(
        build_app(holder, access, max_queue),
        log_level="warning",
        ws="none",
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=5,
    )
    return uvicorn.Server(config)


def run_server(server: uvicorn.Server, holder: RewardHolder, listener: socket.socket, *, follow: bool) -> None:
    """Answers requests on the socket until the server is stopped.

    With `follow`, a thread meanwhile changes the holder's reward to each checkpoint that its project takes into use.
    """
    stopped = threading.Event()
    if follow:
        threading.Thread(target=holder.follow, args=[stopped], daemon=True).start()
    try:
        server.run([listener])
    finally:
        stopped.set()


def startup_lines(served: ServedReward, address: str, *, follow: bool) -> Iterator[str]:
    """Yields what the server prints at its start: where it listens, which score it gives, and how good that is."""
    yield f"Serving the checkpoint {served.version} at {address}"
    yield served.what_trainers_get
    if other_aspects := [aspect for aspect in served.reward.aspects if aspect != served.aspect]:
        yield f"--aspect chooses another aspect: {', '.join(other_aspects)}."
    yield from verdict_and_caveats(served.reward.checkpoint, served.folder, served.aspect)
    if follow:
        yield "The checkpoint changes whenever the project takes another into use. Ctrl+C stops the server."
    else:
        yield "The checkpoint stays the same until the server is restarted. Ctrl+C stops the server."
