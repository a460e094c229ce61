import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from curation_pipeline.errors import InputError
from curation_pipeline.images import remote
from curation_pipeline.images.locations import open_location
from curation_pipeline.images.scan_records import image_id_of
from curation_pipeline_tests.support.projects import Sandbox
from curation_pipeline_tests.support.sources import inventory, pack, png, source_at, streamed, write_files
from curation_pipeline_tests.support.web import serving

QUERIES = ["", "?download=true", "?Expires=1&Signature=a%2Fb%2B%3A*/c.d~/"]
RATINGS = [{"image": "a.png", "rating": 1}, {"image": "b.png", "rating": 2}]


@pytest.fixture(autouse=True)
def _no_retries(monkeypatch):
    monkeypatch.setattr(remote, "RETRY_SECONDS", ())


def parquet(rows):
    pq.write_table(pa.Table.from_pylist(rows), sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("query", QUERIES)
def test_images_behind_a_query_or_in_a_chunked_reply(tmp_path, query, chunked):
    pack(tmp_path / "a.tar.gz", [("a.png", png(0))])
    files = {
        "a.tar.gz": (tmp_path / "a.tar.gz").read_bytes(),
        "a.parquet": parquet([{"image": png(0)}]),
        "a.png": png(0),
    }
    with serving({f"/set/{name}{query}": data for name, data in files.items()}, chunked=chunked) as url:
        for name in files:
            path = f"{url}/set/{name}{query}"
            table = inventory(tmp_path, path).table
            assert (table["file"].to_pylist(), table["image_id"].to_pylist()) == ([name], [image_id_of(png(0))])
            assert [row.images[0][1] for row in streamed(tmp_path, path)] == [png(0)]


@pytest.mark.slow
@pytest.mark.parametrize("chunked", [False, True])
def test_feedback_behind_a_query_or_in_a_chunked_reply(tmp_path, resnet, chunked):
    files = {
        f"/r.csv{QUERIES[2]}": b"image,rating\na.png,1\nb.png,2\n",
        "/r.json?download=true": json.dumps(RATINGS).encode(),
        f"/r.parquet{QUERIES[2]}": parquet(RATINGS),
        "/get.php?file=r.jsonl&v=2": "\n".join(map(json.dumps, RATINGS)).encode(),
        "/export?format=json&gid=0": json.dumps(RATINGS).encode(),
    }
    box = Sandbox(tmp_path, resnet)
    write_files(box.photos, {"a.png": png(0), "b.png": png(1)})
    with serving(files, chunked=chunked) as url:
        box.set(feedback=[{"kind": "rating", "path": url + name} for name in files]).run("judgements")
        assert [row["target"] for row in box.rows("judgements")] == [[1], [2]] * len(files)
        files[f"/r.csv{QUERIES[2]}"] = b"image,rating\na.png,3\nb.png,2\n"
        assert box.run("judgements").table("judgements")["target"][0].as_py() == [3]


def test_a_large_file_from_a_server_that_gives_no_ranges():
    data = bytes(range(256)) * (40 << 10)
    with serving({"/big": data}) as url, open_location(f"{url}/big") as file:
        file.seek(9 << 20)
        assert file.read() == data[9 << 20 :]


@pytest.mark.slow
def test_a_data_set_that_a_script_builds_is_named_as_such_at_once(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(remote, "RETRY_SECONDS", (0,))
    write_files(tmp_path / "pets", {"pets.py": b"import datasets\n"})
    with pytest.raises(InputError, match=r"built by a script.*refs/convert/parquet"):
        source_at(tmp_path, "hf://pets").files()
    assert "Trying again" not in caplog.text
