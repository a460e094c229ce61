import pyarrow as pa
import pytest

from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline.errors import NewerFormatError, StoreError


def publish(work, key, values):
    return work.publish(work.draft("asset", key, {"table": pa.table({"x": values})}, {}))


def test_a_version_follows_the_content_and_a_key_finds_it_again(tmp_path):
    work = WorkFolder(tmp_path)
    first, same, other = publish(work, "a", [1]), publish(work, "b", [1]), publish(work, "c", [2])
    assert first.version == same.version != other.version
    assert (work.find("asset", "a").table()["x"].to_pylist(), work.require("asset").version) == ([1], other.version)


def test_an_edited_output_is_not_served_and_not_lost(tmp_path):
    work = WorkFolder(tmp_path)
    (publish(work, "a", [1]).folder / "table.parquet").write_bytes(b"mine")
    with pytest.raises(StoreError, match="is damaged"):
        work.require("asset")
    assert publish(work, "a", [1]).table()["x"].to_pylist() == [1]
    assert [path.read_bytes() for path in tmp_path.glob("asset/*.damaged/*")] == [b"mine"]


def test_a_file_that_is_not_ours_is_not_overwritten(tmp_path):
    (tmp_path / "asset").mkdir()
    (tmp_path / "asset" / "latest.json").write_text('{"mine": true}')
    publish(WorkFolder(tmp_path), "a", [1])
    assert [path.read_text() for path in tmp_path.glob("asset/*.damaged")] == ['{"mine": true}']


def test_a_newer_record_is_neither_read_nor_replaced(tmp_path):
    work = WorkFolder(tmp_path)
    publish(work, "a", [1])
    (tmp_path / "asset" / "latest.json").write_text('{"format_version": 2}')
    for action in (lambda: work.latest("asset"), lambda: publish(work, "b", [2])):
        with pytest.raises(NewerFormatError):
            action()
