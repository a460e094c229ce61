import numpy as np
import pytest

from curation_pipeline.mining.strategies.growing_head import GrowingHead
from curation_pipeline.mining.strategies.learnable import _pick_to_remove
from curation_pipeline.reward.fitting.regularisation import Regularisation
from curation_pipeline_tests.support.projects import learner_of


@pytest.mark.slow
def test_the_row_given_back_is_the_one_that_refitting_without_each_would_name(embedded):
    learner, penalty = learner_of(embedded(15)), Regularisation(l2=1)
    train = learner.task.train
    reference, held = learner.fit(train, penalty), train[::3]

    def head_on(rows):
        head = GrowingHead(learner, train, reference, penalty)
        head.add(rows, update_weights=True)
        return head

    def distance(head):
        return float((head.pool_factor @ (head.reference.weights - head.fit.weights)).norm())

    without = [distance(head_on(np.delete(held, index))) for index in range(len(held))]
    head = head_on(held)
    spared = _pick_to_remove(head, held, 1)
    head.remove(held[spared])
    assert distance(head) == pytest.approx(min(without), rel=0.02)
    assert distance(head) < np.median(without)
