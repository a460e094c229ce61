"""Rating scales: rising maps between a user's ratings and the standard scale that heads are trained on."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from curation_pipeline.feedback.rating_scales import Ends
from curation_pipeline.reward.scales.bounds import bound_to_scale

_MAX_KNOTS = 33


@dataclass(frozen=True)
class Scale:
    """Piecewise linear through its knots, and straight on beyond them. Predicted ratings stay near its `ends`."""

    ratings: tuple[float, ...] = (0.0, 1.0)
    standard: tuple[float, ...] = (0.0, 1.0)
    ends: Ends | None = None

    @classmethod
    def linear(cls, ratings: np.ndarray) -> Self:
        mean, deviation = float(ratings.mean()), float(ratings.std())
        return cls((mean, mean + (deviation if np.ptp(ratings) else 1.0)))

    @classmethod
    def by_rank(cls, ratings: np.ndarray) -> Self:
        """Spreads out the crowded parts of a scale, where most mistakes of order are made."""
        ordered = np.sort(ratings)
        knots = np.unique(np.quantile(ordered, np.linspace(0, 1, _MAX_KNOTS), method="nearest"))
        if len(knots) < 3:
            return cls.linear(ratings)
        ranks = (np.searchsorted(ordered, knots, "left") + np.searchsorted(ordered, knots, "right")) / 2
        ranked = np.interp(ordered, knots, ranks)
        standard = (ranks - ranked.mean()) / ranked.std()
        # One more knot at each end, at the mean slope: the sparse tails are too steep to extend.
        step = float(ordered.std())
        return cls(
            (knots[0] - step, *knots.tolist(), knots[-1] + step),
            (standard[0] - 1, *standard.tolist(), standard[-1] + 1),
        )

    def to_standard(self, ratings: torch.Tensor) -> torch.Tensor:
        return _interpolate(ratings, self.ratings, self.standard)

    def to_ratings(self, standard: torch.Tensor) -> torch.Tensor:
        return bound_to_scale(self.to_unbounded_ratings(standard), self.ends)

    def to_unbounded_ratings(self, standard: torch.Tensor) -> torch.Tensor:
        return _interpolate(standard, self.standard, self.ratings)


def _interpolate(values: torch.Tensor, knots_in: tuple[float, ...], knots_out: tuple[float, ...]) -> torch.Tensor:
    x, y = values.new_tensor(knots_in), values.new_tensor(knots_out)
    piece = torch.bucketize(values.detach().contiguous(), x[1:-1])
    return y[piece] + (values - x[piece]) * (y.diff() / x.diff().clamp(min=1e-30))[piece]
