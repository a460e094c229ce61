"""Hashed splits, images in two splits, and folds."""

from collections import Counter

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from curation_pipeline.core.config.inputs import SplitSettings
from curation_pipeline.feedback.arrays import CodedLists
from curation_pipeline.feedback.splits.assignment import assign_folds, find_overlaps, hashed_split


def test_hashed_splits_have_their_shares():
    counts = Counter(hashed_split(f"prompt {n}", SplitSettings(val=0.1, test=0.2)) for n in range(20_000))
    np.testing.assert_allclose(
        [counts[split] / 20_000 for split in ("train", "val", "test")], [0.7, 0.1, 0.2], atol=0.01
    )


def test_test_wins_an_image_unless_that_costs_over_a_tenth():
    def with_others(count):
        splits, images = ["train", "val", "test"] + ["train"] * count, [["x", "a"], ["x"], ["x"]] + [["b"]] * count
        losers, winners, shared = find_overlaps(pa.array(splits), CodedLists.of(pa.array(images)))
        return dict(zip(losers, winners.to_pylist(), strict=True)), shared

    assert with_others(17) == ({0: "test", 1: "test"}, False)
    assert with_others(16) == ({}, True)


@given(groups=st.lists(st.integers(0, 12), min_size=1, max_size=60), count=st.integers(2, 6), seed=st.integers(0, 9))
def test_a_group_lies_in_one_fold(groups, count, seed):
    folds = assign_folds(np.array(groups), count, seed)
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))
    assert len(set(folds)) == min(count, len(set(groups)))
