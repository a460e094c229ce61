from http.cookiejar import CookieJar
from urllib.request import HTTPCookieProcessor, build_opener

import pytest

from curation_pipeline.app.serving import token_for
from curation_pipeline.errors import CurationError
from curation_pipeline_tests.support.apps import serving


def test_only_the_apps_own_page_is_answered(ran):
    with serving(ran) as app:
        image = f"/image/{next(iter(app.ids().values()))}/small"
        assert app.fetch("/api/state", {}, origin=app.url)[0] == app.fetch(image, host="localhost:1")[0] == 200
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


def test_any_other_address_needs_a_token(ran):
    assert [bool(token_for(host, asked=False)) for host in ("127.0.0.1", "::1", "localhost")] == [False] * 3
    assert all(token_for(host, asked=False) for host in ("0.0.0.0", "", "::", "192.0.2.1", "example.test"))
    with serving(ran, token="secret") as app:
        assert [app.fetch(path)[0] for path in ("/", "/?token=wrong", "/report", "/static/main.js")] == [403] * 4
        assert app.fetch("/api/state", {})[0] == 403
        with_cookies = build_opener(HTTPCookieProcessor(CookieJar()))
        assert with_cookies.open(f"{app.url}/?token=secret").url == f"{app.url}/"
        assert b"curation report" in with_cookies.open(f"{app.url}/report").read()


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
