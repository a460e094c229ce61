"""Aspects that are judged on the same images share one design matrix, and no result changes by it."""

import numpy as np

from curation_pipeline.reward.fitting.fit_files import encode_fits


def test_only_learners_with_the_same_training_items_share_their_design(generated):
    rows = generated.rows(300, "rating")
    reversed_rows = [row | {"aspect": "other", "target": [-row["target"][0]]} for row in rows]
    first, second, alone = generated.learner(rows), generated.learner(reversed_rows), generated.learner(reversed_rows)
    other_split = generated.learner([row | {"split": "train"} for row in rows])
    fewer_items = generated.learner(rows[:200])
    for learner in (second, other_split, fewer_items):
        learner.share_design([first])

    np.testing.assert_array_equal(second.held_out_outputs, alone.held_out_outputs)
    assert len(second.fit_cache.fitted) == len(alone.fit_cache.fitted) - 1  # the axes, which the first one stores
    assert encode_fits([first]) != encode_fits([])
    assert second.design is first.design
    assert other_split.design is not first.design
    assert fewer_items.design is not first.design
