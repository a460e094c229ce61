import numpy as np
import pytest
import torch

from curation_pipeline.mining.strategies.growing_head import GrowingHead
from curation_pipeline.mining.strategies.squared_errors import SquaredErrors
from curation_pipeline.reward.fitting.regularisation import Regularisation
from curation_pipeline_tests.reward.generated import Study


@pytest.mark.parametrize(("obstacle", "expected_fits"), [(None, 1), ("repeated answer", 4), ("huge error", 3)])
def test_the_head_on_ratings_stays_the_fit_to_its_subset(tmp_path, monkeypatch, obstacle, expected_fits):
    study = Study(tmp_path, images=200)
    by_image = {row["image_ids"][0]: row | {"split": "train"} for row in study.rows(300, "rating")}
    ratings = sorted(by_image.values(), key=lambda row: row["sample_id"])  # as the task orders its rows
    if obstacle == "repeated answer":
        ratings[12] |= {"image_ids": ratings[0]["image_ids"]}
    if obstacle == "huge error":
        ratings[12] |= {"target": [14.0]}
    learner = study.learner(ratings)
    rows, regularisation = learner.task.train, Regularisation(l2=0.1)
    head = GrowingHead(learner, rows, learner.fit(rows, regularisation), regularisation)
    expected = learner.fit(np.setdiff1d(rows[:40], rows[3:8]), regularisation)
    fits = []
    solve = SquaredErrors.solve
    monkeypatch.setattr(SquaredErrors, "solve", lambda *args: fits.append(args) or solve(*args))

    for joining in (rows[:10], rows[10:20], rows[20:40]):
        head.add(joining, update_weights=True)
    head.remove(rows[3:8])
    torch.testing.assert_close(head.fit.weights, expected.weights, atol=1e-4, rtol=1e-4)
    assert len(fits) == expected_fits
