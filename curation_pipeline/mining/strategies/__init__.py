"""Selection strategies. A strategy is one function that takes a `Selection`, and one line in `STRATEGIES`."""

from curation_pipeline.mining.strategies.registry import STRATEGIES

__all__ = ["STRATEGIES"]
