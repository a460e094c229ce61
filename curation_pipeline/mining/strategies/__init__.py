"""Strategies for choosing the hard subset: the training judgements that are most worth training on.

A strategy is a function that is given a `Selection` and calls its `take`. It is registered by name in `STRATEGIES`.
Importing this package does not import torch: a built-in strategy is imported when it is first used.

selection             `Pool` and `Selection`, which every strategy works with
limits                quotas and the cap per prompt
dispatch              runs the strategy that the settings name
plain                 the strategies `top_loss` and `random`
learnable, coverage   the strategies of those names, which share the following
growth                grows a subset batch by batch
growing_head          a linear head on the subset so far
reference             the head that it is to approach
quadratic_losses      each judgement's loss to second order in the head's weights
squared_errors        the same, and the head's fit, written out for plain ratings
weight_covariance     the covariance of those weights, and what one more judgement would do to them
spreading             spreads a subset over questions and label values
"""

from collections.abc import Callable

from curation_pipeline.core.registry import Registry
from curation_pipeline.mining.strategies.selection import Pool, Selection

__all__ = ["STRATEGIES", "Pool", "Selection"]

STRATEGIES: Registry[Callable[[Selection], None]] = Registry(
    "strategy",
    {
        "learnable": f"{__name__}.learnable:learnable",
        "coverage": f"{__name__}.coverage:coverage",
        "top_loss": f"{__name__}.plain:top_loss",
        "random": f"{__name__}.plain:random",
    },
)
