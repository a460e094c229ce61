"""The app on a project that its user may only read."""

import os
from contextlib import contextmanager

import pytest

from curation_pipeline_tests.support.apps import Page, Refused, started_app


@contextmanager
def read_only(folder):
    paths = [folder, *folder.rglob("*")]
    for path in paths:
        path.chmod(path.stat().st_mode & ~0o222)
    try:
        yield
    finally:
        for path in paths:
            path.chmod(path.stat().st_mode | 0o200)


def test_a_read_only_project_is_browsed_and_says_what_it_cannot_store(ran, tmp_path, browser):
    box = ran.copy_to(tmp_path / "archive")
    page = Page(browser)
    # Root writes despite the permissions, unless it gives up the right to.
    launcher = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    arguments = [box.root, "--port", "0", "--no-browser"]
    with read_only(box.root), started_app(tmp_path / "log", *arguments, launcher=launcher) as (app, _):
        app.aspect = "quality"
        state = app.wait_until(lambda state: state["embedded"] == 60 and "score" in state["columns"])
        assert state["run"]["state"] == "read_only"
        assert state["problems"] == []
        assert len(app.paths(sort="score")) == 60
        assert app.ask("review")
        assert app.fetch("/report")[0] == 200
        with pytest.raises(Refused, match=r"^The results cannot be updated, since .* is read-only"):
            app.ask("run")
        with pytest.raises(Refused, match=r"^Cannot write to .*curation_answers"):
            app.answer("stars", [next(iter(app.ids().values()))], 3)
        with pytest.raises(Refused, match=r"^Cannot export to .*curation_exports, which is read-only"):
            app.ask("export", to="kept", format="folder", digest="")

        browser.get(app.url)
        page.wait(".tile")
        page.wait("#run", "read-only")
        assert page.all("#update", "hidden") == [True]
        page.click("nav a", "Label")
        page.wait("#problems", "Answers and decisions cannot be saved")
        page.wait("#question[aria-busy=false] figure")
        page.press("3")
        page.wait("header .save-status", "Not saved")
    assert "cannot be saved" in (tmp_path / "log").read_text()
    assert "Traceback" not in (tmp_path / "log").read_text()
