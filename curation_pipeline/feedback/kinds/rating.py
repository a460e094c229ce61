"""A number for one image."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.errors import Rejected
from curation_pipeline.feedback.cells import Cells
from curation_pipeline.feedback.kinds.base import (
    Evidence,
    Kind,
    Label,
    Predictions,
    ReadContext,
    refuse_settings,
)
from curation_pipeline.feedback.kinds.correlation import correlation, rank_correlation

if TYPE_CHECKING:
    from torch import Tensor

_BINS = 10


class Rating(Kind):
    name = "rating"
    layouts = (("image", "rating"),)
    number_roles: Sequence[str] = ("rating",)
    label_role = "rating"
    losses: Sequence[str] = ("squared", "huber")
    main_metric = "srcc"
    protocol = "pooled over all prompts; tied values share their mean rank; RMSE on the rating scale"
    has_scale = True
    has_logits = False
    curvature = 2.0
    averaged_losses: Sequence[str] = ("squared",)

    def __init__(self, ends: tuple[float, float] | None = None, *, lower_is_better: bool = False) -> None:
        self._ends, self._lower_is_better = ends, lower_is_better

    def for_source(self, settings: FeedbackSettings) -> Kind:
        refuse_settings(settings, self.name, "scores")
        if settings.range or settings.lower_is_better:
            return Rating(settings.range, lower_is_better=settings.lower_is_better)
        return self

    def label(self, cells: Cells, context: ReadContext) -> Label:
        rating = cells.number("rating")
        if self._ends and not self._ends[0] <= rating <= self._ends[1]:
            raise Rejected(f"the rating {rating:g} is outside the range {self._ends[0]:g} to {self._ends[1]:g}")
        return Label(f"{rating:.10g}", [self.turned(rating)])

    def written(self, target: float) -> str:
        """A target as the source's own file would have it."""
        return f"{self.turned(target):.10g}"

    def turned(self, value: Any) -> Any:
        """From a rating to a target, of which higher is better, and back again."""
        return sum(self._ends or (0.0,)) - value if self._lower_is_better else value

    def loss(self, outputs: "Tensor", targets: "Tensor", valid: "Tensor", name: str) -> "Tensor":
        error = (outputs[:, 0, 0] - targets[:, 0]).abs()
        # Huber is scaled to equal the squared error within one standard deviation.
        return error.square().where(error < 1, 2 * error - 1) if name == "huber" else error.square()

    def statistics(self, predictions: Predictions) -> np.ndarray:
        return np.column_stack([predictions.scores[:, 0], predictions.targets[:, 0]])

    def metrics(self, statistics: np.ndarray) -> dict[str, float]:
        predicted, given = statistics.T
        return {
            "srcc": rank_correlation(predicted, given),
            "plcc": correlation(predicted, given),
            "rmse": float(np.sqrt(np.mean((predicted - given) ** 2))),
        }

    def main_value(self, statistics: np.ndarray) -> float:
        return rank_correlation(*statistics.T) if self.main_metric == "srcc" else super().main_value(statistics)

    def evidence(self, predictions: Predictions) -> Evidence:
        from curation_pipeline.feedback.kinds.likelihoods import rating_likelihood

        return rating_likelihood(*self.statistics(predictions).T).evidence

    def chance(self, predictions: Predictions) -> float:
        return 0.0

    def suggest(self, outputs: np.ndarray, classes: Sequence[str]) -> str:
        return f"{self.turned(outputs[0, 0]):.4g}"

    def suggestions(self, outputs: np.ndarray, classes: Sequence[str]) -> list[str]:
        return [f"{rating:.4g}" for rating in self.turned(outputs[:, 0, 0]).tolist()]

    def agreement(self, first: np.ndarray, second: np.ndarray) -> float:
        return float(abs(first[0] - second[0]) <= 1)  # within one standard deviation of the scale

    def agreements(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return (np.abs(first[:, 0] - second[:, 0]) <= 1) * 1.0

    def strata(self, targets: np.ndarray) -> np.ndarray:
        """Each value if there are few, else bins of equal width."""
        values, index = np.unique(targets, return_inverse=True)
        return (
            index if len(values) <= _BINS else np.digitize(targets, np.linspace(values[0], values[-1], _BINS + 1)[1:-1])
        )


RATING = Rating()
