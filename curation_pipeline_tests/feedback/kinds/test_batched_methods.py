"""A kind's methods for many judgements at once say what its row-wise ones do."""

import numpy as np
import pytest

from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.classes import ScoredClass
from curation_pipeline.feedback.kinds.pair import Pair
from curation_pipeline.feedback.kinds.rating import Rating

SHAPES = [
    (KINDS["pair"], 2, 1),
    (KINDS["choice"], 4, 1),
    (KINDS["ranking"], 4, 1),
    (KINDS["class"], 1, 3),
    (Rating((1, 5), lower_is_better=True), 1, 1),
    (ScoredClass({"bad": -1, "good": 1}), 1, 1),
]


@pytest.mark.parametrize(("kind", "slots", "width"), SHAPES)
def test_suggestions_and_agreements_match_the_row_wise_ones(kind, slots, width):
    rng, classes = np.random.default_rng(0), ["x", "y", "z"]
    outputs, (first, second) = (
        rng.normal(size=(200, slots, width)).astype(np.float32),
        rng.integers(3, size=(2, 200, slots)),
    )
    assert list(kind.suggestions(outputs, classes)) == [kind.suggest(row, classes) for row in outputs]
    np.testing.assert_array_equal(kind.agreements(first, second), list(map(kind.agreement, first, second)))


def test_a_kind_that_redefines_a_row_wise_method_is_asked_through_it():
    class Contrary(Pair):
        def suggest(self, outputs, classes):
            return "neither"

        def agreement(self, first, second):
            return 0.25

        def metrics(self, statistics):
            return {"accuracy": 0.75}

    kind, targets = Contrary(), np.ones((2, 2))
    assert kind.suggestions(targets[..., None], ()) == ["neither"] * 2
    assert kind.agreements(targets, targets).tolist() == [0.25] * 2
    assert kind.main_value(targets) == 0.75
