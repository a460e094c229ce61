"""Starting the app with `curation ui`."""

import os
import signal
from types import SimpleNamespace

import pytest
import uvicorn

from curation_pipeline.errors import CurationError
from curation_pipeline_tests.support.apps import Client, Page, running_in_thread, started_app
from curation_pipeline_tests.support.servers import wait_for


@pytest.fixture
def home(tmp_path):
    """A home folder, and an `environment` whose browser only writes its arguments to the file `arguments` there."""
    browser = tmp_path / "browser"
    browser.write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/arguments\n')
    browser.chmod(0o700)
    return SimpleNamespace(folder=tmp_path, environment={"BROWSER": str(browser), "HOME": str(tmp_path)})


def private_page_given_to_browser(home):
    """Returns the file that the browser was started with, having checked that it got nothing else."""
    wait_for((home.folder / "arguments").exists)
    (page,) = home.folder.glob("curation-ui-*.html")
    assert wait_for((home.folder / "arguments").read_text).split() == [page.as_uri()]
    assert page.stat().st_mode & 0o077 == 0
    return page


def test_the_browser_gets_the_token_through_a_private_file(ran, home, browser):
    arguments = [ran.root, "--port", "0", "--no-run"]
    with started_app(home.folder / "log", *arguments, env=os.environ | home.environment) as (app, process):
        assert Client(app.origin).fetch("/api/state", {})[0] == 403
        assert app.fetch("/", host="example.test")[0] == 403
        page = private_page_given_to_browser(home)
        browser.get(page.as_uri())
        Page(browser).wait(".tile")
        process.send_signal(signal.SIGINT)
        process.wait()
    assert not page.exists()


def test_with_token_any_host_is_let_in_and_the_token_is_still_private(ran, home, monkeypatch):
    printed = []
    pages = []

    def check_while_serving(server, listeners):
        with running_in_thread(server, *listeners):
            app = Client.from_printed_address("\n".join(printed))
            assert Client(app.origin).fetch("/api/state", {})[0] == 403
            assert app.fetch("/", host="example.test")[0] == 200
            pages.append(private_page_given_to_browser(home))

    for name, value in home.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("webbrowser._tryorder", None)  # so that it reads BROWSER again
    monkeypatch.setattr("typer.echo", printed.append)
    monkeypatch.setattr(uvicorn.Server, "run", check_while_serving)
    ran.cli("ui", "--port", "0", "--no-run", "--token")
    (page,) = pages
    assert not page.exists()


def test_a_folder_that_cannot_be_a_project_is_explained_and_left_alone(ran, tmp_path):
    for arguments, why in [
        ([tmp_path], "no"),
        ([tmp_path / "absent"], "not a folder"),
        (["--encoder", "hf:x"], "new project"),
    ]:
        with pytest.raises(CurationError, match=why):
            ran.cli("ui", *arguments)
    assert not list(tmp_path.iterdir())
