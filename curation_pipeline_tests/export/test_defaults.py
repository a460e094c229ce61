"""What an export does for a user who sets nothing: captions, reading back, stale tables, and pairs."""

import json
import shutil
import tarfile

import pyarrow.parquet as pq
import pytest

from curation_pipeline.assets.graph import run_stages
from curation_pipeline.core.config.loading import load_config
from curation_pipeline.core.errors import StoreError
from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline.images.file_set import FileSet
from curation_pipeline.mining.curation.labels import current_consensus
from curation_pipeline.starter.contents import FolderContents
from curation_pipeline_tests.support.projects import Sandbox, encoded, picture, read_rows, write_rows
from curation_pipeline_tests.support.sources import pack

CAPTIONS = {
    "tags": "zorb, (best quality:1.2),masterpiece\r\nA toy on a shelf. \n",
    "only a tag": "low quality",
    "accents": "  café 猫\n\n",
}
EXPORTS = ("kept", "kept.parquet", "kept.tar", "kept.csv")


@pytest.fixture
def unlabelled(tmp_path, resnet):
    box = Sandbox(tmp_path / "project", resnet).set(curate={"drop_issues": ["blank"]})
    for seed, (name, caption) in enumerate(CAPTIONS.items()):
        picture(seed).save(box.photos / f"{name}.png")
        (box.photos / f"{name}.txt").write_bytes(caption.encode())
    return box


def test_every_format_has_the_users_caption(unlabelled, tmp_path):
    files = [("packed.png", encoded(picture(7))), ("packed.txt", CAPTIONS["tags"].encode())]
    pack(unlabelled.root / "more.tar", files)
    picture(8).save(unlabelled.photos / "notepad.png")
    (unlabelled.photos / "notepad.txt").write_bytes("a café, best quality".encode("utf-16"))
    unlabelled.set(images=["photos", "more.tar"]).run("curated_images")
    for name in EXPORTS:
        unlabelled.cli("export", tmp_path / name)
    expected = CAPTIONS | {"packed": CAPTIONS["tags"], "notepad": "a café, best quality"}

    in_folder = {file.name: file.read_bytes() for file in (tmp_path / "kept").glob("*.txt")}
    assert in_folder == {file.name: file.read_bytes() for file in unlabelled.photos.glob("*.txt")} | dict(files[1:])
    with tarfile.open(tmp_path / "kept.tar") as archive:
        texts = [archive.extractfile(name).read().decode() for name in archive.getnames() if name.endswith(".txt")]
    assert sorted(texts) == sorted(expected.values())
    for rows in (
        map(json.loads, (tmp_path / "kept" / "metadata.jsonl").read_bytes().splitlines()),
        pq.read_table(tmp_path / "kept.parquet").to_pylist(),
        read_rows(tmp_path / "kept.csv"),
    ):
        assert {row["path"].removesuffix(".png"): row["caption"] for row in rows} == expected
    assert not any("quality" in (row["prompt"] or "") for row in unlabelled.rows("raw_images"))


def test_an_export_among_the_images_is_read_only_when_it_is_named(unlabelled):
    def listed(path):
        return [file.name for file in FileSet(path, unlabelled.root).files()]

    unlabelled.run("curated_images")
    before = {path: listed(path) for path in ("photos", "photos/**/*.png")}
    for name in EXPORTS:
        unlabelled.cli("export", unlabelled.photos / name)
    unlabelled.cli("export", unlabelled.photos / "more" / "shards", "--format", "webdataset")
    (unlabelled.photos / "kept").rename(unlabelled.photos / "renamed")
    assert {path: listed(path) for path in before} == before
    assert set(unlabelled.cli("status").stdout.splitlines()[0].split()) == {"raw_images", "up", "to", "date"}
    found = FolderContents(unlabelled.photos, unlabelled.root)
    assert (len(found.pictures), found.shards, found.tables) == (len(CAPTIONS), {}, [])
    assert "kept.csv" in " ".join(found.notes)

    for named in ("photos/renamed", "photos/kept.parquet", "photos/*.tar", "photos/more"):
        assert len(unlabelled.run("raw_images", images=[named]).table("raw_images")) == len(CAPTIONS)
    (unlabelled.photos / "kept.csv").write_text("image,rating\n")  # the user's own file, under the export's name
    assert "kept.csv" in listed("photos")


@pytest.fixture
def box(ran, tmp_path):
    return ran.copy_to(tmp_path / "pets")


def exported(box, *arguments):
    """The rows of a new export, and what the command said."""
    file = box.root.parent / "out.csv"
    file.unlink(missing_ok=True)
    said = box.cli("export", file, *arguments).stderr
    return read_rows(file), said


def test_changed_rules_are_applied_and_an_override_holds_until_the_file_is_edited(box):
    assert len(exported(box)[0]) == 30
    rows, said = exported(box.set(curate={"topk": 3}))
    assert (len(rows), "has been made again" in said) == (3, True)
    run_stages(load_config(box.file, {"curate": {"topk": 5}}), ["curated_images"])
    rows, said = exported(box)
    assert (len(rows), "overridden for one run" in said) == (5, True)
    assert len(exported(box.set(curate={"topk": 4}))[0]) == 4
    with pytest.raises(StoreError, match="behind 'hard_subset' have changed"):
        exported(box.set(select={"topk": 2}), "--table", "hard_subset")


def test_labels_that_no_run_has_seen_stop_the_export(box):
    box.edit("rating.csv", lambda rows: rows[::-1])
    assert len(exported(box)[0]) == 30
    box.edit("rating.csv", lambda rows: [rows[0] | {"rating": 1}, *rows[1:]])
    with pytest.raises(StoreError, match="labels have changed"):
        exported(box)
    assert len(exported(box, "--table", "image_scores")[0]) == 60


def test_scores_of_a_checkpoint_that_is_no_longer_in_use_stop_the_export(box):
    box.edit("rating.csv", lambda rows: [rows[0] | {"rating": float(rows[0]["rating"]) + 0.05}, *rows[1:]])
    box.run("curated_images")
    box.cli("rollback")
    with pytest.raises(StoreError, match="The images were scored by"):
        exported(box)


def test_images_rated_worst_are_not_kept_and_win_no_pair_although_the_model_likes_them(box, tmp_path):
    spoilt = [max(scene, key=scene.get) for scene in box.scenes[:6]]
    box.edit("rating.csv", lambda rows: [row | {"rating": 1} if row["image"] in spoilt else row for row in rows])
    for scene in box.scenes:
        for name, rating in scene.items():
            caption = (box.photos / name).with_suffix(".txt")
            caption.write_text(f"{caption.read_text()}, {'best' if rating > 3 else 'low'} quality\n")
    stages = ["raw_images", "judgements", "prompt_embeddings", "image_scores", "curated_images"]
    for more in ([], ["sample_losses", "review_queue"]):  # with an outdated consensus, and with a new one
        run_stages(box.project.config, [*stages, *more])
        work = WorkFolder(box.project.config.work_path)
        assert (current_consensus(work.latest("review_queue"), work.latest("judgements")) is not None) == bool(more)
        assert not {row["path"] for row in box.rows("curated_images")} & set(spoilt)
        shutil.rmtree(tmp_path / "pairs", ignore_errors=True)
        box.cli("export", tmp_path / "pairs" / "dpo.parquet", "--format", "pickapic")
        path = {row["image_id"]: row["path"] for row in box.rows("raw_images")}
        pairs = pq.read_table(tmp_path / "pairs" / "dpo.parquet").to_pylist()
        winners = [path[row["image_0_uid" if row["label_0"] else "image_1_uid"]] for row in pairs]
        assert len(winners) > 15
        assert not set(winners) & set(spoilt)
        assert [row["caption"] for row in pairs] == [(box.photos / w).with_suffix(".txt").read_text() for w in winners]
    liked_by_model = {row["path"] for row in box.rows("image_scores") if row["percentile"] > 50}
    assert liked_by_model >= set(spoilt)


def test_a_file_of_pairs_holds_one_aspect(rated, tmp_path):
    rows = read_rows(rated.root / "rating.csv")
    write_rows(rated.root / "gloom.csv", [row | {"rating": 6 - float(row["rating"])} for row in rows])
    feedback = [*rated.settings["feedback"], {"kind": "rating", "path": "gloom.csv", "aspect": "gloom"}]
    rated.set(feedback=feedback, evaluation={"compare": False, "bootstrap": 0}).run("image_scores")
    for aspect, named in (("quality", None), ("gloom", "gloom")):
        rated.set(curate={"aspect": named})
        rated.cli("export", tmp_path / f"{aspect}.parquet", "--table", "image_scores", "--format", "pickapic")
        assert set(pq.read_table(tmp_path / f"{aspect}.parquet")["aspect"].to_pylist()) == {aspect}
