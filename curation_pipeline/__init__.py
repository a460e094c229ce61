"""From images and human feedback to a reward model and better data.

`materialize` runs a project, `Project` reads its results, and `load_reward` loads a trained reward model.
`build_definitions`, the Component, the IO managers and `GPUResource` put a project into a Dagster code location of your
own. docs/architecture.md maps the packages.
"""

import pkgutil
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from curation_pipeline.encoders.embeddings import Embeddings
    from curation_pipeline.errors import CurationError
    from curation_pipeline.export.dataset import ImageDataset
    from curation_pipeline.orchestration.component import CurationComponent
    from curation_pipeline.orchestration.definitions import build_definitions, materialize
    from curation_pipeline.orchestration.io_managers import (
        CheckpointIOManager,
        EmbeddingIOManager,
        PageIOManager,
        ParquetIOManager,
    )
    from curation_pipeline.orchestration.resources import GPUResource
    from curation_pipeline.project import Project
    from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
    from curation_pipeline.reward.model import RewardModel, load_reward

__all__ = [
    "Checkpoint",
    "CheckpointIOManager",
    "CurationComponent",
    "CurationError",
    "EmbeddingIOManager",
    "Embeddings",
    "GPUResource",
    "ImageDataset",
    "PageIOManager",
    "ParquetIOManager",
    "Project",
    "RewardModel",
    "build_definitions",
    "load_reward",
    "materialize",
]

# Each name is imported on first use, so that Dagster's definitions import no torch, and a reward no Dagster.
_MODULE_BY_NAME = {
    "Checkpoint": "reward.checkpoints.checkpoint",
    "CheckpointIOManager": "orchestration.io_managers",
    "CurationComponent": "orchestration.component",
    "CurationError": "errors",
    "EmbeddingIOManager": "orchestration.io_managers",
    "Embeddings": "encoders.embeddings",
    "GPUResource": "orchestration.resources",
    "ImageDataset": "export.dataset",
    "PageIOManager": "orchestration.io_managers",
    "ParquetIOManager": "orchestration.io_managers",
    "Project": "project",
    "RewardModel": "reward.model",
    "build_definitions": "orchestration.definitions",
    "load_reward": "reward.model",
    "materialize": "orchestration.definitions",
}


def __getattr__(name: str) -> Any:
    """Imports a public name when it is asked for."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(f"{__name__}.{_MODULE_BY_NAME[name]}:{name}")
