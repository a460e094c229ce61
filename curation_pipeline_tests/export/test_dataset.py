"""`ImageDataset` shares the rows out among ranks and workers."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from curation_pipeline import ImageDataset
from curation_pipeline.errors import InputError
from curation_pipeline.images.streaming import StreamedRow
from curation_pipeline_tests.images.test_sources import as_hub_shards, as_parquet, as_paths, as_tar

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
SIZES = st.lists(st.integers(0, 12), min_size=1, max_size=5).filter(sum)


class Numbers:
    def __init__(self, name, size, countable=True):
        self.name, self.size, self.countable = name, size, countable

    def count(self):
        assert self.countable
        return self.size

    def rows(self, wanted):
        return (StreamedRow(f"{self.name}/{row}") for row in range(self.size) if row in wanted)


def by_rank(parts, world, workers, epoch=0, **options):
    """What each rank gets from all its workers."""
    examples_by_rank = []
    for rank in range(world):
        dataset = ImageDataset(parts, rank=rank, world_size=world, **options)
        dataset.set_epoch(epoch)
        examples_by_rank.append([])
        for number in range(workers):
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(
                    "torch.utils.data.get_worker_info",
                    lambda n=number: type("Worker", (), {"id": n, "num_workers": workers}),
                )
                examples_by_rank[-1] += dataset
    return examples_by_rank


@given(sizes=SIZES, world=st.integers(1, 3), workers=st.integers(1, 4))
def test_scoring_sees_each_row_once(sizes, world, workers):
    ranks = by_rank([Numbers(*part, countable=False) for part in enumerate(sizes)], world, workers)
    assert sorted(sample["id"] for rank in ranks for sample in rank) == sorted(
        f"{n}/{row}" for n, size in enumerate(sizes) for row in range(size)
    )


@given(
    sizes=SIZES,
    world=st.integers(1, 3),
    workers=st.integers(1, 4),
    size=st.integers(1, 4),
    repeats=st.integers(1, 3),
    stated=st.sampled_from([None, 5]),
)
def test_training_gives_every_rank_the_same_whole_batches(sizes, world, workers, size, repeats, stated):
    parts = [Numbers(*part, countable=not stated) for part in enumerate(sizes)]
    ranks = by_rank(
        parts,
        world,
        workers,
        mode="train",
        batch_size=size,
        repeats=repeats,
        batches_per_epoch=stated,
        shuffle_buffer=4,
    )
    assert {len(rank) for rank in ranks} == {stated or max(sum(sizes) * repeats // (world * size), 1)}
    assert {len(batch) for rank in ranks for batch in rank} == {size}
    if not stated and sum(sizes) * repeats >= world * size:
        assert max(Counter(sample["id"] for rank in ranks for batch in rank for sample in batch).values()) <= repeats


def test_the_order_follows_the_seed_and_the_epoch():
    orders = [
        [s["id"] for s in by_rank([Numbers(n, 9) for n in range(4)], 1, 1, epoch, mode="train", seed=seed)[0]]
        for seed, epoch in ((0, 0), (0, 0), (0, 1), (1, 0))
    ]
    assert orders[0] == orders[1]
    assert len(set(map(tuple, orders))) == 3


@pytest.mark.slow
@pytest.mark.parametrize("form", [lambda box: "photos", as_tar, as_parquet, as_paths, as_hub_shards])
def test_real_sources_through_more_workers_than_shards(rated, form, monkeypatch):
    monkeypatch.chdir(rated.root)
    source, expected = (
        form(rated),
        {row["image_id"]: row["prompt"] for row in rated.run("raw_images").table("raw_images").to_pylist()},
    )
    for mode in ("score", "train"):
        samples = [
            s
            for batch in DataLoader(ImageDataset(source, mode=mode, batch_size=4, transform=str), None, num_workers=3)
            for s in batch
        ]
        assert sorted(sample["image_id"] for sample in samples) == sorted(expected)
        assert form is as_paths or all(sample["prompt"] == expected[sample["image_id"]] for sample in samples)


def test_an_unreadable_row_is_reported_when_scoring_and_replaced_when_training(rated, caplog):
    (rated.photos / "s0_0.png").write_bytes(b"")
    assert [(s["id"], s["problem"]) for s in ImageDataset(rated.photos) if s["image"] is None] == [
        ("s0_0.png", "the file is empty")
    ]
    assert sum(sample["image"] is not None for sample in ImageDataset(rated.photos, mode="train")) == 60
    assert "s0_0.png is left out" in caplog.text
    with pytest.raises(InputError, match="No row can be read"):
        list(ImageDataset(rated.photos / "s0_0.png", mode="train"))


def test_the_hard_subset(mixed):
    samples = {sample["id"]: sample for sample in ImageDataset.from_project(mixed.file)}
    for row in mixed.rows("hard_subset"):
        sample = samples.pop(row["sample_id"])
        assert (sample["image_ids"], sample["fields"]["label"], bool(sample["fields"]["mask"])) == (
            row["image_ids"],
            row["label"],
            row["kind"] == "mask",
        )
    assert not samples
