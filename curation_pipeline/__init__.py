"""From images and human feedback to a reward model and better data."""

import pkgutil
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from curation_pipeline.errors import CurationError
    from curation_pipeline.orchestration.definitions import materialize
    from curation_pipeline.project import Project
    from curation_pipeline.reward.model import load_reward

__all__ = ["CurationError", "Project", "load_reward", "materialize"]
# Imported on first use, so that loading Dagster's definitions does not import torch.
_HOMES = {
    "CurationError": "errors",
    "Project": "project",
    "load_reward": "reward.model",
    "materialize": "orchestration.definitions",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(f"{__name__}.{_HOMES[name]}:{name}")
