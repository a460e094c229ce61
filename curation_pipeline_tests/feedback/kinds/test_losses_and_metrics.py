"""Losses and metrics against worked examples and other libraries."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from curation_pipeline.evaluation.retrieval import best_ranks, rank_metrics
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import Predictions

LOSSES = [(name, loss) for name in KINDS for loss in KINDS[name].losses]


def padded(scores, targets):
    width = max(map(len, scores))
    valid = np.arange(width) < np.array([len(judgement) for judgement in scores])[:, None]
    outputs, labels = np.full((*valid.shape, np.size(scores[0][0])), 77.0), np.zeros(valid.shape)
    outputs[valid], labels[valid] = np.concatenate(scores).reshape(valid.sum(), -1), np.concatenate(targets)
    return Predictions(outputs, labels, valid)


def losses(kind, scores, targets, name=None):
    outputs, labels, valid = map(torch.from_numpy, padded(scores, targets))
    return KINDS[kind].loss(outputs.float(), labels.float(), valid, name or KINDS[kind].losses[0]).tolist()


def metrics(kind, scores, targets):
    return KINDS[kind].metrics(KINDS[kind].statistics(padded(scores, targets)).astype(float))


def random_judgement(kind, rng):
    size = {"rating": 1, "class": 1, "pair": 2, "mask": 9}.get(kind) or rng.integers(2, 10)
    target = (
        rng.dirichlet(np.ones(size))
        if kind in ("pair", "choice")
        else rng.integers(0, 2 if kind == "mask" else 3, size)
    )
    return rng.normal(0, 2, (size, 3 if kind == "class" else 1)), target


@pytest.mark.parametrize(("kind", "name"), LOSSES)
@given(seed=st.integers(0, 1000), count=st.integers(2, 6))
def test_a_loss_is_the_same_alone_and_in_any_batch(kind, name, seed, count):
    rng = np.random.default_rng(seed)
    scores, targets = zip(*(random_judgement(kind, rng) for _ in range(count)), strict=True)
    alone = [losses(kind, [s], [t], name)[0] for s, t in zip(scores, targets, strict=True)]
    assert losses(kind, scores, targets, name) == pytest.approx(alone, abs=1e-5)


def test_worked_losses():
    e = math.e
    assert losses("rating", [[1.0], [4.0]], [[1.5], [1.0]]) == [0.25, 9]
    assert losses("rating", [[4.0]], [[1.0]], "huber") == [2 * F.huber_loss(torch.tensor(4.0), torch.tensor(1.0))]
    assert losses("pair", [[1, 0], [3, 3]], [[1, 0], [0.5, 0.5]]) == pytest.approx([math.log(1 + 1 / e), 0], abs=1e-6)
    assert losses("choice", [[0, 1, 2]], [[1, 0, 0]]) == pytest.approx([math.log(1 + e + e * e)])
    first, second = math.log(1 + e + e * e) - 1, math.log(1 + e * e) - 2
    assert losses("ranking", [[0, 1, 2]], [[3, 1, 2]]) == pytest.approx([(first + second) / 2])
    assert losses("ranking", [[0, 1, 2]], [[3, 1, 2]], "hinge") == pytest.approx([(0 + 2 + 0) / 3])
    assert losses("ranking", [[0, 5]], [[1, 1]]) == [0]
    assert losses("class", [[[0, 1, 2]]], [[2]]) == pytest.approx(
        [F.cross_entropy(torch.arange(3.0), torch.tensor(2)).item()]
    )
    expected = F.binary_cross_entropy_with_logits(torch.tensor([-1.0, 2]), torch.tensor([1.0, 0]))
    assert losses("mask", [[-1, 2]], [[1, 0]]) == pytest.approx([expected.item()])


def test_rating_metrics_are_scipys():
    scores, ratings = np.random.default_rng(0).integers(0, 5, (2, 50, 1))
    expected = [
        stats.spearmanr(scores, ratings)[0],
        stats.pearsonr(scores[:, 0], ratings[:, 0])[0],
        np.sqrt(np.mean((scores - ratings) ** 2)),
    ]
    assert list(metrics("rating", scores, ratings).values()) == pytest.approx(expected)


def test_worked_metrics():
    # A tie in score is wrong, or data whose first image always wins would read 100%.
    assert metrics("pair", [[1, 0], [1, 1], [0, 1], [9, 0]], [[1, 0], [1, 0], [0, 1], [0.5, 0.5]])["accuracy"] == 2 / 3
    assert metrics("pair", [[math.log(3), 0]] * 4, [[1, 0]] * 3 + [[0, 1]])["calibration_error"] == pytest.approx(0)
    assert metrics("choice", [[1, 1], [0, 2, 1]], [[1, 0], [0, 1, 0]])["accuracy"] == 0.5
    found = metrics("ranking", [[3, 1, 2], [5, 4, 4]], [[1, 2, 3], [1, 1, 2]])
    assert found == pytest.approx({"accuracy": 3 / 5, "inversion_score": 2 / 3})
    assert metrics("mask", [[1, 1, -1], [-1, -1, -1]], [[1, 0, 1], [0, 0, 0]]) == {"iou": 1 / 3}
    ranks = best_ranks(np.array([[3, 1, 2], [5, 5, 9]]), np.array([[True, False, False], [True, False, False]]))
    assert (ranks.tolist(), rank_metrics(ranks)["recall_at_1"], rank_metrics(ranks)["mean_rank"]) == ([1, 3], 0.5, 2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("kind", "scores", "targets"),
    [
        ("rating", [[1]], [[2]]),
        ("rating", [[1], [2]], [[3], [3]]),
        ("pair", [[1, 0]], [[0.5, 0.5]]),
        ("ranking", [[1, 0]], [[1, 1]]),
        ("mask", [[-1]], [[0]]),
    ],
)
def test_an_undefined_metric_is_not_a_number(kind, scores, targets):
    assert math.isnan(metrics(kind, scores, targets)[KINDS[kind].main_metric])


def test_all_that_a_new_kind_needs_is_beside_the_registry():
    from curation_pipeline.feedback import kinds

    assert {"Kind", "Label", "Evidence", "Predictions", "Rejected"} <= set(kinds.__all__)
    assert all(isinstance(KINDS[name], kinds.Kind) for name in KINDS)
