"""Keeping predicted ratings near their scale. It works on numpy arrays and on tensors, and imports no torch."""

from typing import TYPE_CHECKING, TypeVar

from curation_pipeline.feedback.rating_scales import Ends

if TYPE_CHECKING:
    import numpy as np
    import torch

ArrayOrTensor = TypeVar("ArrayOrTensor", "np.ndarray", "torch.Tensor")
_MARGIN_SHARE = 0.25  # of the scale's range


def bound_to_scale(ratings: ArrayOrTensor, ends: Ends | None) -> ArrayOrTensor:
    """Returns the ratings within a quarter of the scale's range beyond its `ends`, in the same shape and order.

    Ratings on the scale are unchanged, and so are all of them where the ends are not known.
    """
    if ends is None:
        return ratings
    lowest, highest = ends
    margin = _MARGIN_SHARE * (highest - lowest)
    on_scale = ratings.clip(lowest, highest)
    excess = (ratings - on_scale) / margin
    above = excess.clip(min=0)
    # A second clip would leave no gradient exactly at the ends. The mask works alike for arrays and tensors.
    is_not_above = excess <= 0
    below = -excess * is_not_above
    return on_scale + margin * (saturate(above) - saturate(below))


def saturate(values: ArrayOrTensor) -> ArrayOrTensor:
    """Maps values from 0 upwards to values from 0 to 1, setting out with a slope of 1.

    It nears 1 as slowly as an inverse square root. In float32, tanh is flat from about 9 on, while this still tells
    one million from two million.
    """
    return 1 - (1 + 2 * values) ** -0.5
