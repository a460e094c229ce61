"""The kind `rating`: a number for one image, such as stars or a mean opinion score."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.errors import Rejected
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

_MAX_STRATA = 10


class Rating(Kind):
    """A rating of one image, learned by regression.

    For n ratings, the model's outputs are [n, 1, 1] and the targets [n, 1]. A *target* is the rating as it is learned,
    for which higher is always better: where `lower_is_better`, a rating is mirrored as it is read. `ends` are the
    lowest and the highest rating allowed, if the user stated them.
    """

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
        self._ends = ends
        self._lower_is_better = lower_is_better

    def for_source(self, settings: FeedbackSettings) -> Kind:
        """Returns a rating kind with one feedback file's `range` and `lower_is_better`.

        Raises ConfigError if that file's settings have `scores`, which is for classes.
        """
        refuse_settings(settings, self.name, "scores")
        if settings.range or settings.lower_is_better:
            return Rating(settings.range, lower_is_better=settings.lower_is_better)
        return self

    def label(self, cells: Cells, context: ReadContext) -> Label:
        """Reads the `rating` cell. Raises Rejected if it is no number, or lies outside the stated range."""
        rating = cells.number("rating")
        if self._ends and not self._ends[0] <= rating <= self._ends[1]:
            raise Rejected(f"the rating {rating:g} is outside the range {self._ends[0]:g} to {self._ends[1]:g}")
        return Label(f"{rating:.10g}", [self.mirror_if_lower_is_better(rating)])

    def label_text(self, target: float) -> str:
        """Returns a target as the rating that the user's file would have for it."""
        return f"{self.mirror_if_lower_is_better(target):.10g}"

    def mirror_if_lower_is_better(self, value: Any) -> Any:
        """Converts ratings to targets, or targets back to ratings. `value` is a number or an array.

        Where lower is better, it swaps the ends of the stated range, or without a range changes the sign.
        """
        if not self._lower_is_better:
            return value
        low, high = self._ends or (0.0, 0.0)
        return low + high - value

    def loss(self, outputs: "Tensor", targets: "Tensor", valid: "Tensor", name: str) -> "Tensor":
        """Returns [n] the squared error, or for "huber" the Huber loss, of standardised ratings."""
        error = outputs[:, 0, 0] - targets[:, 0]
        if name == "huber":
            # Scaled to equal the squared error within one standard deviation. It is written without `abs`, whose second
            # derivative makes torch import its compiler, which takes over a second.
            clipped = error.clamp(-1, 1)
            return clipped * (2 * error - clipped)
        return error.square()

    def loss_and_slopes(
        self, outputs: np.ndarray, targets: np.ndarray, valid: np.ndarray, name: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns `loss` [n], and its derivatives in the scores [n, 1, 1]."""
        error = outputs[:, 0, 0] - targets[:, 0]
        bounded_error = error.clip(-1, 1) if name == "huber" else error
        return bounded_error * (2 * error - bounded_error), 2 * bounded_error[:, None, None]

    def statistics(self, predictions: Predictions) -> np.ndarray:
        """Returns [n, 2]: each image's predicted score and its target."""
        return np.column_stack([predictions.scores[:, 0], predictions.targets[:, 0]])

    def metrics(self, statistics: np.ndarray) -> dict[str, float]:
        """Returns Spearman's correlation (srcc), Pearson's (plcc), and the root mean squared error."""
        predicted, ratings = statistics.T
        return {
            "srcc": rank_correlation(predicted, ratings),
            "plcc": correlation(predicted, ratings),
            "rmse": float(np.sqrt(np.mean((predicted - ratings) ** 2))),
        }

    def main_value(self, statistics: np.ndarray) -> float:
        """Returns the main metric without computing the others, unless a subclass has chosen another one."""
        return rank_correlation(*statistics.T) if self.main_metric == "srcc" else super().main_value(statistics)

    def evidence(self, predictions: Predictions) -> Evidence:
        """Returns each rating's log-probability if it is honest, and if it is a mistake.

        How honest ratings spread around the predictions is fitted. A mistake is another image's rating, or on a scale
        of steps one with the ends of the scale swapped.
        """
        from curation_pipeline.feedback.kinds.likelihoods import rating_likelihood  # scipy is slow to import

        predicted, ratings = self.statistics(predictions).T
        return rating_likelihood(predicted, ratings).evidence

    def chance(self, predictions: Predictions) -> float:
        """Returns the rank correlation of a random guess."""
        return 0.0

    def suggest(self, outputs: np.ndarray, classes: Sequence[str]) -> str:
        """Returns the predicted rating to four digits, from outputs [1, 1] on the scale of the targets."""
        return f"{self.mirror_if_lower_is_better(outputs[0, 0]):.4g}"

    def suggestions(self, outputs: np.ndarray, classes: Sequence[str]) -> list[str]:
        """Returns each predicted rating to four digits, from outputs [n, 1, 1]."""
        return [f"{rating:.4g}" for rating in self.mirror_if_lower_is_better(outputs[:, 0, 0]).tolist()]

    def agreement(self, first: np.ndarray, second: np.ndarray) -> float:
        """Returns 1 if two standardised targets [1] are within one standard deviation of each other, or else 0."""
        return float(abs(first[0] - second[0]) <= 1)

    def agreements(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Returns `agreement` [n] between the rows of two arrays of standardised targets [n, 1]."""
        return (np.abs(first[:, 0] - second[:, 0]) <= 1).astype(float)

    def strata(self, targets: np.ndarray) -> np.ndarray:
        """Returns a bin [n] for each rating: one for each value if there are few, or else ten of equal width."""
        values, value_index = np.unique(targets, return_inverse=True)
        if len(values) <= _MAX_STRATA:
            return value_index
        inner_edges = np.linspace(values[0], values[-1], _MAX_STRATA + 1)[1:-1]
        return np.digitize(targets, inner_edges)


RATING = Rating()
