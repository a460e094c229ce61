"""Moving a checkpoint's stored outputs by the answers that it has not seen, until a run trains it on them.

It is a Bayesian update of a linear model: the new answers' errors are regressed on the images' features, under a prior
that is the firmer the more labels the checkpoint has learned from. With no new answer, nothing moves.

A *task* holds the answers, or *rows*, and an *entry* is one image of one row. A *feature row* is a position in
`ImageFeatures`.
"""

from collections.abc import Sequence

import numpy as np

from curation_pipeline.app.features import positions_in
from curation_pipeline.app.scoring.live_fit import LiveFit
from curation_pipeline.reward.fitting.evidence import comparison_equations

_STARS_PER_DEVIATION = 0.8  # by which an image is expected to be rated higher for a standard deviation in its score
# Taken to have been rated at the middle of the scale, so that a batch of bad images is not put down to a harsh rater.
_AVERAGE_IMAGES = 12


def moved_scores(stored: np.ndarray, fit: LiveFit, new_rows: np.ndarray, known: int, *, in_stars: bool) -> np.ndarray:
    """Returns [feature rows]: the scores after the new answers, on the stored ones' scale.

    Args:
        stored: [feature rows] the checkpoint's scores, which must vary. NaN stands for none, and stays.
        fit: Has the answers as a task.
        new_rows: Those of its rows that the checkpoint has not seen.
        known: How many labels the checkpoint has learned from.
        in_stars: Whether the stored scores are stars.
    """
    task = fit.learner.task
    # Errors are counted in stars, from the middle of that scale.
    middle = 3.0 if in_stars else np.nanmean(stored)
    score_per_star = 1.0 if in_stars else np.nanstd(stored) / _STARS_PER_DEVIATION
    feature_rows = _feature_row_of_entry(fit)
    expected = np.nan_to_num((stored[feature_rows] - middle) / score_per_star)
    columns_of = fit.features.columns_of

    differences, votes = comparison_equations(task, new_rows, lambda entries: columns_of(feature_rows[entries]))
    expected_leads, _ = comparison_equations(task, new_rows, lambda entries: expected[entries, None])
    inputs = [np.pad(differences, ((0, 0), (0, 1)))]
    errors = [votes - np.tanh(expected_leads[:, 0])]
    for index, source in enumerate(task.sources):
        if source.kind.has_scale:
            entries = task.offsets[new_rows[task.source[new_rows] == index]]
            lowest, highest = source.stated_ratings
            stars_per_step = max(2 / (highest - lowest), 1)  # a like is one star above the middle
            inputs.append(np.pad(columns_of(feature_rows[entries]), ((0, 0), (0, 1)), constant_values=1))
            errors.append(stars_per_step * (task.target[entries, 0] - (lowest + highest) / 2) - expected[entries])
    change = _posterior_change(fit, np.concatenate(inputs), np.concatenate(errors)[:, None], known)
    return stored + score_per_star * change[:, 0]


def moved_classes(stored: Sequence[str | None], fit: LiveFit, new_rows: np.ndarray, known: int) -> np.ndarray:
    """Returns [feature rows]: the likeliest classes after the new answers. The arguments are as for `moved_scores`."""
    task = fit.learner.task
    classes = np.array(sorted({*task.classes, *filter(None, stored)}), object)
    predicted = (np.array(stored, object)[:, None] == classes).astype(np.float32)  # one-hot
    entries = task.offsets[new_rows]
    feature_rows = _feature_row_of_entry(fit)[entries]
    given = np.array(task.classes, object)[task.target[entries, 0].astype(int), None] == classes
    inputs = np.pad(fit.features.columns_of(feature_rows), ((0, 0), (0, 1)))
    return classes[(predicted + _posterior_change(fit, inputs, given - predicted[feature_rows], known)).argmax(1)]


def _feature_row_of_entry(fit: LiveFit) -> np.ndarray:
    task = fit.learner.task
    return positions_in(fit.features.ids, task.items.image_ids)[task.item]


def _posterior_change(fit: LiveFit, inputs: np.ndarray, errors: np.ndarray, known: int) -> np.ndarray:
    """Returns [feature rows, outputs]: what a ridge regression of `errors` [n, outputs] adds to each image's outputs.

    `inputs` is [n, columns + 1]. The last column is for the rater's level, which is fitted but not added.
    """
    inputs = inputs.astype(float)
    prior_precisions = np.append(1 + known * fit.features.basis.column_variance.numpy(), _AVERAGE_IMAGES)
    weights = np.linalg.solve(inputs.T @ inputs + np.diag(prior_precisions), inputs.T @ errors)
    return fit.features.times(weights[:-1].astype(np.float32))
