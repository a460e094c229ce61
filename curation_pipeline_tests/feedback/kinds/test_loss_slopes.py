"""The derivatives that a kind writes out are those that autograd finds for its loss."""

import numpy as np
import pytest

from curation_pipeline.feedback.kinds import KINDS, Kind
from curation_pipeline.feedback.kinds.classes import ScoredClass
from curation_pipeline.feedback.kinds.rating import Rating

ROWS = 200


def labels_of(name, rng):
    """Returns targets and valid slots, with ties, split votes and padding wherever the kind can have them."""
    slots = {"pair": 2, "choice": 5, "ranking": 5, "mask": 9}.get(name, 1)
    sizes = rng.integers(2, slots + 1, ROWS) if slots > 2 else np.full(ROWS, slots)
    valid = np.arange(slots) < sizes[:, None]
    targets = rng.integers(3, size=valid.shape) * valid
    if name in ("pair", "choice"):
        targets[targets.sum(1) == 0, 0] = 1
        targets = targets / targets.sum(1, keepdims=True)
    if name == "mask":
        targets = targets / 2
    return targets.astype(np.float32), valid


@pytest.mark.parametrize("spread", [0, 2, 200], ids=["all zero", "usual", "extreme"])
@pytest.mark.parametrize("name", ["rating", "pair", "choice", "ranking", "class", "mask"])
def test_each_loss_and_its_slopes_match_autograd(name, spread):
    kind, rng = KINDS[name], np.random.default_rng(0)
    targets, valid = labels_of(name, rng)
    outputs = rng.normal(0, spread, (*targets.shape, 3 if name == "class" else 1)).astype(np.float32)
    assert type(kind).loss_and_slopes is not Kind.loss_and_slopes
    for loss in kind.losses:
        expected = Kind.loss_and_slopes(kind, outputs, targets, valid, loss)
        for found_values, expected_values in zip(
            kind.loss_and_slopes(outputs, targets, valid, loss), expected, strict=True
        ):
            np.testing.assert_allclose(found_values, expected_values, rtol=1e-5, atol=1e-4, strict=True)


def test_a_kind_with_a_loss_of_its_own_does_not_inherit_the_slopes_of_another():
    class Absolute(Rating):
        def loss(self, outputs, targets, valid, name):
            return (outputs.view(-1) - targets[:, 0]).abs()

    outputs, targets = np.float32([[[3]], [[-2]]]), np.zeros((2, 1), np.float32)
    losses, slopes = Absolute().loss_and_slopes(outputs, targets, targets == 0, "squared")
    assert losses.tolist() == [3, 2]
    assert slopes.ravel().tolist() == [1, -1]
    assert ScoredClass.loss_and_slopes is Rating.loss_and_slopes
