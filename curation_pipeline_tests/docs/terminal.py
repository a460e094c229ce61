"""Runs the docs' commands as a reader would type them."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import click.testing
from dagster._cli import cli as dagster_cli
from typer.testing import CliRunner

from curation_pipeline.cli import app
from curation_pipeline.core.config.project import DEFAULT_ENCODER
from curation_pipeline_tests.support.projects import BIN, REPOSITORY
from curation_pipeline_tests.support.servers import background, free_port, wait_for

_DOCUMENTED_SERVER = "127.0.0.1:8766"
_ADDRESS = re.compile(r"http://127\.0\.0\.1:\d+/\S*")


def run_dagster(arguments):
    """Runs the `dagster` command in this process, which saves importing torch again. `test_wheel.py` starts it anew."""
    result = click.testing.CliRunner().invoke(dagster_cli, arguments, catch_exceptions=False)
    sys.modules.pop("curation_pipeline.definitions", None)  # it holds the project of the folder that it was loaded in
    assert result.exit_code == 0, result.output[-3000:]


class Terminal:
    """A terminal in the current folder. A command that fails, or that is not known here, fails the test.

    Four things differ from what a reader does: a tiny encoder stands in for the default one, servers take a free port,
    no browser opens, and a reward is exported without its ONNX form, which is slow and has tests of its own. Servers
    run until the `with` block ends.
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
            case ["curation", "export-reward", destination]:
                self._run_curation(["export-reward", destination, "--runtime", "torch"])
            case ["curation", "run", *_]:
                self.use_tiny_encoder(Path("curation.yaml"))
                self._run_curation(words[1:])
            case ["curation", *arguments]:
                self._run_curation(arguments)
            case ["dagster", "asset", *_]:
                self.use_tiny_encoder(Path("curation.yaml"))
                run_dagster(words[1:])
            case ["dagster", "dev"]:
                pass  # orchestration/test_dagster_dev.py runs it, with its daemon and a browser
            case ["curl", *_]:
                self._run([word.replace(_DOCUMENTED_SERVER, self._reward_server) for word in [*words, "--fail"]])
            case ["cd", folder]:
                os.chdir(folder)
            case ["python3", "tasks.py", task]:
                assert task in runpy.run_path(REPOSITORY / "tasks.py")["TASKS"]  # running it would install packages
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

    def _run_curation(self, arguments):
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        self.last_output = result.output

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
