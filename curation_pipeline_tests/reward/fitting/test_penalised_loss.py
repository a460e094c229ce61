"""The gradient that is written out leads to the optimum that autograd alone finds."""

import numpy as np
import pytest
import torch

from curation_pipeline.reward.fitting.regularisation import Regularisation
from curation_pipeline.reward.fitting.source_calibration import SourceCalibration
from curation_pipeline.reward.tasks.batches import batches_of
from curation_pipeline_tests.support.projects import learner_of, read_rows, write_rows


@pytest.mark.slow
def test_mirrored_ratings_on_two_scales_pairs_and_rankings_reach_their_joint_optimum(embedded):
    embedded.with_feedback("rating", "pair", "ranking").set(flip=True)
    ratings = read_rows(embedded.root / "rating.csv")
    write_rows(embedded.root / "more.csv", [row | {"rating": float(row["rating"]) ** 2 + 20} for row in ratings[:30]])
    feedback = embedded.settings["feedback"]
    learner = learner_of(embedded.set(feedback=[*feedback, feedback[0] | {"path": "more.csv"}]))
    task, design, regularisation = learner.task, learner.design, Regularisation(l2=2)
    fit = learner.fit(task.train, regularisation)

    features = torch.from_numpy(design.mirrored_rows(np.arange(len(task.items)))).view(2, len(task.items), 1, -1)
    weights = fit.weights.clone().requires_grad_()
    calibration = SourceCalibration(task, task.scales.linear, fit.calibration.values.clone().requires_grad_())
    row_weights = np.zeros(len(task.source))
    row_weights[task.train] = task.questions.discounts(task.train)
    weight_by_scale = np.bincount(task.scales.numbers[task.source], row_weights)
    on_negative, on_positive = map(torch.from_numpy, calibration.penalties(weight_by_scale))

    def total_loss():
        total = (regularisation.penalties(design)[:, None] * weights.square()).sum() / 2
        scale_penalties = torch.where(calibration.values > 0, on_positive, on_negative)
        total += (scale_penalties * calibration.values.square()).sum() / 2
        for batch in batches_of(task, task.train):
            for outputs in features[:, task.item[batch.entries]] @ weights:
                losses = calibration.loss(outputs, batch.source, batch.standard_labels(calibration.scales))
                total += (losses * torch.from_numpy(row_weights[batch.rows])).sum() / 2
        weights.grad, calibration.values.grad = torch.autograd.grad(total, [weights, calibration.values])
        return total.detach()

    at_fit = torch.optim.LBFGS([weights, calibration.values], max_iter=30, line_search_fn="strong_wolfe").step(
        total_loss
    )
    assert at_fit - total_loss() < 2e-3
    assert task.scales.count == 4
    log_gains = fit.calibration.values[1:, 0]
    assert log_gains.min() < -0.003 < 0.03 < log_gains.max()  # so the penalties on both sides are in play
