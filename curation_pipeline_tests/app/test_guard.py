import os
import signal
from http.cookiejar import CookieJar
from urllib.request import HTTPCookieProcessor, build_opener

import pytest

from curation_pipeline import Project
from curation_pipeline.core.errors import CurationError
from curation_pipeline.evaluation.report.page import TEMPLATES
from curation_pipeline_tests.support.apps import Client, Page, serving, started_app
from curation_pipeline_tests.support.servers import wait_for


def test_only_the_apps_own_page_is_answered(ran):
    with serving(ran) as app:
        image = f"/image/{next(iter(app.ids().values()))}/small"
        assert app.fetch("/api/state", {}, origin=app.origin)[0] == app.fetch(image, host="localhost:1")[0] == 200
        for headers in (
            {"host": "example.test"},
            {"host": "127.0.0.1.example.test:80"},
            {"origin": "http://example.test"},
            {"origin": "http://127.0.0.1:1"},
            {"origin": "null"},
            {"sec_fetch_site": "cross-site"},
        ):
            assert app.fetch("/api/state", {}, **headers)[0] == app.fetch(image, **headers)[0] == 403
        assert app.fetch("/api/state", {}, content_type="text/plain")[0] == 415
        assert "default-src 'self'" in app.fetch("/")[2]["content-security-policy"]


@pytest.mark.parametrize("any_host", [False, True])
def test_nothing_is_served_without_the_token_which_is_never_a_cookie(ran, any_host):
    with serving(ran, any_host=any_host) as app:
        stranger = Client(app.origin)
        image = f"/image/{next(iter(app.ids().values()))}/small"
        for path in ("/", "/?token=", "/?token=wrong", "/wrong/", "/report", "/static/main.js", image):
            assert stranger.fetch(path)[0] == 403
        assert stranger.fetch("/api/state", {})[0] == 403
        assert app.fetch("/", host="example.test")[0] == (200 if any_host else 403)
        cookies = CookieJar()
        token = app.url.rpartition("/")[2]
        with build_opener(HTTPCookieProcessor(cookies)).open(f"{app.origin}/?token={token}") as page:
            assert page.url == f"{app.url}/"
        assert not cookies
        assert b"curation report" in app.fetch("/report")[1]


@pytest.mark.parametrize("flags", [[], ["--token"]])
def test_the_browser_gets_the_token_through_a_private_file(ran, tmp_path, flags, request):
    recorder = tmp_path / "browser"
    recorder.write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/arguments\n')
    recorder.chmod(0o700)
    environment = os.environ | {"BROWSER": str(recorder), "HOME": str(tmp_path)}
    with started_app(tmp_path / "log", ran.root, "--port", "0", "--no-run", *flags, env=environment) as (app, process):
        assert Client(app.origin).fetch("/api/state", {})[0] == 403
        assert app.fetch("/", host="example.test")[0] == (200 if flags else 403)
        wait_for((tmp_path / "arguments").exists)
        (page,) = tmp_path.glob("curation-ui-*.html")
        assert wait_for((tmp_path / "arguments").read_text).split() == [page.as_uri()]
        assert page.stat().st_mode & 0o077 == 0
        if not flags:
            browser = request.getfixturevalue("browser")
            browser.get(page.as_uri())
            Page(browser).wait(".tile")
        process.send_signal(signal.SIGINT)
        process.wait()
    assert not page.exists()


def test_a_stored_report_runs_this_releases_script_and_no_other(ran, browser, tmp_path, monkeypatch):
    files = [TEMPLATES / name for name in ("parts.js", "review.js", "report.js")]
    script = "".join(file.read_text().removesuffix("\n") for file in files)
    report = tmp_path / "report.html"
    report.write_text(f"<title>as stored</title><script>{script}</script><script>document.title = 'ran'</script>")
    monkeypatch.setattr(Project, "report", lambda _: report)
    with serving(ran) as app:
        browser.get(f"{app.url}/report")
        assert browser.execute_script("return typeof fill") == "function"
        assert browser.title == "as stored"


def test_a_folder_that_cannot_be_a_project_is_explained_and_left_alone(ran, tmp_path):
    for arguments, why in [
        ([tmp_path], "no"),
        ([tmp_path / "absent"], "not a folder"),
        (["--encoder", "hf:x"], "new project"),
    ]:
        with pytest.raises(CurationError, match=why):
            ran.cli("ui", *arguments)
    assert not list(tmp_path.iterdir())


def test_a_run_that_fails_says_why(rated):
    (rated.root / "rating.csv").write_text("picture,stars\ns0_0.png,3\n")
    with serving(rated) as app:
        app.ask("run")
        run = app.wait_until(lambda state: state["run"]["state"] != "running", 120)["run"]
    assert run["state"] == "failed"
    assert run["text"].startswith("rating.csv has no column 'image'.")
