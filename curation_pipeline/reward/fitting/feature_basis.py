"""Finding the principal axes of a head's features, block by block, and projecting features onto them.

A *head* is a small model on an encoder's vectors, whose sorts, such as "pooled", are its *views*. A *block* is a named
range of its features, such as the image's or the prompt's. An *item* is an image, under a prompt or none. A *column* is
one feature after projection.
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch

from curation_pipeline.encoders.info import TEXT
from curation_pipeline.reward.arrays.pca import PrincipalComponents
from curation_pipeline.reward.fitting.fit_cache import NamedArrays
from curation_pipeline.reward.heads.features import CROSSED, PRIORS, PRODUCT, FeatureLayout, FeatureMap

COLUMN_VARIANCE = "variance"  # the name of that array in a basis
# For a block of an image's features.
_MAX_AXES = 1536
_MAX_PATCH_AXES = 512
_MIN_AXES_ALLOWED = 192  # however little memory there is
_PROMPT_AXES_SHARES = {TEXT: 1 / 6, PRODUCT: 1 / 6, CROSSED: 1 / 6}  # of the axes of an image's block
_MAX_FLOAT32_VALUES = 1 << 20  # in a block's axes. More are rounded to half precision, since they are stored


def find_basis(features: FeatureMap, sample: Mapping[str, torch.Tensor], affordable_columns: int) -> NamedArrays:
    """Fits the feature map to a sample of items, and finds the principal axes of each block of its features.

    Args:
        sample: The encoder's vectors for the sampled items, by the name of the view.
        affordable_columns: How many values for each item would fit in memory.

    Returns:
        What the feature map has fitted, under its own names; each block's axes [block's width, axes], under the
        block's name; and each projected column's mean square, under `COLUMN_VARIANCE`.
    """
    stored_axes = {}
    variances = []
    # Selection works on the strongest columns alone, so which subset it picks depends on each single axis.
    for name, block in _analyse_blocks(features, sample, affordable_columns, exact=True).items():
        axes = block.axes()
        stored_axes[name] = axes.half() if axes.numel() > _MAX_FLOAT32_VALUES else axes
        variances.append(block.variances())

    basis = {name: values.clone() for name, values in features.fitted().items()}
    basis |= stored_axes
    basis[COLUMN_VARIANCE] = torch.cat([*variances, torch.ones(1)])
    return {name: values.contiguous().numpy() for name, values in basis.items()}


def project_onto_own_axes(
    features: FeatureMap, sample: Mapping[str, torch.Tensor], affordable_columns: int
) -> dict[str, torch.Tensor]:
    """Returns by block what `project` would give the sample under its own `find_basis`, as [items * slots, axes].

    The axes themselves are never formed, which is most of the work. So no other item can be projected alike.
    """
    blocks = _analyse_blocks(features, sample, affordable_columns, exact=False)
    return {name: block.coordinates() for name, block in blocks.items()}


def project(standardised: torch.Tensor, layout: FeatureLayout, axes: Mapping[str, torch.Tensor]) -> torch.Tensor:
    """Returns [..., columns] from features [..., width]: each block along its axes, and then a column of ones."""
    # NumPy is quicker on some CPUs, but rounds a row by its place in the product, and rows are kept between runs.
    blocks = [standardised[..., layout.blocks[name]] @ block_axes for name, block_axes in axes.items()]
    ones = torch.ones(*standardised.shape[:-1], 1)
    return torch.cat([*blocks, ones], dim=-1)


class _Scores(NamedTuple):
    """A block whose features [n, width] are scores already, and stay as they are. It has the methods of components."""

    values: torch.Tensor

    def axes(self) -> torch.Tensor:
        """Returns the identity [width, width]."""
        return torch.eye(self.values.shape[1])

    def coordinates(self) -> torch.Tensor:
        """Returns the scores themselves."""
        return self.values

    def variances(self) -> torch.Tensor:
        """Returns [width]: each score's mean square."""
        return self.values.square().mean(0)


def _analyse_blocks(
    features: FeatureMap, sample: Mapping[str, torch.Tensor], affordable_columns: int, *, exact: bool
) -> dict[str, PrincipalComponents | _Scores]:
    """Fits the feature map to the sample, and returns the components of each block of its standardised features."""
    standardised = features.fit(sample).flatten(0, 1)
    axis_counts = _axis_counts(features.layout, affordable_columns)
    blocks: dict[str, PrincipalComponents | _Scores] = {}
    for name, columns in features.layout.blocks.items():
        values = standardised[:, columns]
        if name in PRIORS:
            blocks[name] = _Scores(values)
        else:
            blocks[name] = PrincipalComponents.of(values, axis_counts[name], exact=exact)
    return blocks


def _axis_counts(layout: FeatureLayout, affordable_columns: int) -> dict[str, int]:
    """Returns the most axes that each block may have.

    Where memory allows the full number, each block of the image gets it. Otherwise all blocks share what there is.
    """
    max_axes = _MAX_AXES if layout.slots == 1 else _MAX_PATCH_AXES
    budget = min(max_axes, max(affordable_columns, _MIN_AXES_ALLOWED))
    shares = dict.fromkeys(layout.image_blocks, 1.0) | _PROMPT_AXES_SHARES
    total_share = sum(shares.get(name, 0) for name in layout.blocks) if budget < _MAX_AXES else 1
    return {name: int(budget * share / total_share) for name, share in shares.items()}
