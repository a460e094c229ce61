"""The ridge penalty of a linear head."""

from dataclasses import astuple, dataclass
from typing import Self

import numpy as np
import torch

from curation_pipeline.encoders.info import TEXT
from curation_pipeline.reward.fitting.design_matrix import BIAS, DesignMatrix
from curation_pipeline.reward.fitting.fit_cache import NamedArrays
from curation_pipeline.reward.heads.features import CROSSED, PRIORS, PRODUCT
from curation_pipeline.reward.scales.scale import Scale
from curation_pipeline.reward.tasks.task import Task

_PRIOR_PENALTY = 4.0

_SWITCHED_OFF = 1e9


@dataclass(frozen=True)
class Regularisation:
    """`text`, `product` and `crossed` are those blocks' prior variances beside the image's.

    `l2` holds for the summed loss. `confidence` scales the fitted log-odds, to calibrate them. Where the image has
    several blocks, they share its variance: the first in proportion to 1, and the others to their number in `beside`,
    by default also 1.
    """

    l2: float = 2.0
    text: float = 0.0
    product: float = 0.0
    by_rank: bool = False
    confidence: float = 1.0
    beside: tuple[float, ...] = ()
    crossed: float = 0.0

    def scales(self, task: Task) -> list[Scale | None]:
        """For each source, the scale on which its ratings are fitted."""
        return task.scales.by_rank if self.by_rank else task.scales.linear

    def to_entry(self) -> NamedArrays:
        *others, crossed = astuple(self)
        return {"regularisation": np.hstack(others, dtype=np.float64), CROSSED: np.array([crossed])}

    @classmethod
    def from_entry(cls, entry: NamedArrays) -> Self:
        l2, text, product, by_rank, confidence, *beside = entry["regularisation"].tolist()
        return cls(l2, text, product, bool(by_rank), confidence, tuple(beside), float(entry.get(CROSSED, [0])[0]))

    def shares(self, design: DesignMatrix) -> dict[str, float]:
        """Of the image's variance, by block."""
        blocks = design.features.layout.image_blocks
        weights = (1.0, *(self.beside or [1.0] * (len(blocks) - 1)))
        return {name: weight / sum(weights) for name, weight in zip(blocks, weights, strict=True)}

    def penalties(self, design: DesignMatrix) -> torch.Tensor:
        """[columns]: the ridge penalty on each weight. Higher holds it closer to its prior."""
        variances = self.shares(design) | {TEXT: self.text, PRODUCT: self.product, CROSSED: self.crossed}
        by_block = {name: self.l2 / variance if variance else _SWITCHED_OFF for name, variance in variances.items()}
        # The bias must stay freer than the weights. Features and labels are centred on all training rows, so weights
        # that stood in for it would give away the mean label of a held-out fold.
        by_block |= dict.fromkeys(PRIORS, _PRIOR_PENALTY) | {BIAS: 0.01 * min(self.l2, 1)}
        return torch.tensor([by_block[name] for name in design.block_of_column.tolist()])
