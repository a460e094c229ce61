"""Dagster definitions for one project or several."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg

from curation_pipeline.config.loading import load_config
from curation_pipeline.config.project import ProjectConfig
from curation_pipeline.errors import ConfigError, CurationError
from curation_pipeline.orchestration.assets import build_assets
from curation_pipeline.orchestration.checks import build_checks
from curation_pipeline.orchestration.io_managers import (
    CheckpointIOManager,
    EmbeddingIOManager,
    PageIOManager,
    ParquetIOManager,
)
from curation_pipeline.orchestration.resources import gpu_resource, project_resource, resource_key
from curation_pipeline.project import Project


def project_definitions(config: ProjectConfig) -> dg.Definitions:
    resources = {
        "project": project_resource(config),
        "gpu": gpu_resource(config),
        "tables": ParquetIOManager(config),
        "embeddings": EmbeddingIOManager(config),
        "pages": PageIOManager(config),
        "checkpoints": CheckpointIOManager(config),
    }
    return dg.Definitions(
        assets=build_assets(config),
        asset_checks=build_checks(config),
        resources={resource_key(config, name): resource for name, resource in resources.items()},
    )


def code_location(configs: Sequence[ProjectConfig]) -> dg.Definitions:
    for setting, values in (
        ("name", [c.key_prefix for c in configs]),
        ("workdir", [c.work_path.resolve() for c in configs]),
    ):
        if shared := [
            str(config.file) for config, value in zip(configs, values, strict=True) if values.count(value) > 1
        ]:
            raise ConfigError(f"{' and '.join(shared)} have the same '{setting}'. Give each its own.")
    # In one process, a run loads its model once and holds its lock throughout.
    return dg.Definitions.merge(*map(project_definitions, configs), dg.Definitions(executor=dg.in_process_executor))


def materialize(path: str | os.PathLike[str] = "curation.yaml", **settings: Any) -> Project:
    """Runs the whole graph in this process. Keywords replace the project file's settings, a section's key by key.

    This is how callables reach `losses`: `materialize("curation.yaml", losses={"score_function": my_loss})`.
    """
    config = load_config(path, settings)
    job = code_location([config]).resolve_implicit_global_asset_job_def()
    quiet: Mapping[str, Any] = {"loggers": {"console": {"config": {"log_level": "INFO"}}}}
    result = job.execute_in_process(quiet, raise_on_error=False)
    for event in result.get_step_failure_events():
        error = event.step_failure_data.error
        raise CurationError(
            (error.cause or error).to_string() if error and error.cls_name != "Failure" else _message(event)
        )
    return Project(config)


def _message(event: dg.DagsterEvent) -> str:
    failure = event.step_failure_data.user_failure_data
    return (failure and failure.description) or str(event.message)
