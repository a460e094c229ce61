from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from curation_pipeline.reward import samplers


@given(
    rows=st.integers(1, 60),
    size=st.integers(1, 9),
    drop_last=st.booleans(),
    pool=st.integers(1, 4),
    seed=st.integers(0, 9),
)
def test_batches_have_their_length_and_no_row_twice(rows, size, drop_last, pool, seed):
    batches = samplers.BatchSampler(
        samplers.WeightedSampler(np.ones(rows), seed=seed),
        size,
        sizes=np.arange(rows) % 5,
        n_pool=pool,
        drop_last=drop_last,
    )
    drawn = [row for batch in batches for row in batch]
    assert len(list(batches)) == len(batches) > 0
    assert len(set(drawn)) == len(drawn) == (rows - rows % size if drop_last and rows >= size else rows)
    assert list(batches) == list(batches)


@given(rows=st.integers(1, 60), world=st.integers(1, 4), each=st.integers(1, 4))
def test_ranks_get_disjoint_rows_in_equal_steps(rows, world, each):
    ranks = [
        samplers.DistributedBatchSampler(
            samplers.BatchSampler(samplers.WeightedSampler(np.ones(rows)), world * each), rank=r, world_size=world
        )
        for r in range(world)
    ]
    drawn = [row for rank in ranks for batch in rank for row in batch]
    assert len(set(drawn)) == len(drawn) > rows - world
    assert {len(list(rank)) for rank in ranks} == {len(ranks[0])}


def test_epochs_differ_in_their_batches():
    batches = samplers.BatchSampler(samplers.WeightedSampler(np.ones(40)), 4)
    first = set(map(frozenset, batches))
    batches.set_epoch(1)
    assert not first & set(map(frozenset, batches))


def mean_draws(sampler, rows, epochs=600):
    counts = []
    for epoch in range(epochs):
        sampler.set_epoch(epoch)
        counts.append(np.bincount(list(sampler), minlength=rows))
        assert counts[-1].sum() == len(sampler)
    return np.array(counts)


def test_rare_ratings_are_repeated_without_bias_up_to_the_cap():
    counts = mean_draws(samplers.RatingBalanceSampler([1] * 23 + [2] * 10 + [3], max_repeats=4), 34)
    np.testing.assert_allclose(counts.mean(0), [1] * 23 + [2.3] * 10 + [4], atol=0.07)
    assert set(counts[:, 23:33].ravel()) == {2, 3}


def test_continuous_ratings_are_binned():
    ratings = np.concatenate([np.linspace(0, 0.05, 90), np.linspace(0.95, 1, 10)])
    assert samplers.balancing_repeats(ratings, None, 100).tolist() == [1] * 90 + [9] * 10


def test_weights_and_num_samples():
    counts = mean_draws(samplers.WeightedSampler(samplers.square_root_weights([0, 1, 4, 49]), num_samples=5), 4)
    np.testing.assert_allclose(counts.mean(0), [0, 0.5, 1, 3.5], atol=0.07)
    assert samplers.inverse_size_weights(["a", "b", "b"]).tolist() == [1, 0.5, 0.5]
    with pytest.raises(ValueError, match="not all zero"):
        samplers.WeightedSampler([0, 0])


def test_size_balance_at_least_halves_padding():
    sizes = np.random.default_rng(0).integers(2, 10, 2000)

    def padding(**options):
        return sum(
            (sizes[batch].max() - sizes[batch]).sum()
            for batch in samplers.BatchSampler(samplers.WeightedSampler(np.ones(2000)), 16, **options)
        )

    assert padding(sizes=sizes) < 0.1 * padding()


def test_sources_are_drawn_by_ratio_and_small_ones_restart():
    sources = [samplers.BatchSampler(samplers.WeightedSampler(np.ones(rows)), 4) for rows in (3, 400, 10)]
    steps = list(samplers.SourceMixer(sources, [2, 1, 0], steps=90))
    assert Counter(source for source, _ in steps) == {0: 60, 1: 30}
    assert all(sorted(batch) == [0, 1, 2] for source, batch in steps if source == 0)
