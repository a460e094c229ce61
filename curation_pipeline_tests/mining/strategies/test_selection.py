from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from curation_pipeline.assets.checks import check_subset_beats_random
from curation_pipeline.core.config.mining import SelectSettings
from curation_pipeline.core.errors import ConfigError
from curation_pipeline.mining.strategies.limits import apportion
from curation_pipeline.mining.strategies.selection import Pool, Selection
from curation_pipeline_tests.support.projects import figure


def chosen(box, **select):
    return box.run("hard_subset", select=select).table("hard_subset").to_pylist()


@pytest.mark.parametrize("strategy", ["learnable", "coverage", "top_loss", "random"])
@pytest.mark.parametrize("rounds", [1, 3])
def test_a_subset_has_its_exact_size_and_reasons(rated, strategy, rounds):
    rows = chosen(rated.with_feedback("rating", wrong_every=9), strategy=strategy, top_ratio=0.29, rounds=rounds)
    assert len({row["sample_id"] for row in rows}) == len(rows) == 36 * 29 // 100
    assert all(row["reason"] for row in rows)
    assert len(rated.rows("sample_losses")) == 36
    if strategy in ("learnable", "coverage"):
        assert not {(row["source"], row["row"]) for row in rows} & rated.wrong


def test_top_loss_takes_the_highest_and_everything_can_be_asked_for(rated):
    rows = chosen(rated.with_feedback("rating", wrong_every=9), strategy="top_loss", topk=5)
    assert [row["loss"] for row in rows] == sorted((row["loss"] for row in rated.rows("sample_losses")), reverse=True)[
        :5
    ]
    assert len(chosen(rated, top_ratio=1)) == 36


def test_the_learnable_subset_does_not_learn_wrong_labels_as_the_highest_losses_do(mixed):
    assert figure(mixed.project, "pair", "subset") > max(0.85, figure(mixed.project, "pair", "top_loss"))


@pytest.mark.parametrize("strategy", ["learnable", "top_loss"])
def test_quotas_and_the_cap_per_prompt(rated, strategy):
    rated.with_feedback("rating", "pair", "class")
    rows = chosen(rated, strategy=strategy, topk=20, quota_by="source", quotas={"pair.csv": 2})
    assert Counter(row["kind"] for row in rows) == {"rating": 5, "pair": 10, "class": 5}
    rows = chosen(rated.with_feedback("class"), strategy=strategy, topk=12, quota_by="class", quotas={"dark": 3})
    assert Counter(row["label"] for row in rows) == {"dark": 9, "light": 3}
    assert len({row["row"] // 4 for row in chosen(rated, strategy=strategy, topk=9, max_per_prompt=1)}) == 9
    with pytest.raises(ConfigError, match="Did you mean 'dark'"):
        chosen(rated, quota_by="class", quotas={"drak": 1})


@given(
    count=st.integers(0, 60), parts=st.lists(st.tuples(st.integers(1, 9), st.integers(0, 20)), min_size=1, max_size=5)
)
def test_apportioning_fills_the_count_within_the_sizes(count, parts):
    shares, sizes = np.array(parts).T
    given_out = apportion(count, shares.astype(float), sizes)
    assert (given_out.sum(), (given_out <= sizes).all()) == (min(count, sizes.sum()), True)


def test_a_pinned_checkpoint_can_be_the_scorer(rated):
    earlier = rated.run("image_scores", train={"data": "all"})
    scores = {row["image_id"]: row["score"] for row in rated.rows("image_scores")}
    rated.run("hard_subset", losses={"checkpoint": str(earlier.checkpoint())})
    losses = rated.rows("sample_losses")
    assert [float(row["prediction"]) for row in losses] == pytest.approx(
        [scores[row["image_ids"][0]] for row in losses], abs=0.01
    )


def test_the_check_warns_when_the_subset_loses(rated):
    rated.with_images(10).with_feedback("pair", wrong_every=5).run(
        "evaluation", select={"strategy": "top_loss", "top_ratio": 0.1}
    )
    assert check_subset_beats_random(rated.project.table("evaluation")).level == "warn"
    assert rated.project.metadata("reward_checkpoint")["data"] != "subset"


def test_label_next_asks_for_distinct_unlabelled_images_or_new_pairs_of_one_prompt(mixed, rated):
    paths = [path for row in mixed.rows("label_next") for path in row["paths"]]
    assert len(set(paths)) == 5
    assert not set(paths) & {name for scene in mixed.scenes for name in scene}
    rated.with_feedback("pair").with_images(0, unlabelled=2).run("label_next", label_next={"budget": 50})
    pairs = [row["paths"] for row in rated.rows("label_next")]
    assert len({frozenset(pair) for pair in pairs}) == 12
    assert {(a[:3], b[:3]) for a, b in pairs} == {("s15", "s15"), ("s16", "s16")}


def test_a_strategy_takes_each_judgement_once_and_is_told_of_wrong_positions():
    def taken(positions):
        zeros = np.zeros(6)
        pool = Pool(np.arange(6), zeros, zeros, zeros > 0, zeros.astype(int), [])
        selection = Selection(pool, SelectSettings(strategy="mine"), 4, 0)
        selection.take(positions, "why")
        return selection.positions

    assert [taken(own) for own in ([3, 1, 3, 1, 0, 5, 2], range(2), [])] == [[3, 1, 0, 5], [0, 1], []]
    for wrong in ([-1], [6], [0.5], [True, False], [[1]]):
        with pytest.raises(ConfigError, match="whole numbers from 0 to 5"):
            taken(wrong)
