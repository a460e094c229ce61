"""Starting the reward server."""

import socket
import threading
from collections.abc import Iterator

import uvicorn

from curation_pipeline.core.access import Access
from curation_pipeline.evaluation.caveats import verdict_and_caveats
from curation_pipeline.serving.routes import build_app
from curation_pipeline.serving.served import RewardHolder, ServedReward


def build_server(serving: RewardHolder, access: Access, max_queue: int) -> uvicorn.Server:
    app = build_app(serving, access, max_queue)
    # A trainer's connection is idle while it samples, and one that is closed just as it is reused fails a request.
    return uvicorn.Server(
        uvicorn.Config(app, log_level="warning", ws="none", timeout_keep_alive=3600, timeout_graceful_shutdown=5)
    )


def run_server(server: uvicorn.Server, serving: RewardHolder, listener: socket.socket, *, follow: bool) -> None:
    stopped = threading.Event()
    if follow:
        threading.Thread(target=serving.follow, args=[stopped], daemon=True).start()
    try:
        server.run([listener])
    finally:
        stopped.set()


def startup_lines(served: ServedReward, address: str, *, follow: bool) -> Iterator[str]:
    yield f"Serving the checkpoint {served.version} at {address}"
    yield served.what_trainers_get
    if others := [aspect for aspect in served.reward.aspects if aspect != served.aspect]:
        yield f"--aspect chooses another aspect: {', '.join(others)}."
    yield from verdict_and_caveats(served.reward.checkpoint, served.folder, served.aspect)
    change = "It changes when the project uses another" if follow else "It stays the same until the server is restarted"
    yield f"{change}. Ctrl+C stops the server."
