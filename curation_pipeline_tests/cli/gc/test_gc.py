"""`curation gc`, through the command."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from curation_pipeline.errors import StoreError
from curation_pipeline_tests.support.projects import QUICK_EVALUATION, Sandbox, picture

pytestmark = pytest.mark.slow


def files(folder):
    return {path: path.stat().st_size for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock"}


@pytest.fixture
def rated(rated):
    """The rated project, without the training that only serves to compare ways of selecting."""
    return rated.set(train={"data": "all"}, evaluation=QUICK_EVALUATION)


def nudge(box):
    """Changes one rating a little, so that the next run trains another checkpoint."""
    box.edit("rating.csv", lambda rows: [rows[0] | {"rating": float(rows[0]["rating"]) + 0.05}, *rows[1:]])


def test_what_nothing_refers_to_goes_and_everything_else_stays(rated, tmp_path):
    cache = tmp_path / "shared"
    other = Sandbox(tmp_path / "other", rated.settings["encoder"]).with_images(1).set(cache=str(cache))
    other.run("image_embeddings")
    pinned = rated.set(cache=str(cache)).run("reward_checkpoint").checkpoint()
    rated.cli("pin")
    for number in range(3):
        picture(number).save(rated.photos / "changing.png")
        nudge(rated)
        rated.run("image_scores")
    for path in rated.photos.glob("s0_*"):
        path.unlink()
    ids = rated.run().table("image_embeddings")["image_id"].to_pylist()
    vectors, old = (
        rated.project.embeddings(ids),
        min(rated.root.glob("work/judgements/*/table.parquet"), key=lambda p: p.stat().st_mtime),
    )
    users_files = [
        old.with_name("notes.txt"),
        next(cache.glob("vectors/*")) / "mine.h5",
        rated.root / "work" / "report" / "0123456789abcdef" / "a",
    ]
    unfinished = [
        next(cache.glob("vectors/*")) / f"{'0' * 16}-{'0' * 8}.h5",
        rated.root / "work" / "report" / ".latest.json.0123abcd.tmp",
    ]
    for path in (*users_files, *unfinished):
        path.parent.mkdir(exist_ok=True)
        path.write_text("x")

    before = files(tmp_path)
    planned = rated.cli("gc", "--dry-run", "--keep", 0).stdout
    assert files(tmp_path) == before
    assert planned.split("Would free")[1] == rated.cli("gc", "--keep", 0).stdout.split("Freed")[1]
    assert [path.exists() for path in (*users_files, pinned, old, *unfinished)] == [True] * 4 + [False] * 3
    assert len(list(cache.glob("vectors/pooled-*/*-*.h5"))) == 1
    np.testing.assert_array_equal(rated.project.embeddings(ids), vectors)
    assert [box.run("image_embeddings").metadata("image_embeddings")["computed"] for box in (rated, other)] == [0, 0]
    picture(0).save(rated.photos / "changing.png")
    assert rated.run().metadata("image_embeddings")["computed"] == 1

    shutil.rmtree(other.root)
    assert "Spared the vectors of" in rated.cli("gc").stdout
    assert "unused vectors" in rated.cli("gc", "--forget-missing").stdout


def test_a_checkpoint_that_another_project_on_the_cache_names_is_spared(rated, tmp_path):
    rated.set(cache=str(tmp_path / "shared"))
    checkpoints = []
    for _ in range(3):
        nudge(rated)
        checkpoints.append(rated.run("reward_checkpoint").checkpoint())
    other = Sandbox(tmp_path / "other", rated.settings["encoder"]).with_images(1)
    other.set(cache=rated.settings["cache"], losses={"checkpoint": str(checkpoints[0])}).run("raw_images")
    rated.cli("gc", "--keep", 0)
    assert [folder.exists() for folder in checkpoints] == [True, False, True]


def cut_short(path):
    path.write_bytes(path.read_bytes()[:40])


@pytest.mark.parametrize("damage", [cut_short, Path.unlink])
@pytest.mark.parametrize(
    "record",
    [
        "reward_checkpoint/history.json",
        "reward_checkpoint/keys/*.json",
        "image_scores/latest.json",
        "cache/projects/*/image_embeddings.json",
        "cache/projects/*/image_embeddings.*.ids",
    ],
)
def test_a_damaged_or_missing_record_is_an_error_and_nothing_is_deleted(ran, tmp_path, record, damage):
    box = ran.copy_to(tmp_path / "pets")
    (box.root / "work" / "report" / ".latest.json.0123abcd.tmp").write_text("an unfinished write")
    damage(next(box.root.glob(f"work/{record}")))
    before = files(box.root)
    with pytest.raises(StoreError, match=r"^Nothing was deleted\. .* is (damaged|missing)"):
        box.cli("gc", "--keep", 0)
    assert files(box.root) == before


@pytest.mark.parametrize("damage", [cut_short, Path.unlink])
def test_no_run_forgets_a_pin_with_the_history(ran, tmp_path, damage):
    box = ran.copy_to(tmp_path / "pets")
    box.cli("pin")
    pinned = box.project.checkpoint()
    damage(pinned.parent / "history.json")
    with pytest.raises(StoreError, match=r"history\.json is (damaged|missing)"):
        box.run()
    assert box.project.checkpoint() == pinned


@pytest.mark.parametrize("leaves_mount_point", [True, False])
def test_the_vectors_of_an_unmounted_subfolder_are_spared_until_it_is_given_up(tmp_path, resnet, leaves_mount_point):
    box = Sandbox(tmp_path / "pets", resnet).with_images(1)
    drive, unmounted = box.photos / "drive", tmp_path / "unmounted"
    (drive / "2024").mkdir(parents=True)
    for number, folder in enumerate([drive, drive / "2024"]):
        picture(number).save(folder / "a.png")
    box.run("image_embeddings")

    def computed_again_after(*options):
        drive.rename(unmounted)
        if leaves_mount_point:
            drive.mkdir()
        box.run("image_embeddings")
        output = [box.cli("gc", *options).stdout for _ in range(2)][-1]
        unmounted.replace(drive)
        return box.run("image_embeddings").metadata("image_embeddings")["computed"], "of photos/drive," in output

    assert computed_again_after() == (0, True)
    assert computed_again_after("--forget-missing") == (2, False)


@contextmanager
def no_room_for_writing():
    """As on a full disk, files can be opened and deleted, but none can grow."""
    resource = pytest.importorskip("resource")  # Windows has none
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_on_a_full_disk_all_that_needs_no_writing_goes(tmp_path, resnet):
    box = Sandbox(tmp_path / "pets", resnet).with_images(1)
    box.run("image_embeddings")
    first_shards = list(box.root.glob("work/cache/vectors/*/*.h5"))
    box.with_images(1).run("image_embeddings")
    for path in [*box.photos.glob("s0_*"), box.photos / "s1_0.png"]:
        path.unlink()
    ids = box.run("image_embeddings").table("image_embeddings")["image_id"].to_pylist()
    vectors = box.project.embeddings(ids)
    with no_room_for_writing():
        output = box.cli("gc").stdout
    assert "The disk is too full to rewrite" in output
    assert {path.exists() for path in first_shards} == {False}
    np.testing.assert_array_equal(box.project.embeddings(ids), vectors)
    assert "unused vectors" in box.cli("gc").stdout
