"""Following the folder: files that are added, renamed, edited, deleted, half copied or out of reach."""

import io
import os
import shutil
import time

import pytest
from PIL import Image

from curation_pipeline.app import folder as folder_module
from curation_pipeline.app.folder import FolderFollower
from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline.errors import InputError
from curation_pipeline.images.file_set import FileSet
from curation_pipeline_tests.support.apps import Page, serving
from curation_pipeline_tests.support.projects import Sandbox, encoded, picture
from curation_pipeline_tests.support.servers import wait_for


class Clock:
    """Stands in for the module `time`. It stands still unless it is moved."""

    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.while_sleeping()

    def while_sleeping(self):
        pass


class Followed:
    """A project of eight images, listed by a run, whose folder is followed one look at a time."""

    def __init__(self, box, clock):
        self.box, self.clock = box, clock
        self.config = box.run("raw_images").config
        self.follower = FolderFollower(WorkFolder(self.config.work_path).latest("raw_images"))

    def look(self, seconds_later=0.1):
        """Returns the id of each usable file, by its path."""
        self.clock.now += seconds_later
        time.sleep(0.01)  # so that the file system's own clock has moved before the next change
        self.follower.look(self.config)
        return {row["path"]: row["image_id"] for row in self.follower.contents.to_pylist() if row["status"] == "ok"}


@pytest.fixture
def followed(tmp_path, monkeypatch):
    monkeypatch.setattr(folder_module, "time", clock := Clock())
    return Followed(Sandbox(tmp_path, "timm:resnet10t").with_images(2), clock)


@pytest.fixture
def listings(monkeypatch):
    """The label of each source whose files are listed, once for each listing."""
    labels = []
    list_files = FileSet.files
    monkeypatch.setattr(FileSet, "files", lambda self: labels.append(self.label) or list_files(self))
    return labels


def test_the_contents_become_what_a_run_would_find(followed):
    photos, follower = followed.box.photos, followed.follower
    before = followed.look()
    assert (follower.change_count, follower.is_ahead_of_run) == (0, False)

    (photos / "kept").mkdir()
    (photos / "s0_0.png").rename(photos / "kept/renamed.png")
    (photos / "s0_1.png").unlink()
    after = followed.look()
    assert after["kept/renamed.png"] == before["s0_0.png"]
    assert before.keys() - after.keys() == {"s0_0.png", "s0_1.png"}
    assert (follower.is_ahead_of_run, follower.has_new_images) == (True, False)

    picture(50).save(photos / "s1_0.png")  # in place, which changes no folder
    assert followed.look(seconds_later=3)["s1_0.png"] != before["s1_0.png"]
    assert follower.has_new_images

    contents = follower.contents
    assert contents.equals(followed.box.run("raw_images").table("raw_images"))
    followed.look()
    assert follower.contents is contents
    assert (follower.is_ahead_of_run, follower.has_new_images) == (False, False)


def test_a_file_is_shown_only_once_it_has_been_copied_whole(followed):
    followed.look()
    data = encoded(picture(7, size=(200, 200)))
    with (followed.box.photos / "new.png").open("wb", buffering=0) as file:
        followed.clock.while_sleeping = lambda: file.write(data[file.tell() :][:100])
        for _ in range(3):
            followed.look()
        assert (file.tell(), followed.follower.change_count) == (300, 0)
        del followed.clock.while_sleeping
        for _ in range(3):  # the copy has stalled
            assert "new.png" not in followed.look()
        file.write(data[300:])
    assert "new.png" in followed.look()


def test_idle_looks_list_nothing_and_the_apps_own_files_change_nothing(followed, listings):
    followed.config = followed.box.set(images=["."]).run("raw_images").config
    followed.look()
    listings.clear()
    for _ in range(10):
        followed.look()
    assert listings == []

    contents = followed.follower.contents
    for folder in ("curation_exports", "curation_answers", "work"):
        (followed.box.root / folder).mkdir(exist_ok=True)
        picture(3).save(followed.box.root / folder / "output.png")
    followed.look()
    followed.look(seconds_later=3)
    assert followed.follower.contents is contents


@pytest.mark.parametrize("is_missing_at_start", [False, True])
def test_a_folder_that_is_out_of_reach_loses_nothing(followed, is_missing_at_start):
    photos, contents = followed.box.photos, followed.follower.contents
    if not is_missing_at_start:
        followed.look()
    away = photos.rename(photos.with_name("away"))
    for _ in range(2):
        with pytest.raises(InputError, match="is missing or empty"):
            followed.look()
        photos.mkdir(exist_ok=True)  # as a mount point is left
    photos.rmdir()
    away.rename(photos)
    assert len(followed.look()) == 8
    assert followed.follower.contents is contents


def test_a_remote_source_is_never_listed(followed, listings):
    import fsspec

    remote = f"memory://{os.getpid()}-followed"
    fsspec.filesystem("memory").pipe(f"{remote}/far.png", encoded(picture(9)))
    followed.config = followed.box.set(images=[remote, "photos"]).run("raw_images").config
    listings.clear()
    (followed.box.photos / "s0_0.png").unlink()
    paths = followed.look(seconds_later=1000)
    assert (len(paths), next(iter(paths))) == (8, "far.png")
    assert listings == ["photos"]


@pytest.mark.slow
@pytest.mark.firefox_too
def test_the_app_shows_the_files_that_are_there(tmp_path, resnet, browser):
    box = Sandbox(tmp_path / "project", resnet).with_images(1)
    shutil.copy(box.photos / "s0_0.png", box.photos / "twin.png")
    box.run("image_embeddings")
    with serving(box) as app:
        ids = app.ids()
        version = app.ask("state")["files_version"]
        for path in ("s0_0.png", "s0_1.png", "s0_2.png", "s0_3.png"):
            app.answer("stars", [ids[path]], 3)
        (box.photos / "s0_0.png").unlink()
        (box.photos / "s0_1.png").rename(box.photos / "renamed.png")
        deleted = (box.photos / "s0_2.png").read_bytes()
        (box.photos / "s0_2.png").unlink()
        picture(77).save(box.photos / "new.png")
        for path in ("twin.png", "s0_1.png"):  # asked for before the app can have noticed
            status, content, _ = app.fetch(f"/image/{ids[path]}/full")
            assert (status, Image.open(io.BytesIO(content)).size) == (200, (48, 48))

        app.wait_until(lambda state: state["files"] == 4 and state["files_version"] != version)
        assert sorted(app.paths()) == ["new.png", "renamed.png", "s0_3.png", "twin.png"]
        question = app.ask("question", way="stars", rater="ann")
        assert question["images"] == [app.ids()["new.png"]]
        state = app.wait_until(lambda state: state["behind"])
        assert (state["run"]["state"], state["run"]["text"]) == ("idle", "3 of 4 images ready")

        browser.get(f"{app.url}/#answers")
        page = Page(browser)

        def widths():
            return sorted(page.all("#answers .pictures img", "naturalWidth"))

        wait_for(lambda: widths() == [48, 48, 48, 384], 20)  # the last is the stand-in
        (box.photos / "back.png").write_bytes(deleted)
        wait_for(lambda: widths() == [48] * 4, 20)
