"""The web app for tests: served on loopback, with a client for its routes and a driver for its page."""

import gc
import json
import re
import socket
import subprocess
import threading
import time
import urllib.error
import urllib.request
import uuid
from contextlib import contextmanager
from functools import cache

import anyio
import uvicorn
from selenium.common import StaleElementReferenceException
from selenium.webdriver import ActionChains
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.actions.interaction import POINTER_TOUCH
from selenium.webdriver.common.actions.pointer_input import PointerInput

from curation_pipeline.app.routes import build_app
from curation_pipeline.app.workspace import Workspace
from curation_pipeline_tests.support.browsers import is_firefox, take_errors
from curation_pipeline_tests.support.projects import BIN
from curation_pipeline_tests.support.servers import background, wait_for

_SECONDS_BETWEEN_LOOKS = 0.05


class Refused(Exception):
    """The app has refused a request, with this message."""


class Client:
    """Calls the app's routes as its page does. `url` is the page's address, with its token and no last slash."""

    def __init__(self, url, aspect="reward"):
        self.url = url
        self.aspect = aspect

    @classmethod
    def from_printed_address(cls, output):
        """Follows the address that `curation ui` has printed, as a user's browser would."""
        with urllib.request.urlopen(re.search(r"Open (\S+)", output)[1]) as page:
            return cls(page.url.removesuffix("/"))

    @property
    def origin(self):
        """The address without the token."""
        return "/".join(self.url.split("/")[:3])

    def fetch(self, path, body=None, **headers):
        """Gets a path, or posts a body to it as JSON. Returns the status, the content and the headers."""
        data = None if body is None else json.dumps(body).encode()
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        request = urllib.request.Request(self.url + path, data, {"content-type": "application/json"} | headers)
        try:
            response = urllib.request.urlopen(request)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.read(), response.headers

    def ask(self, route, **body):
        """Calls a route of the API for this client's aspect, and returns the reply or raises Refused."""
        status, content, _ = self.fetch(f"/api/{route}", {"aspect": self.aspect} | body)
        if status != 200:
            raise Refused(json.loads(content)["error"])
        return json.loads(content)

    def answer(self, way, images, answer, rater="ann"):
        """Gives an answer, and returns its id."""
        answer_id = uuid.uuid4().hex
        self.ask("answer", way=way, images=images, answer=answer, rater=rater, id=answer_id)
        return answer_id

    def wait_until(self, holds, seconds=60, every=_SECONDS_BETWEEN_LOOKS):
        """Returns the app's state as soon as `holds(state)` is true."""

        def state_that_holds():
            state = self.ask("state")
            return state if holds(state) else None

        return wait_for(state_that_holds, seconds, every)

    def paths(self, **query):
        """Returns the paths of the grid's files for this query, in order."""
        return [tile["values"]["path"] for tile in self.ask("images", limit=1000, **query)["tiles"]]

    def ids(self):
        """Returns the id of every file's image, by its path."""
        return {tile["values"]["path"]: tile["id"] for tile in self.ask("images", limit=1000)["tiles"]}


@contextmanager
def serving(box, aspect="reward", any_host=False):
    """Serves a project's app from this process, and yields a client once the images are there. It starts no run.

    None of the app's threads outlives the block: one still inside torch or HDF5 could crash a later test.
    """
    config = box.project.config
    workspace = Workspace(config)
    token = uuid.uuid4().hex
    app = build_app(workspace, token, any_host=any_host, seed=0)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        try:
            with running_in_thread(server, listener):
                client = Client(f"http://127.0.0.1:{listener.getsockname()[1]}/{token}", aspect)
                has_run = (config.work_path / "image_embeddings").exists()
                client.wait_until(lambda state: state["embedded" if has_run else "files"])
                yield client
        finally:
            for thread in workspace.threads:  # the app itself waits only a few seconds for them
                if thread.is_alive():
                    thread.join()


@contextmanager
def running_in_thread(server, listener, run=uvicorn.Server.run):
    """Runs a uvicorn server beside the block, and then stops it and waits until it has ended."""
    _import_anyio_backend()
    thread = threading.Thread(target=run, args=[server, [listener]], daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()


@cache
def _import_anyio_backend():
    """Has anyio make its late imports in the main thread, with no garbage about.

    pytest parses anyio's modules as they are imported, and Python 3.11's parser fails if a finalizer runs within it.
    """

    async def open_a_file():
        file = await anyio.open_file(__file__)
        await file.aclose()

    gc.collect()
    anyio.run(open_a_file)


@contextmanager
def started_app(log, *arguments, launcher=(), **options):
    """Runs `curation ui` in a process of its own. Yields a client that came by the printed address, and the process."""
    log.unlink(missing_ok=True)
    command = [*launcher, BIN / "curation", "ui", *arguments]
    with background(command, log, stdin=subprocess.DEVNULL, **options) as process:
        wait_for(lambda: "Ctrl+C" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        yield Client.from_printed_address(log.read_text()), process


class Page:
    """What a user sees and does in the browser's page. Elements are named by CSS selectors."""

    def __init__(self, browser):
        self.browser = browser

    def all(self, selector, read="textContent"):
        """Returns a property of every matching element. One script reads them, since the page may be redrawn."""
        script = f"return [...document.querySelectorAll(arguments[0])].map((node) => node.{read})"
        return self.browser.execute_script(script, selector)

    def wait(self, selector, text="", seconds=60):
        """Waits until a matching element holds the text, and returns all of that element's text."""

        def matching_texts():
            return [content for content in self.all(selector) if text in content]

        try:
            return wait_for(matching_texts, seconds, _SECONDS_BETWEEN_LOOKS)[0]
        except AssertionError:
            shown = self.all("body", "innerText")
            raise AssertionError(f"{selector} never had {text!r}: {shown}, {self.errors}") from None

    def click(self, selector, text=""):
        """Clicks the first visible element that matches and holds the text, as soon as there is one."""

        def try_to_click():
            try:
                for element in self.browser.find_elements("css selector", selector):
                    if element.is_displayed() and text in element.text:
                        element.click()
                        return True
            except StaleElementReferenceException:
                pass  # the page was redrawn meanwhile
            return False

        wait_for(try_to_click, 60, _SECONDS_BETWEEN_LOOKS)

    def type(self, selector, *keys):
        """Types into a field."""
        self.browser.find_element("css selector", selector).send_keys(*keys)

    def press(self, *keys):
        """Presses keys, wherever the focus is."""
        ActionChains(self.browser).send_keys(*keys).perform()

    def chord(self, modifier, *keys):
        """Presses keys while a modifier, such as `Keys.CONTROL`, is held."""
        ActionChains(self.browser).key_down(modifier).send_keys(*keys).key_up(modifier).perform()

    def hold(self, key, times=5):
        """Holds a key down, so that it repeats."""
        if is_firefox(self.browser):
            actions = ActionChains(self.browser)
            for _ in range(times):
                actions.key_down(key).pause(0.1)
            actions.key_up(key).perform()
            return
        # Chromium's driver does not mark the later presses as repeats.
        for repeat in range(times):
            event = {"type": "keyDown", "key": key, "text": key, "autoRepeat": repeat > 0}
            self.browser.execute_cdp_cmd("Input.dispatchKeyEvent", event)
            time.sleep(0.1)
        self.browser.execute_cdp_cmd("Input.dispatchKeyEvent", {"type": "keyUp", "key": key})

    def become_phone(self):
        """Makes the window a touch screen 360 pixels wide."""
        size = {"width": 360, "height": 740}
        if is_firefox(self.browser):
            self.browser.browsing_context.set_viewport(self.browser.current_window_handle, size)
        else:
            metrics = size | {"deviceScaleFactor": 1, "mobile": True}
            self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
            self.browser.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": True})

    def tap(self, selector):
        """Touches the middle of an element."""
        box = self.all(selector, "getBoundingClientRect().toJSON()")[0]
        actions = ActionBuilder(self.browser, mouse=PointerInput(POINTER_TOUCH, "finger"), duration=0)
        finger = actions.pointer_action
        finger.move_to_location(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        finger.pointer_down()
        finger.pointer_up()
        actions.perform()

    @contextmanager
    def offline(self):
        """Makes the tab's requests fail for the length of the block."""
        self._set_offline(True)
        try:
            yield
        finally:
            self._set_offline(False)

    def _set_offline(self, offline):
        if is_firefox(self.browser):
            self.browser.emulation.set_network_conditions(
                offline=offline, contexts=[self.browser.current_window_handle]
            )
        else:
            conditions = {"offline": offline, "latency": 0, "downloadThroughput": -1, "uploadThroughput": -1}
            self.browser.execute_cdp_cmd("Network.enable", {})
            self.browser.execute_cdp_cmd("Network.emulateNetworkConditions", conditions)

    @property
    def width(self):
        """Of the whole page, with any scroll bar. If that is more than the window's, it scrolls sideways."""
        width = self.browser.execute_script("return document.documentElement.scrollWidth")
        if is_firefox(self.browser):  # whose scroll bar takes room even at a phone's size
            width += self.browser.execute_script("return innerWidth - document.documentElement.clientWidth")
        return width

    @property
    def errors(self):
        """The errors of scripts and of the content policy since this was last read. A failed request is none."""
        return take_errors(self.browser)
