import hashlib
import json

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from upath import UPath

from curation_pipeline.core.store.vectors import VectorSpace, pack_ids, unpack_ids
from curation_pipeline.errors import NewerFormatError, StoreError


def ids(numbers):
    # Trailing zero bytes are what numpy's byte strings would drop.
    return pack_ids(hashlib.sha256(str(n).encode()).hexdigest()[:60] + "0000" for n in numbers)


def vectors(numbers):
    return np.array([[n, -n, 0.5] for n in numbers], np.float32).reshape(-1, 3)


def space(folder):
    return VectorSpace(folder, {"view": "pooled"})


@given(shards=st.lists(st.lists(st.integers(0, 50), max_size=12), min_size=1, max_size=5), data=st.data())
def test_what_is_added_is_read_back_in_any_order(tmp_path_factory, shards, data):
    folder = tmp_path_factory.mktemp("space")
    for numbers in [[0], *shards]:
        space(folder).add(ids(numbers), vectors(numbers))
    stored = sorted({0, *(n for numbers in shards for n in numbers)})
    wanted, opened = data.draw(st.lists(st.sampled_from(stored), max_size=30)), space(folder)
    assert np.array_equal(opened.read(opened.require(ids(wanted))), vectors(wanted))
    assert (opened.locate(ids(range(60))) >= 0).tolist() == [n in stored for n in range(60)]
    assert pack_ids(unpack_ids(ids(wanted))).tobytes() == ids(wanted).tobytes()


def test_a_shard_is_plain_hdf5(tmp_path):
    space(tmp_path).add(ids([1, 2]), vectors([1, 2]))
    with h5py.File(next(tmp_path.glob("*.h5"))) as file:
        assert (file["vectors"].dtype, file["vectors"][1].tolist(), file.attrs["format_version"]) == (
            "f2",
            [2, -2, 0.5],
            1,
        )


def flip_a_byte(shard):
    shard.write_bytes(shard.read_bytes()[:-1] + b"\x01")


def swap_the_ids(shard):
    record = json.loads(shard.with_suffix(".json").read_text())
    shard.with_suffix(".json").write_text(json.dumps(record | {"ids": record["ids"][64:] + record["ids"][:64]}))


@pytest.mark.parametrize("damage", [flip_a_byte, swap_the_ids, lambda shard: shard.write_bytes(b"not HDF5")])
def test_a_damaged_shard_is_set_aside_and_the_rest_kept(tmp_path, damage):
    for numbers in ([1, 2], [3]):
        space(tmp_path).add(ids(numbers), vectors(numbers))
    damage(min(tmp_path.glob("*.h5")))
    assert (space(tmp_path).locate(ids([1, 2, 3])) >= 0).tolist() == [False, False, True]
    assert len(list(tmp_path.glob("*.damaged"))) == 1


def test_damaged_files_are_set_aside_in_a_cache_at_a_url(tmp_path):
    folder = UPath(f"memory://{tmp_path.name}")
    for numbers in ([1, 2], [3]):
        space(folder).add(ids(numbers), vectors(numbers))
    min(folder.glob("*.h5")).write_bytes(b"not HDF5")
    (folder / "checked.json").write_bytes(b"not JSON")
    assert (space(folder).locate(ids([1, 2, 3])) >= 0).tolist() == [False, False, True]
    assert len(list(folder.glob("*.h5.*.damaged"))) == 1


def test_a_shard_counts_only_once_its_manifest_is_written(tmp_path):
    space(tmp_path).add(ids([1]), vectors([1]))
    next(tmp_path.glob("*-*.json")).unlink()
    with pytest.raises(StoreError, match="1 'pooled' vectors are not in"):
        space(tmp_path).require(ids([1]))


def test_a_newer_format_is_refused(tmp_path):
    space(tmp_path).add(ids([1]), vectors([1]))
    next(tmp_path.glob("*-*.json")).write_text('{"format_version": 99}')
    with pytest.raises(NewerFormatError, match=r"format version 99.*Upgrade"):
        space(tmp_path)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_values_that_are_not_finite_are_never_stored(tmp_path, value):
    with pytest.raises(ValueError, match="finite"):
        space(tmp_path).add(ids([1]), vectors([value]))
