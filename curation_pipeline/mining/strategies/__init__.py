"""Strategies for choosing the hard subset: the training judgements that are most worth training on.

A strategy is a function that is given a `Selection` and calls its `take`. It is registered by name in `STRATEGIES`.
Importing this package does not import torch: a built-in strategy is imported when it is first used.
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
