"""Each export is loaded by the tool that it is for, and must give back every row with its own image and values."""

import io
import json
import shutil
import tarfile

import datasets
import numpy as np
import pillow_heif
import pyarrow as pa
import pytest
import webdataset
from PIL import Image

from curation_pipeline.core.store.schemas import CURATED_IMAGES_SCHEMA, LABEL_NEXT_SCHEMA
from curation_pipeline.export import Options
from curation_pipeline.export.listing import Listing
from curation_pipeline.export.tables import export_listing
from curation_pipeline_tests.support.projects import Sandbox, encoded

TYPES = {"jpg": "JPEG", "jpeg": "JPEG", "png": "PNG", "webp": "WEBP", "avif": "AVIF", "tif": "TIFF", "heic": "HEIF"}
FOLDER_LOADERS = {
    "imagefolder": lambda folder, **more: datasets.load_dataset("imagefolder", data_dir=str(folder), **more),
    "path": lambda folder, **more: datasets.load_dataset(str(folder), **more),
}


class Photos:
    """A scanned project. The image at position n is 20 + n pixels wide, and has the score n."""

    def __init__(self, root, paths):
        self.root, self.paths, box = root, paths, Sandbox(root / "project", "timm:unused")
        for number, path in enumerate(paths):
            image, kind = Image.new("RGB", (20 + number, 20), "teal"), TYPES[path.rpartition(".")[2].lower()]
            (box.photos / path).parent.mkdir(parents=True, exist_ok=True)
            if kind == "HEIF":
                pillow_heif.from_pillow(image).save(box.photos / path)
            else:
                (box.photos / path).write_bytes(encoded(image, kind))
        self.folder, self.project = box.photos, box.run("raw_images")
        self.ids = {row["path"]: row["image_id"] for row in box.rows("raw_images")}

    def scored(self, prompts=None, **columns):
        prompts = prompts or [f"prompt {number}" for number in range(len(self.paths))]
        return [
            {"image_id": self.ids[path], "path": path, "score": float(number), "prompt": prompts[number]}
            | {name: values[number] for name, values in columns.items()}
            for number, path in enumerate(self.paths)
        ]

    def questions(self, *groups):
        paths = ([self.paths[number] for number in group] for group in groups)
        return [
            {"rank": rank, "paths": shown, "image_ids": [self.ids[path] for path in shown]}
            for rank, shown in enumerate(paths)
        ]

    def export(self, rows, name, format, **options):
        table, schema = (
            ("curated_images", CURATED_IMAGES_SCHEMA) if "path" in rows[0] else ("label_next", LABEL_NEXT_SCHEMA)
        )
        listing = Listing(self.project, table, pa.Table.from_pylist(rows, schema))
        assert export_listing(listing, self.root / name, format, Options(**options)) == len(rows)
        return self.root / name


def from_tar(path):
    return datasets.load_dataset("webdataset", data_files=str(path), split="train").to_iterable_dataset()


def from_library(path):
    return list(webdataset.WebDataset(str(path), shardshuffle=False).decode("pil"))


def widths_and_scores(rows):
    return sorted((row["image"].width - 20, row["score"]) for row in rows)


def expected_scores(count):
    return [(number, number) for number in range(count)]


@pytest.mark.parametrize("load", FOLDER_LOADERS.values(), ids=FOLDER_LOADERS)
@pytest.mark.parametrize(
    "paths",
    [
        ["a.png", "b.png"],
        ["a.jpg", "b.PNG", "c.webp", "d.avif", "e.tif", "x_jpg.rf.9f.jpg", "a [1] #2 50%.jpg", "猫/é.jpeg"],
        ["train-station.jpg", "a.jpg", "my test.png", "2val3.png", "dev.eval.png", "testing_1/b.jpg", "a-valid/c.jpg"],
        ["train/a.jpg", "test/b.jpg", "stray.jpg"],
        ["train/test/a.jpg", "train/b.jpg"],
        ["cats/train/a.jpg", "dogs/train/b.jpg", "dogs/val/c.jpg"],
        ["data/part-00000-of-00002.jpg", "a.jpg", "README.md/b.jpg"],
    ],
    ids=["captions", "types", "words", "stray", "nested", "classes", "shards"],
)
def test_a_folder_loads_whole_whatever_its_files_are_called(tmp_path, paths, load):
    photos = Photos(tmp_path, paths)
    loaded = load(photos.export(photos.scored(), "kept", "folder"))
    assert list(loaded) == ["train"]
    assert widths_and_scores(loaded["train"]) == expected_scores(len(paths))
    assert list(loaded["train"]["path"]) == paths


@pytest.mark.parametrize("prompt", ["a cat", None])
def test_a_new_export_under_an_old_name_is_not_taken_from_the_cache(tmp_path, prompt):
    photos = Photos(tmp_path, ["train/a.png", "train/b.png"])
    for count in (1, 2):
        folder = photos.export(photos.scored([prompt] * 2)[:count], "kept", "folder")
        assert widths_and_scores(FOLDER_LOADERS["path"](folder, split="train")) == expected_scores(count)
        shutil.rmtree(folder)


def test_only_the_names_that_datasets_would_misread_change(tmp_path, caplog):
    kept = ["trains/contest.jpg", "Test/latest.png", "b-00000-of-00002.png"]
    photos = Photos(tmp_path, [*kept, "train-station.jpg"])
    folder = photos.export(photos.scored(), "kept", "folder")
    names = [json.loads(line)["file_name"] for line in (folder / "metadata.jsonl").read_text().splitlines()]
    assert names == [*kept, "Train-station.jpg"]
    assert (folder / "Train-station.txt").read_text() == "prompt 3"
    assert "In 1 paths" in caplog.text


def test_every_split_word_of_datasets_is_known(tmp_path):
    words = [word for of_split in datasets.data_files.SPLIT_KEYWORDS.values() for word in of_split]
    photos = Photos(tmp_path, [f"{word}.png" for word in words])
    loaded = FOLDER_LOADERS["imagefolder"](photos.export(photos.scored(), "kept", "folder"), split="train")
    assert widths_and_scores(loaded) == expected_scores(len(words))


@pytest.mark.parametrize("load", FOLDER_LOADERS.values(), ids=FOLDER_LOADERS)
def test_split_folders_stay_splits_with_their_metadata(tmp_path, load):
    paths = ["set [1]/train/cat/a.jpg", "set [1]/train/dog/test-1.png", "test2017/b.jpg", "val/c.png"]
    photos = Photos(tmp_path, paths)
    folder = photos.export(photos.scored(["one", "two", None, "2024-05-01"]), "kept", "folder")
    loaded = load(folder)
    assert {split: widths_and_scores(rows) for split, rows in loaded.items()} == {
        "train": [(0, 0), (1, 1)],
        "test": [(2, 2)],
        "validation": [(3, 3)],
    }
    assert loaded["validation"][0]["prompt"] == "2024-05-01"
    assert [json.loads(line)["file_name"] for line in (folder / "metadata.jsonl").read_text().splitlines()] == paths


@pytest.mark.parametrize(("groups", "splits"), [([(0, 1), (2,)], ["train", "test"]), ([(0, 1), (1, 2)], ["train"])])
def test_rows_of_several_images_keep_splits_only_if_none_crosses(tmp_path, groups, splits):
    photos = Photos(tmp_path, ["train/a.png", "train/b.png", "test/c.png"])
    loaded = FOLDER_LOADERS["imagefolder"](photos.export(photos.questions(*groups), "next", "folder"))
    assert list(loaded) == splits
    assert [tuple(image.width - 20 for image in row["images"]) for split in splits for row in loaded[split]] == groups


@pytest.mark.slow
def test_a_column_that_is_empty_in_the_first_megabytes_of_the_metadata(tmp_path):
    photos = Photos(tmp_path, ["a.png", "b.png"])
    long, last = photos.scored(["long " * 20_000, "short"], **{"class": [None, "cat"]})
    loaded = FOLDER_LOADERS["imagefolder"](photos.export([long] * 120 + [last], "kept", "folder"), split="train")
    assert sorted(loaded["class"], key=bool) == [None] * 120 + ["cat"]


def test_a_tar_of_one_type_has_the_released_members_in_the_tables_order(tmp_path):
    photos = Photos(tmp_path, ["b.x.jpg", "a.jpeg"])
    with tarfile.open(photos.export(photos.scored(), "a.tar", "webdataset")) as archive:
        assert archive.getnames() == [f"00000000{n}.{ending}" for n in (0, 1) for ending in ("jpg", "txt", "json")]
        assert archive.extractfile("000000000.jpg").read() == (photos.folder / "b.x.jpg").read_bytes()


@pytest.mark.parametrize("load", [from_tar, from_library])
def test_a_tar_of_mixed_types_and_late_values(tmp_path, load, caplog):
    paths = ["a.png", *(f"v1.{number}.jpg" for number in range(6)), "b.webp", "c.avif", "d.tif"]
    photos, prompts, classes = Photos(tmp_path, paths), [None] * 8 + ["猫", None], [None] * 9 + ["cat"]
    samples = load(photos.export(photos.scored(prompts, **{"class": classes}), "a.tar", "webdataset"))
    assert sorted(
        (sample["jpg"].width - 20, sample["json"]["score"], sample["txt"], sample["json"]["class"])
        for sample in samples
    ) == [(number, number, prompts[number] or "", classes[number]) for number in range(10)]
    assert "under the key 'jpg', since loaders need one key. 4 of them" in caplog.text


@pytest.mark.parametrize("load", [from_tar, from_library])
@pytest.mark.parametrize(("pairs", "padded"), [(5, 0), (2, 3)])
def test_a_tar_of_single_images_and_pairs(tmp_path, load, pairs, padded):
    photos, groups = Photos(tmp_path, ["a.png", "b.png", "c.png"]), [(0,)] * 6 + [(1, 2)] * pairs
    samples = sorted(load(photos.export(photos.questions(*groups), "a.tar", "webdataset")), key=rank)
    assert [tuple(image.width - 20 for image in real_images(sample)) for sample in samples] == groups
    assert sum(bool(sample["json"].get("padding")) for sample in samples) == padded


def rank(sample):
    return sample["json"]["rank"]


def real_images(sample, names=("0.png", "1.png", "2.png", "3.png")):
    return [sample[name] for name in names if sample.get(name) and name not in (sample["json"].get("padding") or ())]


def test_small_shards_load_as_one_data_set(tmp_path):
    photos = Photos(tmp_path, [f"{number}.png" for number in range(8)])
    rows = photos.scored([None] * 7 + ["last"], **{"class": [None] * 6 + ["cat", None]})
    folder = photos.export(rows, "shards", "webdataset", shard_bytes=1)
    assert len(list(folder.iterdir())) > 2
    loaded = datasets.load_dataset(str(folder), split="train")
    assert sorted((row["png"].width - 20, row["json"]["score"]) for row in loaded) == expected_scores(8)


def test_avif_alone_keeps_its_name_and_loads_as_the_docs_say(tmp_path):
    photos = Photos(tmp_path, ["a.avif", "b.avif"])
    loaded = datasets.load_dataset("webdataset", data_files=str(photos.export(photos.scored(), "a.tar", "webdataset")))
    assert [row["avif"].width for row in loaded["train"].cast_column("avif", datasets.Image())] == [20, 21]
    loaded = FOLDER_LOADERS["imagefolder"](photos.export(photos.scored(), "kept", "folder"), split="train")
    assert widths_and_scores(loaded) == expected_scores(2)


def test_heic_becomes_png_where_only_pillow_will_read_it(tmp_path, caplog):
    photos = Photos(tmp_path, ["a.heic", "b.jpg"])
    loaded = datasets.load_dataset("parquet", data_files=str(photos.export(photos.scored(), "a.parquet", "parquet")))
    assert [(row["image"].format, row["image"].width) for row in loaded["train"]] == [("PNG", 20), ("JPEG", 21)]
    samples = webdataset.WebDataset(str(photos.export(photos.scored(), "a.tar", "webdataset")), shardshuffle=False)
    assert [Image.open(io.BytesIO(sample["png"])).format for sample in samples] == ["PNG", "JPEG"]
    folder = photos.export(photos.scored(), "kept", "folder")
    assert (folder / "a.heic").read_bytes() == (photos.folder / "a.heic").read_bytes()
    assert "register_heif_opener" in caplog.text


@pytest.mark.parametrize("table", ["review_queue", "image_scores", "image_issues"])
def test_a_runs_tables_load_in_every_format(mixed, tmp_path, table):
    """The review queue has every kind: single images, pairs, lists and masks."""
    rows = list(Listing(mixed.project, table).rows())
    for name in ("a", "a.parquet", "a.tar", "a.csv"):
        mixed.cli("export", tmp_path / name, "--table", table)
    expected = (len(rows), sum(len(row["image_ids"]) for row in rows), sum(bool(row.get("mask")) for row in rows))
    folder = FOLDER_LOADERS["path"](tmp_path / "a", split="train")
    parquet = datasets.load_dataset("parquet", data_files=str(tmp_path / "a.parquet"), split="train")
    for loaded, opened in ((folder, lambda mask: Image.open(tmp_path / "a" / mask)), (parquet, lambda mask: mask)):
        images = [row.get("images") or [row["image"]] for row in loaded]
        masks = [opened(row["mask"]) for row in loaded if row.get("mask")]
        assert (len(images), sum(map(len, images)), sum(np.asarray(mask).any() for mask in masks)) == expected
    for samples in (list(from_tar(tmp_path / "a.tar")), from_library(tmp_path / "a.tar")):
        images = [real_images(sample) or [sample["png"]] for sample in samples]
        masks = [mask for sample in samples for mask in real_images(sample, ["mask.png"])]
        assert (len(images), sum(map(len, images)), len(masks)) == expected
    assert len(datasets.load_dataset("csv", data_files=str(tmp_path / "a.csv"), split="train")) == len(rows)


def test_pairs_load_as_diffusion_dpo_loads_them(mixed, tmp_path):
    (tmp_path / "pairs").mkdir()
    stdout = mixed.cli("export", tmp_path / "pairs" / "dpo.parquet", "--format", "pickapic").stdout
    loaded = datasets.load_dataset(str(tmp_path / "pairs"), split="train")
    assert f"Wrote {len(loaded)} rows" in stdout
    assert {Image.open(io.BytesIO(row[side])).size for row in loaded for side in ("jpg_0", "jpg_1")} == {(48, 48)}
    assert all(row["caption"].startswith("a scene") and row["label_0"] + row["label_1"] == 1 for row in loaded)
