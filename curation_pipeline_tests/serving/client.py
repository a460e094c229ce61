"""A reward server on loopback, and a client for it."""

import http.client
import json
import pickle
import threading
from contextlib import closing, contextmanager

from curation_pipeline.core.network import open_listener
from curation_pipeline.serving import served
from curation_pipeline.serving.access import server_access
from curation_pipeline.serving.server import build_server, run_server


class Client:
    """Asks the server on this port. `holder` is the server's own, if it runs in this process."""

    def __init__(self, port, holder):
        self.port = port
        self.holder = holder
        self.url = f"http://127.0.0.1:{port}"

    def send(self, path, body=None, headers=None):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers or {})
            reply = connection.getresponse()
            is_json = reply.headers["content-type"] == "application/json"
            return reply.status, (json.loads if is_json else pickle.loads)(reply.read()), reply.headers

    def pickled(self, images, **more):
        return self.send("/", pickle.dumps({"images": images, **more}))


@contextmanager
def server(source, token=None, queue=64, follow=False, aspect=None, cautious=False):
    """Serves a checkpoint or a project in a thread, and yields a client."""
    holder = served.RewardHolder(source, aspect, cautious=cautious, device="cpu", batch_size=16)
    with open_listener("127.0.0.1", 0) as listener:
        running = build_server(holder, server_access("127.0.0.1", token), queue)
        thread = threading.Thread(target=run_server, args=[running, holder, listener], kwargs={"follow": follow})
        thread.start()
        try:
            yield Client(listener.getsockname()[1], holder)
        finally:
            running.should_exit = True
            thread.join()
