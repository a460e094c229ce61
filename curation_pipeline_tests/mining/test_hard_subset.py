"""The table `hard_subset` under each strategy, with quotas and with rare labels."""

from collections import Counter

import pytest

from curation_pipeline.assets.checks import check_subset_beats_random
from curation_pipeline.assets.graph import run_stages
from curation_pipeline.core.config.loading import load_config
from curation_pipeline.errors import ConfigError
from curation_pipeline.mining.strategies import growth
from curation_pipeline_tests.support.projects import QUICK_TRAINING, figure

pytestmark = pytest.mark.slow


def reviewed(box):
    box.run("review_queue")
    return box


@pytest.fixture(scope="module")
def noisy(embedded):
    """36 training ratings, of which some are wrong."""
    return reviewed(embedded(15).with_feedback("rating", wrong_every=9))


@pytest.fixture(scope="module")
def three_sources(embedded):
    return reviewed(embedded(15).with_feedback("rating", "pair", "class"))


@pytest.fixture(scope="module")
def classified(embedded):
    return reviewed(embedded(15).with_feedback("class"))


def chosen(box, **select):
    """Returns the subset's rows under these settings, from a project whose labels are already reviewed."""
    outputs = run_stages(load_config(box.file, {"select": select}), ["hard_subset"])
    return outputs["hard_subset"].table().to_pylist()


@pytest.mark.parametrize("strategy", ["learnable", "coverage", "top_loss", "random"])
@pytest.mark.parametrize("rounds", [1, 3])
def test_a_subset_has_its_exact_size_and_reasons(noisy, strategy, rounds):
    rows = chosen(noisy, strategy=strategy, top_ratio=0.29, rounds=rounds)
    assert len({row["sample_id"] for row in rows}) == len(rows) == 36 * 29 // 100
    assert all(row["reason"] for row in rows)
    assert len(noisy.rows("sample_losses")) == 36
    if strategy in ("learnable", "coverage"):
        assert not {(row["source"], row["row"]) for row in rows} & noisy.wrong


def test_top_loss_takes_the_highest_and_everything_can_be_asked_for(noisy):
    rows = chosen(noisy, strategy="top_loss", topk=5)
    losses = sorted((row["loss"] for row in noisy.rows("sample_losses")), reverse=True)
    assert [row["loss"] for row in rows] == losses[:5]
    assert len(chosen(noisy, top_ratio=1)) == 36


def test_the_learnable_subset_does_not_learn_wrong_labels_as_the_highest_losses_do(mixed):
    assert figure(mixed.project, "pair", "subset") > max(0.85, figure(mixed.project, "pair", "top_loss"))


def test_a_pinned_checkpoint_can_be_the_scorer(embedded):
    box = embedded(15)
    earlier = box.run("image_scores", select={"strategy": "random"}, **QUICK_TRAINING)
    scores = {row["image_id"]: row["score"] for row in box.rows("image_scores")}
    box.run("hard_subset", losses={"checkpoint": str(earlier.checkpoint())})
    losses = box.rows("sample_losses")
    assert [float(row["prediction"]) for row in losses] == pytest.approx(
        [scores[row["image_ids"][0]] for row in losses], abs=0.01
    )


def test_the_check_warns_when_the_subset_loses(embedded):
    box = embedded(25).with_feedback("pair", wrong_every=5)
    box.run("evaluation", select={"strategy": "top_loss", "top_ratio": 0.1})
    assert check_subset_beats_random(box.project.table("evaluation")).level == "warn"
    assert box.project.metadata("reward_checkpoint")["data"] != "subset"


@pytest.mark.parametrize("strategy", ["learnable", "top_loss"])
def test_quotas_and_the_cap_per_prompt(three_sources, classified, strategy, monkeypatch):
    monkeypatch.setattr(growth, "_MAX_EXCHANGES", 2)  # enough to give back and refill under the limits
    rows = chosen(three_sources, strategy=strategy, topk=20, quota_by="source", quotas={"pair.csv": 2})
    assert Counter(row["kind"] for row in rows) == {"rating": 5, "pair": 10, "class": 5}
    rows = chosen(classified, strategy=strategy, topk=12, quota_by="class", quotas={"dark": 3})
    assert Counter(row["label"] for row in rows) == {"dark": 9, "light": 3}
    assert len({row["row"] // 4 for row in chosen(classified, strategy=strategy, topk=9, max_per_prompt=1)}) == 9
    with pytest.raises(ConfigError, match="Did you mean 'dark'"):
        chosen(classified, quota_by="class", quotas={"drak": 1})


@pytest.mark.parametrize("kind", ["rating", "class"])
def test_rare_likes_are_neither_flagged_nor_left_out(embedded, kind):
    box = embedded(30).edit(
        "rating.csv", lambda rows: [row | {"like": int(float(row["rating"]) > 4.62)} for row in rows]
    )
    box.set(feedback=[{"kind": kind, "path": "rating.csv", "columns": {kind: "like"}}]).run("review_queue")
    queue = box.rows("review_queue")
    assert 0 < sum(row["label"] == "1" for row in queue) < 0.1 * len(queue)
    assert not any(row["flagged"] for row in queue)
    assert {row["label"] for row in chosen(box, topk=6)} == {"0", "1"}
    ones = [sum(row["label"] == "1" for row in rows) for rows in (chosen(box, top_ratio=0.5), queue)]
    assert ones[0] >= ones[1] // 2
