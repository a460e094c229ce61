"""What `curation export` writes: every row, the user's own captions, and nothing that a run reads back."""

import hashlib
import json
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from curation_pipeline.core.store.schemas import CURATED_IMAGES_SCHEMA
from curation_pipeline.errors import ConfigError
from curation_pipeline.export import Listing
from curation_pipeline.export.tables import export_listing
from curation_pipeline.images.file_set import FileSet
from curation_pipeline.starter.contents import FolderContents
from curation_pipeline_tests.support.projects import Sandbox, encoded, picture, read_rows
from curation_pipeline_tests.support.sources import pack

CAPTIONS = {
    "tags": "zorb, (best quality:1.2),masterpiece\r\nA toy on a shelf. \n",
    "only a tag": "low quality",
    "accents": "  café 猫\n\n",
}
EXPORTS = ("kept", "kept.parquet", "kept.tar", "kept.csv")


def sha(data):
    return hashlib.sha256(data).hexdigest()


def test_a_folder_that_datasets_loads_and_that_is_never_overwritten(mixed, tmp_path):
    import datasets

    mixed.cli("export", tmp_path / "kept")
    kept = mixed.rows("curated_images")
    assert {path.name: sha(path.read_bytes()) for path in tmp_path.glob("kept/*.png")} == {
        row["path"]: row["image_id"] for row in kept
    }
    loaded = datasets.load_dataset("imagefolder", data_dir=str(tmp_path / "kept"), split="train")
    assert sorted(loaded["score"]) == sorted(row["score"] for row in kept)
    with pytest.raises(ConfigError, match="already exists"):
        mixed.cli("export", tmp_path / "kept")


@pytest.mark.parametrize("table", ["curated_images", "hard_subset"])
def test_parquet_webdataset_and_folder_hold_every_row(mixed, tmp_path, table):
    import datasets

    for name in ("a.parquet", "a.tar", "a"):
        mixed.cli("export", tmp_path / name, "--table", table)
    count = len(mixed.rows(table))
    loaded = datasets.load_dataset("parquet", data_files=str(tmp_path / "a.parquet"), split="train")
    assert (len(loaded), (loaded[0].get("image") or loaded[0]["images"][0]).size) == (count, (48, 48))
    with tarfile.open(tmp_path / "a.tar") as archive:
        assert len({name.partition(".")[0] for name in archive.getnames()}) == count
    assert len((tmp_path / "a" / "metadata.jsonl").read_text().splitlines()) == count


def test_hostile_names_stay_inside_the_folder_and_formulas_stay_text(rated, tmp_path):
    names = ["../../up.png", "/abs.png", "A.png", "a.jpg"]
    pack(rated.root / "more.tar", [*((name, encoded(picture(n))) for n, name in enumerate(names)), ("a.txt", b"=1+1")])
    project = rated.set(images=["photos", "more.tar"]).run("raw_images")
    listing = Listing(project, "curated_images", pa.Table.from_pylist(rated.rows("raw_images"), CURATED_IMAGES_SCHEMA))
    export_listing(listing, tmp_path / "deep" / "er" / "out", "folder")
    assert len([path for path in (tmp_path / "deep" / "er" / "out").iterdir() if path.suffix in (".png", ".jpg")]) == 64
    assert not list(tmp_path.glob("deep/*.png"))
    export_listing(listing, tmp_path / "a.csv", "csv")
    assert [row["prompt"] for row in read_rows(tmp_path / "a.csv") if row["path"] == "a.jpg"] == ["'=1+1"]


@pytest.fixture
def unlabelled(tmp_path, resnet):
    box = Sandbox(tmp_path / "project", resnet).set(curate={"drop_issues": ["blank"]})
    for seed, (name, caption) in enumerate(CAPTIONS.items()):
        picture(seed).save(box.photos / f"{name}.png")
        (box.photos / f"{name}.txt").write_bytes(caption.encode())
    return box


@pytest.mark.slow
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


@pytest.mark.slow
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
    contents = FolderContents(unlabelled.photos, unlabelled.root)
    assert (len(contents.images), contents.shard_globs, contents.tables) == (len(CAPTIONS), {}, [])
    assert "kept.csv" in " ".join(contents.notes)

    for named in ("photos/renamed", "photos/kept.parquet", "photos/*.tar", "photos/more"):
        assert len(unlabelled.run("raw_images", images=[named]).table("raw_images")) == len(CAPTIONS)
    (unlabelled.photos / "kept.csv").write_text("image,rating\n")  # the user's own file, under the export's name
    assert "kept.csv" in listed("photos")
