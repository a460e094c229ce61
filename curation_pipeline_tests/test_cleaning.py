import shutil

import numpy as np

from curation_pipeline_tests.assets.test_promotion import nudge
from curation_pipeline_tests.support.projects import Sandbox, picture


def files(folder):
    return {path: path.stat().st_size for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock"}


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
    mine = [
        old.with_name("notes.txt"),
        next(cache.glob("vectors/*")) / "mine.h5",
        rated.root / "work" / "report" / "0123456789abcdef" / "a",
    ]
    unfinished = [
        next(cache.glob("vectors/*")) / f"{'0' * 16}-{'0' * 8}.h5",
        rated.root / "work" / "report" / ".latest.json.0123abcd.tmp",
    ]
    for path in (*mine, *unfinished):
        path.parent.mkdir(exist_ok=True)
        path.write_text("x")

    before = files(tmp_path)
    planned = rated.cli("gc", "--dry-run", "--keep", 0).stdout
    assert files(tmp_path) == before
    assert planned.split("Would free")[1] == rated.cli("gc", "--keep", 0).stdout.split("Freed")[1]
    assert [path.exists() for path in (*mine, pinned, old, *unfinished)] == [True] * 4 + [False] * 3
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
