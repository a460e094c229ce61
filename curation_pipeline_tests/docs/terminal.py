"""Runs the docs' commands as a reader would type them."""

import json
import os
import re
import shutil
import subprocess
import urllib.request
from contextlib import ExitStack
from pathlib import Path

from typer.testing import CliRunner

from curation_pipeline.cli import app
from curation_pipeline.core.config.project import DEFAULT_ENCODER
from curation_pipeline_tests.support.projects import BIN, REPOSITORY
from curation_pipeline_tests.support.servers import background, free_port, wait_for

_DOCUMENTED_SERVER = "127.0.0.1:8766"
_ADDRESS = re.compile(r"http://127\.0\.0\.1:\d+/\S*")


class Terminal:
    """A terminal in the current folder. A command that fails, or that is not known here, fails the test.

    Three things differ from what a reader does: a tiny encoder stands in for the default one, servers take a free port,
    and no browser opens. Servers run until the `with` block ends.
    """

    def __init__(self, encoder, logs):
        self._encoder = encoder
        self._logs = logs
        self._servers = ExitStack()
        self._reward_server = None
        self.last_output = ""

    def __enter__(self):
        self._folder_before = Path.cwd()
        return self

    def __exit__(self, *_):
        self._servers.close()
        os.chdir(self._folder_before)

    def type(self, words):
        match words:
            case ["curation", "ui", *_]:
                self._open_app(words)
            case ["curation", "serve", *_]:
                self._start_reward_server(words)
            case ["curation", *arguments]:
                result = CliRunner().invoke(app, arguments, catch_exceptions=False)
                assert result.exit_code == 0, result.output
                self.last_output = result.output
            case ["dagster", "asset", *_]:
                self.use_tiny_encoder(Path("curation.yaml"))
                self._run([BIN / "dagster", *words[1:]])
            case ["dagster", "dev"]:
                pass  # orchestration/test_dagster_dev.py runs it, with its daemon and a browser
            case ["curl", *_]:
                self._run([word.replace(_DOCUMENTED_SERVER, self._reward_server) for word in [*words, "--fail"]])
            case ["cd", folder]:
                os.chdir(folder)
            case ["make", target]:
                self._run(["make", "--dry-run", "--directory", REPOSITORY, target])  # the targets install packages
            case ["source", ".venv/bin/activate"]:
                pass
            case _:
                raise AssertionError(f"The tests cannot run this command of the docs: {' '.join(words)}")

    def use_tiny_encoder(self, project_file):
        text = project_file.read_text().replace(DEFAULT_ENCODER, self._encoder)
        if "encoder:" not in text:
            text += f"encoder: {self._encoder}\n"
        if text != project_file.read_text():
            project_file.write_text(text)

    def _run(self, command):
        assert shutil.which(command[0]), f"{command[0]} is not installed"
        finished = subprocess.run(command, capture_output=True, text=True, timeout=600)
        assert finished.returncode == 0, finished.stderr[-3000:]
        self.last_output = finished.stdout

    def _open_app(self, words):
        options = ["--no-browser", "--no-run", "--encoder", self._encoder]
        address = self._start_server([*words, *options])
        with urllib.request.urlopen(address, timeout=60) as page:
            assert b"Label" in page.read()

    def _start_reward_server(self, words):
        self._reward_server = self._start_server(words).split("/")[2]
        with urllib.request.urlopen(f"http://{self._reward_server}/health", timeout=60) as health:
            assert json.load(health)["status"] == "ok"

    def _start_server(self, words):
        """Returns the address that the server prints."""
        port = free_port()
        log = self._logs / f"server-{port}.log"
        process = self._servers.enter_context(background([BIN / "curation", *words[1:], "--port", str(port)], log))

        def printed_address():
            assert process.poll() is None, log.read_text()
            return _ADDRESS.search(log.read_text())

        return wait_for(printed_address)[0]
