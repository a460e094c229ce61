"""Every kind of source gives the results of a folder, and only what changed in it is read again."""

import functools
import json
import os
from http.server import SimpleHTTPRequestHandler

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from curation_pipeline.errors import InputError
from curation_pipeline.images import remote
from curation_pipeline_tests.support.projects import Sandbox, encoded, picture, read_rows
from curation_pipeline_tests.support.servers import http_server
from curation_pipeline_tests.support.sources import pack

pytestmark = pytest.mark.slow


def write_parquet(path, files, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    images = [{"bytes": file.read_bytes(), "path": file.name} for file in files]
    captions = [file.with_suffix(".txt").read_text() for file in files]
    pq.write_table(pa.table({"image": images, "caption": captions, **columns}), path, row_group_size=7)


def as_parquet(box):
    files = sorted(box.photos.glob("*.png"))
    for number, part in enumerate((files[:9], files[9:])):
        write_parquet(box.root / "set" / "data" / f"train-0000{number}-of-00002.parquet", part)
    return "set/data/*.parquet"


def as_tar(box):
    pack(box.root / "all.tar", [(file.name, file.read_bytes()) for file in sorted(box.photos.iterdir())])
    return "all.tar"


def as_paths(box):
    files = sorted(box.photos.glob("*.png"))
    pq.write_table(pa.table({"image_path": [f"photos/{file.name}" for file in files]}), box.root / "paths.parquet")
    return "paths.parquet"


def as_hub_shards(box):
    as_parquet(box)
    return {"path": "hf://set", "split": "train"}


def as_image_folder(box, streaming):
    (box.root / "folder").mkdir()
    rows = []
    for file in sorted(box.photos.glob("*.png")):
        (box.root / "folder" / file.name).write_bytes(file.read_bytes())
        rows.append(json.dumps({"file_name": file.name, "words": file.with_suffix(".txt").read_text()}))
    (box.root / "folder" / "metadata.jsonl").write_text("\n".join(rows))
    return {"path": "hf://folder", "caption_column": "words", "streaming": streaming}


def results(project):
    ids = sorted(project.table("raw_images")["image_id"].to_pylist())
    return ids, project.embeddings(ids), project.table("sample_losses").select(["sample_id", "loss"]).to_pydict()


@pytest.fixture(scope="module")
def plain(tmp_path_factory, clip):
    box = Sandbox(tmp_path_factory.mktemp("plain"), clip).with_images(6).with_feedback("rating")
    return box, results(box.run("sample_losses"))


def assert_same(box, expected, source, name):
    ids, vectors, losses = results(box.run("sample_losses", images=[source], workdir=name))
    assert (ids, losses["sample_id"]) == (expected[0], expected[2]["sample_id"])
    np.testing.assert_allclose(vectors, expected[1], atol=2e-3)
    np.testing.assert_allclose(losses["loss"], expected[2]["loss"], atol=2e-3)


FORMS = {
    "glob": lambda box: "photos/*.PNG",
    "parquet": as_parquet,
    "tar": as_tar,
    "paths": as_paths,
    "hub_shards": as_hub_shards,
    "hub_streamed": functools.partial(as_image_folder, streaming=True),
    "hub_downloaded": functools.partial(as_image_folder, streaming=False),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_source_gives_the_results_of_a_folder(plain, form, tmp_path):
    box = plain[0].copy_to(tmp_path / "copy")
    assert_same(box, plain[1], FORMS[form](box), form)


@pytest.mark.parametrize("form", [lambda box: "photos", as_tar, as_parquet])
def test_s3_gives_the_results_of_a_folder(plain, s3_endpoint, form, tmp_path):
    box = plain[0].copy_to(tmp_path / "copy")
    source, top = form(box), f"bucket/{tmp_path.name}"
    s3_endpoint.put(str(box.root / source.split("/")[0]), f"{top}/{source.split('/')[0]}", recursive=True)
    assert_same(box, plain[1], f"s3://{top}/{source}", "s3")
    again = box.run("raw_images", images=[f"s3://{top}/{source}"], workdir="s3")
    assert again.metadata("raw_images")["computed"] == 0


def test_the_cache_can_be_an_fsspec_url(plain, s3_endpoint, tmp_path):
    box = plain[0].copy_to(tmp_path / "copy").set(cache="s3://bucket/cache")
    assert_same(box, plain[1], "photos", "first")
    assert box.run("image_embeddings", workdir="second").metadata("image_embeddings")["computed"] == 0
    assert s3_endpoint.glob("bucket/cache/vectors/pooled-*/*.h5")


def test_passing_network_faults_are_ridden_out_and_lasting_ones_keep_the_outputs(plain, tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "RETRY_SECONDS", (0, 0, 0))
    box, faults = plain[0].copy_to(tmp_path / "copy"), [2]
    as_tar(box)

    class Flaky(SimpleHTTPRequestHandler):
        def send_head(self):
            faults[0] -= 1
            return self.send_error(503) if faults[0] >= 0 else super().send_head()

        def log_message(self, *_):
            pass

    with http_server(functools.partial(Flaky, directory=box.root)) as url:
        assert_same(box, plain[1], f"{url}/all.tar", "work")
        faults[0] = 1000
        with pytest.raises(InputError, match=r"Cannot read http.*503"):
            box.run("raw_images", images=[f"{url}/all.tar"])
    assert len(box.rows("raw_images")) == 24


def test_a_new_shard_costs_only_itself_and_rows_can_be_feedback(rated):
    files = sorted(rated.photos.glob("*.png"))
    (rated.root / "names.txt").write_text("cat\ndog\n")
    rated.set(
        images=["shards/*.parquet"],
        feedback=[{"kind": "class", "columns": {"class": "label"}, "class_map": "names.txt"}],
    )
    write_parquet(rated.root / "shards" / "0.parquet", files[:10], label=[0, 1] * 5)
    rated.run("judgements")
    write_parquet(rated.root / "shards" / "1.parquet", files[10:14], label=[1] * 4)
    rated.run("judgements")
    assert rated.computed("raw_images") == 4
    assert [(row["row"], row["label"]) for row in rated.rows("judgements")][8:11] == [
        (8, "cat"),
        (9, "dog"),
        (10, "dog"),
    ]


def test_an_edit_to_a_file_that_a_row_points_to_is_noticed(rated):
    rated.set(images=[as_paths(rated)]).run("raw_images")
    rated.run("raw_images")
    picture(99).save(rated.photos / "s0_0.png")
    assert rated.run("raw_images").metadata("raw_images")["computed"] == 1


def test_a_data_sets_config_limit_and_image_valued_target(rated):
    files = sorted(rated.photos.glob("*.png"))[:8]
    masks = [{"bytes": encoded(picture(0).convert("1")), "path": None}] * 8
    write_parquet(rated.root / "set" / "big" / "part.parquet", files, annotation=masks)
    write_parquet(rated.root / "set" / "small" / "part.parquet", files[:2], annotation=masks[:2])
    configs = "".join(f"- {{config_name: {name}, data_files: {name}/*.parquet}}\n" for name in ("small", "big"))
    (rated.root / "set" / "README.md").write_text(f"---\nconfigs:\n{configs}---\n")
    rated.set(
        images=[{"path": "hf://set", "config": "big", "limit": 5}],
        feedback=[{"kind": "mask", "columns": {"mask": "annotation"}}],
    )
    rated.run("judgements")
    assert [row["status"] for row in rated.rows("judgements")] == ["ok"] * 5
    assert len(rated.rows("raw_images")) == 5
    with pytest.raises(InputError, match="no split 'test'"):
        rated.run("raw_images", images=[{"path": "hf://set", "config": "big", "split": "test"}])


def test_a_folder_as_people_leave_it(tmp_path, resnet):
    box, data = Sandbox(tmp_path, resnet), encoded(picture(0))
    (box.photos / "Été 1").mkdir()
    good = ["Été 1/Café au lait.PNG", "a.png", "really_png.jpg", "no_suffix"]
    for name in [*good, ".DS_Store", "._a.png", "Thumbs.db"]:
        (box.photos / name).write_bytes(data)
    os.symlink(box.photos, box.photos / "Été 1" / "loop")
    (box.photos / "cut.png").write_bytes(data[:100])
    (box.photos / "empty.jpg").touch()
    box.run("raw_images")
    found = {row["path"]: row["reason"] for row in box.rows("raw_images")}
    assert sorted(found) == sorted([*good, "cut.png", "empty.jpg"])
    assert ("cut off" in found["cut.png"], found["empty.jpg"], found["no_suffix"]) == (True, "the file is empty", None)
    (box.photos / "cut.png").write_bytes(data)
    assert [box.run("raw_images").metadata("raw_images")[name] for name in ("computed", "rejected")] == [1, 1]


def test_names_in_a_tar_are_only_labels_and_a_cut_tar_is_an_error(tmp_path, resnet):
    box = Sandbox(tmp_path / "deep" / "project", resnet).set(images=["a.tar"])
    pack(box.root / "a.tar", [("../../out.png", encoded(picture(0))), (f"{tmp_path}/abs.png", encoded(picture(1)))])
    assert box.run("image_embeddings").metadata("image_embeddings")["computed"] == 2
    assert not list(tmp_path.rglob("*.png"))
    (box.root / "a.tar").write_bytes((box.root / "a.tar").read_bytes()[:900])
    with pytest.raises(InputError, match="not a whole tar"):
        box.run("raw_images")


@pytest.mark.parametrize("source", ["gone", "photos/*.tiff", "masks"])
def test_a_missing_or_empty_source_never_replaces_good_outputs(rated, source):
    rated.run("judgements")
    (rated.root / "masks").mkdir()
    (rated.root / "masks" / "notes.txt").touch()
    with pytest.raises(InputError, match=r"matches no file|holds no images"):
        rated.run("judgements", images=[source])
    assert len(rated.rows("raw_images")) == len(read_rows(rated.root / "rating.csv"))
