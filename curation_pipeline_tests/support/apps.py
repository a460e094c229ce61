"""The app, served on loopback from this process, and what tests do to its page."""

import gc
import json
import re
import socket
import subprocess
import threading
import urllib.error
import urllib.request
import uuid
from contextlib import contextmanager

import anyio
import uvicorn
from selenium.common import StaleElementReferenceException
from selenium.webdriver import ActionChains

from curation_pipeline.app.routes import build_app
from curation_pipeline.app.workspace import Workspace
from curation_pipeline_tests.support.projects import BIN
from curation_pipeline_tests.support.servers import background, wait_for


class Refused(Exception):
    pass


class Client:
    """`url` is the page's address, with its token and without the last slash."""

    def __init__(self, url, aspect="reward"):
        self.url, self.aspect = url, aspect

    @property
    def origin(self):
        return "/".join(self.url.split("/")[:3])

    def fetch(self, path, body=None, **headers):
        """Returns the status, the content and the headers."""
        data = None if body is None else json.dumps(body).encode()
        headers = {"content-type": "application/json"} | {k.replace("_", "-"): v for k, v in headers.items()}
        try:
            response = urllib.request.urlopen(urllib.request.Request(self.url + path, data, headers))
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.read(), response.headers

    def ask(self, route, **body):
        status, content, _ = self.fetch(f"/api/{route}", {"aspect": self.aspect} | body)
        if status != 200:
            raise Refused(json.loads(content)["error"])
        return json.loads(content)

    def answer(self, way, images, answer, rater="ann"):
        self.ask("answer", way=way, images=images, answer=answer, rater=rater, id=(id := uuid.uuid4().hex))
        return id

    def wait_until(self, holds, seconds=60):
        return wait_for(lambda: holds(state := self.ask("state")) and state, seconds, 0.03)

    def paths(self, **query):
        return [tile["values"]["path"] for tile in self.ask("images", limit=1000, **query)["tiles"]]

    def ids(self):
        return {tile["values"]["path"]: tile["id"] for tile in self.ask("images", limit=1000)["tiles"]}


async def _open_a_file():
    await (await anyio.open_file(__file__)).aclose()


@contextmanager
def serving(box, aspect="reward", any_host=False):
    """It starts no run."""
    # Python 3.11's parser fails if a finalizer runs within it, and pytest parses anyio as the server first imports it.
    gc.collect()
    anyio.run(_open_a_file)
    workspace = Workspace(box.project.config)
    app = build_app(workspace, token := uuid.uuid4().hex, any_host=any_host, seed=0)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=server.run, args=[[listener]], daemon=True)).start()
        try:
            client = Client(f"http://127.0.0.1:{listener.getsockname()[1]}/{token}", aspect)
            has_run = (box.project.config.work_path / "image_embeddings").exists()
            client.wait_until(lambda state: state["embedded" if has_run else "files"])
            yield client
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def started_app(log, *arguments, launcher=(), **options):
    """`curation ui` in a process of its own. Yields a client that came by the printed address, and the process."""
    log.unlink(missing_ok=True)
    with background(
        [*launcher, BIN / "curation", "ui", *arguments], log, stdin=subprocess.DEVNULL, **options
    ) as process:
        wait_for(lambda: "Ctrl+C" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        with urllib.request.urlopen(re.search(r"Open (\S+)", log.read_text())[1]) as page:
            client = Client(page.url.removesuffix("/"))
        yield client, process


class Page:
    """Elements are read in one script, since the page may draw them anew at any moment."""

    def __init__(self, browser):
        self.browser = browser

    def all(self, selector, read="textContent"):
        script = f"return [...document.querySelectorAll(arguments[0])].map((node) => node.{read})"
        return self.browser.execute_script(script, selector)

    def wait(self, selector, text="", seconds=60):
        try:
            return wait_for(lambda: [own or " " for own in self.all(selector) if text in own], seconds, 0.03)[0]
        except AssertionError:
            raise AssertionError(
                f"{selector} never had {text!r}: {self.all('body', 'innerText')}, {self.errors}"
            ) from None

    def click(self, selector, text=""):
        def clicked():
            try:
                found = self.browser.find_elements("css selector", selector)
                return next((own.click() or True for own in found if own.is_displayed() and text in own.text), False)
            except StaleElementReferenceException:
                return False

        wait_for(clicked, 60, 0.03)

    def type(self, selector, *keys):
        self.browser.find_element("css selector", selector).send_keys(*keys)

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def hold(self, key, times=5):
        for repeat in range(times):
            event = {"type": "keyDown", "key": key, "text": key, "autoRepeat": repeat > 0}
            self.browser.execute_cdp_cmd("Input.dispatchKeyEvent", event)
            threading.Event().wait(0.1)
        self.browser.execute_cdp_cmd("Input.dispatchKeyEvent", {"type": "keyUp", "key": key})

    def become_phone(self):
        metrics = {"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": True}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        self.browser.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": True})

    def tap(self, selector):
        box = self.all(selector, "getBoundingClientRect().toJSON()")[0]
        point = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for kind, points in (("touchStart", [point]), ("touchEnd", [])):
            self.browser.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    @property
    def width(self):
        return self.browser.execute_script("return document.documentElement.scrollWidth")

    @property
    def errors(self):
        """Of scripts and of the content policy. A request to a stopped server is none."""
        logs = self.browser.get_log("browser")
        return [own["message"] for own in logs if own["level"] == "SEVERE" and own["source"] != "network"]
