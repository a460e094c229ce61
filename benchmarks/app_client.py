"""The app, started by its command, and asked through the routes that its page uses."""

import http.client
import json
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

Json = dict[str, Any]


class Client:
    def __init__(self, port: int, token: str) -> None:
        self._port = port
        self._token = token
        self.aspect = "reward"

    @property
    def page_address(self) -> str:
        return f"http://127.0.0.1:{self._port}/{self._token}/"

    def ask(self, route: str, **body: Any) -> Json:
        connection = http.client.HTTPConnection("127.0.0.1", self._port)
        headers = {"content-type": "application/json"}
        connection.request("POST", f"/{self._token}/api/{route}", json.dumps({"aspect": self.aspect} | body), headers)
        response = connection.getresponse()
        if response.status != 200:
            sys.exit(response.read().decode())
        return json.load(response)

    def get(self, path: str) -> bytes:
        connection = http.client.HTTPConnection("127.0.0.1", self._port)
        connection.request("GET", f"/{self._token}{path}")
        return connection.getresponse().read()

    def wait_until(self, holds: Callable[[Json], object], every: float = 0.03) -> Json:
        while not holds(state := self.ask("state")):
            if state["problems"]:
                sys.exit(state["problems"][0])
            time.sleep(every)
        return state


@contextmanager
def running_app(folder: Path) -> Iterator[tuple[Client, int]]:
    """Yields a client and the app's process id, once all images are embedded and read."""
    command = [sys.executable, "-m", "curation_pipeline", "ui", str(folder), "--port", "0", "--no-browser", "--no-run"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            port, token = re.findall(r":(\d+)/\?token=(\S+)", process.stdout.readline())[0]
            client = Client(int(port), token)
            client.wait_until(lambda state: state["embedded"] == state["images"] > 0, every=0.5)
            yield client, process.pid
        finally:
            process.terminate()
