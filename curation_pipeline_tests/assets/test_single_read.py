"""A first run reads each image once, and gives what separate reads give."""

import shutil
import sys
import tarfile
import threading
from collections import Counter
from pathlib import Path

import dagster as dg
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from curation_pipeline import build_definitions
from curation_pipeline.assets.engine.run import Run
from curation_pipeline.assets.graph import run_stages, store_for
from curation_pipeline.core.config.loading import load_config
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.encoders import batch_embedding
from curation_pipeline.encoders.asset_outputs import StoredEmbeddings
from curation_pipeline.encoders.embeddings import View
from curation_pipeline.errors import CurationError
from curation_pipeline.images import scan
from curation_pipeline.images.file_checks import ImageHeader
from curation_pipeline.images.single_read import ScannedImage, scan_with_consumers
from curation_pipeline.orchestration import io_managers
from curation_pipeline_tests.support.projects import encoded, picture, read_rows
from curation_pipeline_tests.support.workers import wait_for_worker_processes

READERS = ["raw_images", "judgements", "image_embeddings", "image_issues"]
_counters = []
sys.addaudithook(
    lambda event, details: event == "open" and [counter.update([str(details[0])]) for counter in _counters]
)


@pytest.fixture
def opened():
    """How often this process opens each file with a given suffix."""
    _counters.append(counter := Counter())
    yield lambda suffix: {Path(path).name: count for path, count in counter.items() if path.endswith(suffix)}
    _counters.clear()


def run(box, assets=READERS, **settings):
    return run_stages(load_config(box.file, settings), assets)


def shards(box):
    return list((box.project.config.cache_path / "vectors").glob("*/*.h5"))


@pytest.mark.slow
def test_a_first_run_opens_each_file_once_and_stores_what_separate_reads_store(rated, tmp_path, request):
    (rated.photos / "copy.png").write_bytes((rated.photos / "s0_0.png").read_bytes())
    (rated.photos / "cut.png").write_bytes(encoded(picture(1))[:99])
    apart = rated.set(flip=True, detail=True).copy_to(tmp_path / "apart").set(compute={"read_once": False})
    expected, opened = run(apart), request.getfixturevalue("opened")
    outputs = run(rated)

    assert opened(".png") == {file.name: 1 for file in rated.photos.glob("*.png")}
    for name in READERS:
        assert outputs[name].table().equals(expected[name].table())
        assert all(outputs[name].metadata[key] == expected[name].metadata[key] for key in ("computed", "reused"))
    ids = pack_ids(outputs["image_embeddings"].table()["image_id"])
    both = [
        store_for(box.project.config, "image_embeddings").load("image_embeddings", StoredEmbeddings)
        for box in (rated, apart)
    ]
    for view in (View("pooled"), View("mid", True), View("detail")):
        once, twice = (space.read(space.require(ids)) for space in (stored.open().space(view) for stored in both))
        np.testing.assert_allclose(once, twice, atol=2e-3)
        assert sum(len(shard.ids) for shard in both[0].open().space(view).shards) == 60
    assert [output.metadata["computed"] for output in run(rated).values()] == [0, 0, 0, 0]


@pytest.mark.slow
def test_dagster_reads_once_and_embeds_only_if_asked_to(rated, tmp_path, request, monkeypatch):
    monkeypatch.setattr(io_managers, "has_previews", lambda _: False)  # contact sheets read their few images

    def materialize(box, names):
        definitions = build_definitions(box.file)
        keys = [dg.AssetKey([box.project.config.key_prefix, name]) for name in names]
        definitions.resolve_implicit_global_asset_job_def().execute_in_process(asset_selection=keys)

    materialize(listed := rated.copy_to(tmp_path / "listed"), READERS[:2])
    assert {shard.parent.name.partition("-")[0] for shard in shards(listed)} == {"measures", "grey", "colours"}
    opened = request.getfixturevalue("opened")
    materialize(rated, READERS)
    assert Counter(opened(".png").values()) == {1: 60}
    assert rated.computed("image_embeddings") == rated.computed("image_issues") == 60


@pytest.mark.slow
def test_a_tar_with_votes_in_parquet_is_read_once(rated, request, monkeypatch):
    with tarfile.open(rated.root / "all.tar", "w") as tar:
        for file in sorted(rated.photos.iterdir()):
            tar.add(file, file.name)
    pq.write_table(pa.Table.from_pylist(read_rows(rated.root / "rating.csv")), rated.root / "votes.parquet")
    rated.set(images=["all.tar"], feedback=[{"kind": "rating", "path": "votes.parquet"}])
    opened = request.getfixturevalue("opened")
    read, extracted = tarfile.ExFileObject.read, Counter()
    monkeypatch.setattr(
        tarfile.ExFileObject, "read", lambda file, *size: extracted.update([file.name]) or read(file, *size)
    )
    assert run(rated)["image_embeddings"].metadata["computed"] == 60
    assert extracted.total() == len(list(rated.photos.iterdir()))
    assert opened(".tar") == {"all.tar": 2}  # first for its headers alone, since a caption may lie anywhere


@pytest.mark.slow
def test_a_scan_in_processes_hands_on_every_image(rated, monkeypatch, request):
    monkeypatch.setattr(scan, "_MIN_FILES_FOR_PROCESSES", 1)
    monkeypatch.setattr(scan, "_FILES_PER_PROCESS_JOB", 4)
    wait_for_worker_processes(monkeypatch)
    opened = request.getfixturevalue("opened")
    assert run(rated, compute={"workers": 3})["image_embeddings"].metadata["computed"] == 60
    assert not opened(".png")


@pytest.mark.slow
def test_only_what_a_shared_cache_lacks_is_embedded(rated, tmp_path):
    run(rated.set(cache=str(tmp_path / "cache")))
    shutil.rmtree(rated.project.config.work_path)
    outputs = run(rated.with_images(0, unlabelled=2))
    assert [(outputs[name].metadata["computed"], outputs[name].metadata["reused"]) for name in READERS[2:]] == [
        (8, 60)
    ] * 2


@pytest.mark.slow
def test_a_wrong_column_stops_the_run_before_anything_is_embedded(rated):
    rated.set(feedback=[{"kind": "rating", "path": "rating.csv", "columns": {"rating": "stars"}}])
    with pytest.raises(CurationError, match="stars"):
        run(rated)
    assert not shards(rated)


@pytest.mark.slow
def test_names_that_match_no_image_stop_the_run_before_anything_is_embedded(rated):
    rated.edit("rating.csv", lambda rows: [row | {"image": f"other_{row['image']}"} for row in rows])
    with pytest.raises(Exception, match="max_rejected"):
        rated.materialize()
    assert not shards(rated)


@pytest.mark.slow
def test_an_encoder_that_cannot_be_loaded_fails_its_own_asset(rated):
    with pytest.raises(CurationError, match="nowhere"):
        run(rated, encoder="timm:nowhere")
    assert len(rated.rows("raw_images")) == 60


@pytest.mark.slow
def test_an_interrupt_keeps_the_finished_vectors_through_cleaning(rated, monkeypatch):
    start, batches = batch_embedding.ImageEmbedder._start_batch, []

    def interrupted(self, batch, missing):
        if len(batches) == 3:
            raise KeyboardInterrupt
        batches.append(batch.ids)
        return start(self, batch, missing)

    monkeypatch.setattr(batch_embedding.ImageEmbedder, "_start_batch", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run(rated)
    monkeypatch.undo()
    rated.cli("gc")
    metadata = run(rated)["image_embeddings"].metadata
    assert (metadata["computed"], metadata["reused"]) == (36, 24)


@pytest.mark.slow
def test_what_a_broken_run_began_counts_as_reused_in_the_next(rated, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Run, "pop_early_work", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run(rated)
    monkeypatch.undo()
    outputs = run(rated)
    assert [(outputs[n].metadata["computed"], outputs[n].metadata["reused"]) for n in READERS[2:]] == [(0, 60)] * 2


@pytest.mark.slow
def test_progress_ends_at_the_number_of_distinct_sound_images(rated, caplog):
    (rated.photos / "copy.png").write_bytes((rated.photos / "s0_0.png").read_bytes())
    (rated.photos / "cut.png").write_bytes(encoded(picture(1))[:99])
    with caplog.at_level("INFO", "curation_pipeline"):
        run(rated)
    assert "60/60 images" in [line for line in caplog.messages if line.startswith("Embedding")][-1]


HEADER = ImageHeader(1, 1, 1, is_plain_jpeg=False)


@given(
    st.lists(st.sampled_from([0, 10, 3 << 20]), max_size=12),
    st.integers(0, 900),
    st.lists(st.integers(0, 20) | st.none(), min_size=1, max_size=3),
)
def test_each_taker_gets_the_images_in_order_for_as_long_as_it_listens(large, small, patience):
    images = [ScannedImage(str(number), bytes(size), HEADER) for number, size in enumerate([*large, *[1] * small])]
    taken = [[] for _ in patience]

    def taker(received, most):
        return lambda blocks: received.extend(
            block for _, block in zip(range(999 if most is None else most), blocks, strict=False)
        )

    assert scan_with_consumers(
        lambda give: len([give(image) for image in images]), list(map(taker, taken, patience))
    ) == len(images)
    for blocks, most in zip(taken, patience, strict=True):
        got = [image for block in blocks for image in block]
        assert got == images[: len(got)]
        assert len(blocks) == most or len(got) == len(images)


def test_a_failure_on_either_side_ends_the_relay_and_its_threads():
    def endless(give):
        while True:
            give(ScannedImage("a", b"", HEADER))

    before = set(threading.enumerate())
    with pytest.raises(ZeroDivisionError):
        scan_with_consumers(endless, [lambda _: 1 / 0, lambda blocks: sum(map(len, blocks))])
    with pytest.raises(ZeroDivisionError):
        scan_with_consumers(lambda _: 1 / 0, [list, list])
    assert set(threading.enumerate()) <= before
