"""The ridge penalty of a linear head, with the other settings that are chosen on held-out rows.

A *head* is a model on an encoder's features, and a *task* holds the judgements, or *rows*, that it learns from. The
*design matrix* has the features as columns, in named *blocks*, such as the image's and the prompt's.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from curation_pipeline.encoders.info import TEXT
from curation_pipeline.reward.fitting.design_matrix import BIAS, DesignMatrix
from curation_pipeline.reward.fitting.fit_cache import NamedArrays
from curation_pipeline.reward.heads.features import CROSSED, PRIORS, PRODUCT
from curation_pipeline.reward.scales.scale import Scale
from curation_pipeline.reward.tasks.task import Task

_PRIOR_SCORE_PENALTY = 4.0  # on the weights of the cosine and of an imported head, which it holds near one
SWITCHED_OFF = 1e9  # a penalty that holds a block's weights at zero
_BIAS_PENALTY = 0.01  # at most


@dataclass(frozen=True)
class Regularisation:
    """How a linear head is fitted. Features come in blocks, and each block's weights have a prior variance.

    Attributes:
        l2: The ridge penalty on the image's features, against the summed loss.
        text: The prior variance of the prompt's own vector, where the image's is 1. Zero switches a block off.
        product: The same for the product of the image's and the prompt's vectors.
        by_rank: Whether ratings are fitted as ranks.
        confidence: A factor on the fitted log-odds, which calibrates them.
        beside: Where the image has several blocks, for more encoders or for crops at full resolution, they share its
            variance. These are the weights of those after the first, whose own is 1. Empty gives them all 1.
        crossed: The prior variance of the products of the image's principal components with the prompt's.
    """

    l2: float = 2.0
    text: float = 0.0
    product: float = 0.0
    by_rank: bool = False
    confidence: float = 1.0
    beside: tuple[float, ...] = ()
    crossed: float = 0.0

    def scales(self, task: Task) -> list[Scale | None]:
        """Returns for each source of judgements the map from its ratings to z-scores, or with `by_rank` to ranks.

        It is None for a source that has no ratings.
        """
        return task.scales.by_rank if self.by_rank else task.scales.linear

    def shares(self, design: DesignMatrix) -> dict[str, float]:
        """Returns the share of the image's prior variance that each of its blocks gets, by the block's name."""
        blocks = design.features.layout.image_blocks
        weights = (1.0, *(self.beside or [1.0] * (len(blocks) - 1)))
        return {name: weight / sum(weights) for name, weight in zip(blocks, weights, strict=True)}

    def penalties(self, design: DesignMatrix) -> torch.Tensor:
        """Returns [columns]: the ridge penalty on each weight. A higher one holds it closer to its prior."""
        variances = self.shares(design) | {TEXT: self.text, PRODUCT: self.product, CROSSED: self.crossed}
        by_block = {name: self.l2 / variance if variance else SWITCHED_OFF for name, variance in variances.items()}
        by_block |= dict.fromkeys(PRIORS, _PRIOR_SCORE_PENALTY)
        # The bias must stay freer than the weights. Features and labels are centred on all training rows, so weights
        # that stood in for it would give away the mean label of a held-out fold.
        by_block[BIAS] = _BIAS_PENALTY * min(self.l2, 1)
        penalties = np.empty(len(design.block_of_column), np.float32)
        for block, columns in design.columns_of_block.items():
            penalties[columns] = by_block[block]
        return torch.from_numpy(penalties)

    def to_arrays(self) -> NamedArrays:
        """Returns the settings as arrays, for the cache of fits."""
        values = [self.l2, self.text, self.product, self.by_rank, self.confidence, *self.beside]
        return {"regularisation": np.array(values, np.float64), CROSSED: np.array([self.crossed])}

    @classmethod
    def from_arrays(cls, arrays: NamedArrays) -> Self:
        """Reads what `to_arrays` wrote."""
        l2, text, product, by_rank, confidence, *beside = arrays["regularisation"].tolist()
        crossed = float(arrays[CROSSED][0]) if CROSSED in arrays else 0.0
        return cls(l2, text, product, bool(by_rank), confidence, tuple(beside), crossed)
