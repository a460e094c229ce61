"""Rising maps between a user's ratings and the *standard scale*, of mean 0 and deviation 1, that models learn."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from curation_pipeline.feedback.rating_scales import Ends
from curation_pipeline.reward.scales.bounds import bound_to_scale

_MAX_KNOTS = 33


@dataclass(frozen=True)
class Scale:
    """A map that is piecewise linear through its knots, and goes straight on beyond them. By default, the identity.

    Attributes:
        ratings: The knots on the user's scale, in rising order.
        standard: The same knots on the standard scale.
        ends: The lowest and the highest rating, near which predicted ratings are kept. None if they are not known.
    """

    ratings: tuple[float, ...] = (0.0, 1.0)
    standard: tuple[float, ...] = (0.0, 1.0)
    ends: Ends | None = None

    @classmethod
    def linear(cls, ratings: np.ndarray) -> Self:
        """Returns the map to these ratings' z-scores. If they are all equal, it only centres them."""
        mean = float(ratings.mean())
        deviation = float(ratings.std()) if np.ptp(ratings) else 1.0
        return cls(ratings=(mean, mean + deviation))

    @classmethod
    def by_rank(cls, ratings: np.ndarray) -> Self:
        """Returns the map to these ratings' standardised ranks, or a linear one if they take fewer than three values.

        Ranks spread out the crowded parts of a scale, where most mistakes of order are made.
        """
        ordered = np.sort(ratings)
        knots = np.unique(np.quantile(ordered, np.linspace(0, 1, _MAX_KNOTS), method="nearest"))
        if len(knots) < 3:
            return cls.linear(ratings)
        knot_ranks = (np.searchsorted(ordered, knots, "left") + np.searchsorted(ordered, knots, "right")) / 2
        all_ranks = np.interp(ordered, knots, knot_ranks)
        standard = (knot_ranks - all_ranks.mean()) / all_ranks.std()
        # One more knot at each end, at the mean slope: the sparse tails are too steep to extend.
        deviation = float(ordered.std())
        return cls(
            ratings=(knots[0] - deviation, *knots.tolist(), knots[-1] + deviation),
            standard=(standard[0] - 1, *standard.tolist(), standard[-1] + 1),
        )

    def to_standard(self, ratings: torch.Tensor) -> torch.Tensor:
        """Returns ratings of any shape on the standard scale."""
        return _interpolate(ratings, self.ratings, self.standard)

    def to_ratings(self, standard: torch.Tensor) -> torch.Tensor:
        """Returns standard scores of any shape as ratings, which stay near the scale's ends."""
        return bound_to_scale(self.to_unbounded_ratings(standard), self.ends)

    def to_unbounded_ratings(self, standard: torch.Tensor) -> torch.Tensor:
        """Returns standard scores of any shape as ratings, however far beyond the scale's ends those lie."""
        return _interpolate(standard, self.standard, self.ratings)


def _interpolate(values: torch.Tensor, knots_in: tuple[float, ...], knots_out: tuple[float, ...]) -> torch.Tensor:
    """As `np.interp`, but with gradients, and extending the first and the last piece."""
    x = values.new_tensor(knots_in)
    y = values.new_tensor(knots_out)
    slopes = y.diff() / x.diff().clamp(min=1e-30)
    if len(slopes) == 1:  # a linear map, which is the usual one, needs no search
        return y[0] + (values - x[0]) * slopes[0]
    piece = torch.bucketize(values.detach().contiguous(), x[1:-1])
    return y[piece] + (values - x[piece]) * slopes[piece]
