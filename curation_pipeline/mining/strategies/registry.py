"""The registry of selection strategies. It lies below `selection`, on which the strategies are built."""

from collections.abc import Callable
from typing import Any

from curation_pipeline.core.config.learning import SelectSettings
from curation_pipeline.core.registry import Registry

_PACKAGE = "curation_pipeline.mining.strategies"
STRATEGIES: Registry[Callable[[Any], None]] = Registry(
    "strategy",
    {
        "learnable": f"{_PACKAGE}.learnable:learnable",
        "coverage": f"{_PACKAGE}.coverage:coverage",
        "top_loss": f"{_PACKAGE}.plain:top_loss",
        "random": f"{_PACKAGE}.plain:random",
    },
)


def strategy_of(settings: SelectSettings, *, users_loss: bool) -> str:
    return settings.strategy or ("top_loss" if users_loss else "learnable")
