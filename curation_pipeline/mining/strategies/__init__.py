"""Selection strategies. A strategy is one function and one line here."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from curation_pipeline.registry import Registry

if TYPE_CHECKING:
    from curation_pipeline.mining.selection import Selection

STRATEGIES: Registry[Callable[["Selection"], None]] = Registry(
    "strategy",
    {
        "learnable": f"{__name__}.learnable:learnable",
        "coverage": f"{__name__}.coverage:coverage",
        "top_loss": f"{__name__}.plain:top_loss",
        "random": f"{__name__}.plain:random",
    },
)
