"""Keeping predicted ratings near their scale. It works on numpy arrays and on tensors, and imports no torch."""

from typing import TYPE_CHECKING, TypeVar

from curation_pipeline.feedback.rating_scales import Ends

if TYPE_CHECKING:
    import numpy as np
    import torch

Values = TypeVar("Values", "np.ndarray", "torch.Tensor")
_MARGIN = 0.25  # of the scale's range


def bound_to_scale(ratings: Values, ends: Ends | None) -> Values:
    """Returns the ratings within a quarter of the scale's range beyond its ends, in the same shape and order.

    Ratings on the scale are unchanged, and so are all of them where the scale is not known.
    """
    if ends is None:
        return ratings
    lowest, highest = ends
    margin = _MARGIN * (highest - lowest)
    on_scale = ratings.clip(lowest, highest)
    excess = (ratings - on_scale) / margin
    above = excess.clip(min=0)
    below = -excess * (excess <= 0)  # a second clip would leave no gradient exactly at the ends
    return on_scale + margin * (saturate(above) - saturate(below))


def saturate(values: Values) -> Values:
    """Maps values from 0 upwards to values from 0 to 1, setting out with a slope of 1.

    It nears 1 as a root does. In float32, tanh is flat from about 9 on, while this still tells a million from two.
    """
    return 1 - (1 + 2 * values) ** -0.5
