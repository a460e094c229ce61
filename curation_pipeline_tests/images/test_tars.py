import functools
import json
import os
import random
import tarfile
from http.server import SimpleHTTPRequestHandler

import pytest

from curation_pipeline.images.catalog import ImageAddress, read_at_addresses, read_images
from curation_pipeline.images.containers.base import Blob
from curation_pipeline.images.containers.tar import read_rows
from curation_pipeline.images.scan_records import image_id_of
from curation_pipeline_tests.support.servers import http_server
from curation_pipeline_tests.support.sources import captions, inventory, pack, png, source_at, streamed, write_files

CAPTIONED = ["cat", "cat.2", "day 3.14", "day 3.15", "cfg4.5", "elk_jpg.rf.0a1b", "elk_jpg.rf.ffee", "v1.0/a", ".hid"]
BARE = ["cat.final.png", "dog.1.png", "dog.2.png", "Mr.Fox.png", "Mr.Hen.png", "no_suffix", "wrong.dat", "day 3.16.PNG"]
FOLDER = {f"{name}.png": png(seed) for seed, name in enumerate(CAPTIONED)}
FOLDER |= {f"{name}.txt": f"about {name}".encode() for name in CAPTIONED}
FOLDER |= {name: png(seed) for seed, name in enumerate(BARE, 50)}
FOLDER |= {"README.txt": b"notes", "day 3.17.txt": b"its image is gone", "cut.9.png": png(99)[:40], "a.npy": b"\x93NUM"}


def seen(root, path):
    columns = ["path", "image_id", "status", "reason", "caption", "prompt"]
    listed = sorted(inventory(root, path).table.select(columns).to_pylist(), key=lambda row: row["path"])
    return listed, sorted((r.images, r.prompt) for r in streamed(root, path) if r.images and "cut" not in r.id)


def columns(path):
    rows = read_rows(str(path), None)
    return [{k: v.name if isinstance(v, Blob) else v for k, v in row.values.items()} for row in rows]


@pytest.mark.parametrize("name", ["set.tar", "set.tar.gz"])
@pytest.mark.parametrize("order", ["sorted", "images first", "texts first", 0, 1])
def test_a_tar_gives_what_its_folder_gives(tmp_path, name, order):
    names = sorted(FOLDER)
    if isinstance(order, int):
        random.Random(order).shuffle(names)
    elif order != "sorted":
        names.sort(key=lambda member: member.endswith(".txt"), reverse=order == "texts first")
    write_files(tmp_path / "folder", FOLDER)
    pack(tmp_path / name, [(f"./{member}", FOLDER[member]) for member in names])
    found = seen(tmp_path, name)
    assert found == seen(tmp_path, "folder")
    assert len(found[0]) == len(streamed(tmp_path, name)) == len(CAPTIONED) + len(BARE) + 1

    wanted = {image_id_of(FOLDER[image]): FOLDER[image] for image in ("day 3.15.png", "dog.2.png", "no_suffix")}
    read = read_images({name: source_at(tmp_path, name)}, inventory(tmp_path, name).table, wanted)
    assert {image.image_id: image.read() for image in read} == wanted


def test_webdataset_fields_make_one_row_wherever_they_lie(tmp_path):
    members = {
        "a.0.png": png(0),
        "b.png": png(1),
        "c.mask.png": png(2),
        "a.1.png": png(3),
        "a.1.txt": b"the second",
        "b.mask.png": png(4),
        "c.png": png(5),
        "d 1.5.png": png(6),
        "b.cls": b"7",
        "c.caption.txt": b"a cow",
        "d 1.5.png.json": b'{"stars": 4}',
        "a.json": json.dumps({"winner": "a", "0": "not the image"}).encode(),
    }
    pack(tmp_path / "set.tar", members.items())
    assert columns(tmp_path / "set.tar") == [
        {"__key__": "a", "0": "a.0.png", "1": "a.1.png", "1.txt": "the second", "winner": "a"},
        {"__key__": "b", "image": "b.png", "mask": "b.mask.png", "cls": "7"},
        {"__key__": "c", "image": "c.png", "mask": "c.mask.png", "caption": "a cow"},
        {"__key__": "d 1.5", "image": "d 1.5.png", "stars": 4},
    ]


def test_a_repeated_name_is_another_image_and_an_appended_caption_replaces_the_first(tmp_path):
    first = [("0.png", png(0)), ("0.txt", b"first"), ("1.png", png(1)), ("1.txt", b"old")]
    pack(tmp_path / "set.tar", [*first, ("0.png", png(2)), ("0.txt", b"second"), ("1.txt", b"new")])
    assert inventory(tmp_path, "set.tar").table["caption"].to_pylist() == ["first", "new", "second"]


def test_links_are_followed_and_what_cannot_be_read_is_listed(tmp_path):
    write_files(folder := tmp_path / "folder", {"a.png": png(0)})
    pack(folder / "inner.tar", [("z.png", png(1))])
    os.link(folder / "a.png", folder / "hard.png")
    os.symlink("a.png", folder / "soft.png")
    os.symlink("../elsewhere.png", folder / "out.png")
    with tarfile.open(tmp_path / "set.tar.gz", "w:gz") as archive:
        archive.add(folder, "set")
    found = {
        row["path"]: row["image_id"] or row["reason"] for row in inventory(tmp_path, "set.tar.gz").table.to_pylist()
    }
    assert [found.pop(f"set/{name}.png") for name in ("a", "hard", "soft")] == [image_id_of(png(0))] * 3
    assert {path: reason[:11] for path, reason in found.items()} == {
        "set/inner.tar": "a container",
        "set/out.png": "a link or s",
    }


def test_a_place_that_the_release_stored_is_still_read(tmp_path):
    pack(tmp_path / "set.tar", [("b.txt", b"b"), ("a.png", png(0)), ("b.png", png(1)), ("c 1.5.png", png(2))])
    stored = [(1, "image", "a.png"), (2, "image", "b.png"), (3, "5", "c 1.5.png")]
    places = [ImageAddress(image_id_of(png(seed)), "set.tar", "set.tar", *place) for seed, place in enumerate(stored)]
    read = read_at_addresses({"set.tar": source_at(tmp_path, "set.tar")}, places)
    assert [image.read() for image in read] == [png(0), png(1), png(2)]


@pytest.mark.parametrize("is_shard", [True, False])
def test_a_remote_tar_in_any_order(tmp_path, is_shard):
    members = [member for n in range(12) for member in ((f"{n}.x{n}.png", png(n)), (f"{n}.x{n}.txt", b"%d" % n))]
    pack(tmp_path / "set.tar", members if is_shard else members[::2] + members[1::2])
    with http_server(functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)) as url:
        assert captions(tmp_path, f"{url}/set.tar") == {f"{n}.x{n}.png": str(n) for n in range(12)}
        assert [row.prompt for row in streamed(tmp_path, f"{url}/set.tar")] == list(map(str, range(12)))
