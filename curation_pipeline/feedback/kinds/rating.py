"""A number for one image."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from curation_pipeline.feedback.cells import Cells
from curation_pipeline.feedback.kinds.base import Evidence, Kind, Label, Predictions, ReadContext, ratio

if TYPE_CHECKING:
    from torch import Tensor

_BINS = 10
_MAD_TO_DEVIATION = 1.4826


class Rating(Kind):
    name = "rating"
    layouts = (("image", "rating"),)
    number_roles = ("rating",)
    label_role = "rating"
    losses = ("squared", "huber")
    main_metric = "srcc"
    protocol = "pooled over all prompts; tied values share their mean rank; RMSE on the rating scale"
    has_scale = True
    has_logits = False
    curvature = 2.0

    def label(self, cells: Cells, context: ReadContext) -> Label:
        rating = cells.number("rating")
        return Label(f"{rating:.10g}", [rating])

    def loss(self, outputs: "Tensor", targets: "Tensor", valid: "Tensor", name: str) -> "Tensor":
        error = (outputs[:, 0, 0] - targets[:, 0]).abs()
        # Huber is scaled to equal the squared error within one standard deviation.
        return error.square() if name == "squared" else error.square().where(error < 1, 2 * error - 1)

    def statistics(self, predictions: Predictions) -> np.ndarray:
        return np.column_stack([predictions.scores[:, 0], predictions.targets[:, 0]])

    def metrics(self, statistics: np.ndarray) -> dict[str, float]:
        from scipy.stats import rankdata

        predicted, given = statistics.T
        return {
            "srcc": _correlation(rankdata(predicted), rankdata(given)),
            "plcc": _correlation(predicted, given),
            "rmse": float(np.sqrt(np.mean((predicted - given) ** 2))),
        }

    def evidence(self, predictions: Predictions) -> Evidence:
        predicted, given = self.statistics(predictions).T
        residual = given - predicted
        residual -= np.median(residual)
        spread = max(float(given.std()), 1e-9)
        # On a coarse scale most residuals can be near zero, but a label one step off is not yet a mistake.
        steps = np.diff(np.unique(given))
        floor = max(0.05 * spread, 0.4 * float(np.median(steps)) if len(steps) > 1 else 0)
        deviation = max(_MAD_TO_DEVIATION * float(np.median(np.abs(residual))), floor)
        if_right = -0.5 * (residual / deviation) ** 2 - np.log(deviation * np.sqrt(2 * np.pi))
        anywhere = np.full(len(given), -np.log(spread * np.sqrt(12)))
        return Evidence(if_right, anywhere, np.zeros(len(given), bool))

    def suggest(self, outputs: np.ndarray, classes: Sequence[str]) -> str:
        return f"{outputs[0, 0]:.4g}"

    def agreement(self, first: np.ndarray, second: np.ndarray) -> float:
        return float(abs(first[0] - second[0]) <= 1)  # within one standard deviation of the scale

    def strata(self, targets: np.ndarray) -> np.ndarray:
        """Each value if there are few, else bins of equal width."""
        values, index = np.unique(targets, return_inverse=True)
        return (
            index if len(values) <= _BINS else np.digitize(targets, np.linspace(values[0], values[-1], _BINS + 1)[1:-1])
        )


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    if not (np.ptp(first) and np.ptp(second)):
        return float("nan")
    first, second = first - first.mean(), second - second.mean()
    return ratio(first @ second, np.sqrt((first @ first) * (second @ second)))


RATING = Rating()
