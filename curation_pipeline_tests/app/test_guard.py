"""Who is let in: only the app's own page, with the token."""

from http.cookiejar import CookieJar
from urllib.request import HTTPCookieProcessor, build_opener

import pytest

from curation_pipeline import Project
from curation_pipeline_tests.support.apps import Client, serving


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


def test_a_stored_report_runs_no_script(ran, browser, tmp_path, monkeypatch):
    report = tmp_path / "report.html"
    report.write_text("<title>as stored</title><script>document.title = 'ran'</script>")
    monkeypatch.setattr(Project, "report", lambda _: report)
    with serving(ran) as app:
        browser.get(f"{app.url}/report")
        assert browser.title == "as stored"
