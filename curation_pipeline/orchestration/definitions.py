"""Dagster definitions for one project or several."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import dagster as dg

from curation_pipeline.core.config.loading import load_config
from curation_pipeline.core.config.project import ProjectConfig, to_key_prefix
from curation_pipeline.core.errors import ConfigError, CurationError, did_you_mean
from curation_pipeline.core.markdown import markdown_text
from curation_pipeline.core.progress import log
from curation_pipeline.orchestration.assets import build_assets
from curation_pipeline.orchestration.checks import build_checks
from curation_pipeline.orchestration.io_managers import IO_MANAGERS, CopyingIOManager, WorkFolderIOManager
from curation_pipeline.orchestration.jobs import EVERYTHING, build_jobs, build_schedules, job_name
from curation_pipeline.orchestration.resources import GPUResource, ProjectResource, resource_key
from curation_pipeline.orchestration.sensor import broken_sensor, build_sensor
from curation_pipeline.orchestration.webhook import failure_message
from curation_pipeline.project import Project


def project_definitions(config: ProjectConfig, resources: Mapping[str, Any] | None = None) -> dg.Definitions:
    return dg.Definitions(
        assets=build_assets(config),
        asset_checks=build_checks(config),
        jobs=build_jobs(config),
        sensors=[build_sensor(config)],
        schedules=build_schedules(config),
        resources=_resources(config, resources or {}),
    )


def build_definitions(
    path: str | os.PathLike[str] = "curation.yaml", resources: Mapping[str, Any] | None = None
) -> dg.Definitions:
    """One project's assets, checks, jobs, sensor and schedule, to merge into a code location of your own.

    `resources` replaces any of `gpu`, `project`, `tables`, `embeddings`, `checkpoints` and `pages`.
    """
    return project_definitions(load_config(path), resources)


def _resources(config: ProjectConfig, given: Mapping[str, Any]) -> dict[str, Any]:
    defaults: dict[str, Any] = {"gpu": GPUResource, "project": ProjectResource, **IO_MANAGERS}
    names = {resource_key(config, name): name for name in defaults}
    given, found = {names.get(key, key): resource for key, resource in given.items()}, {}
    for name in given.keys() - defaults.keys():
        raise ConfigError(f"There is no resource '{name}' to replace. {did_you_mean(name, defaults)}")
    for name, default in defaults.items():
        key, resource = resource_key(config, name), given.get(name) or default()
        if isinstance(resource, default):
            found[key] = type(resource)(**{**dict(resource), "project": config})
        elif isinstance(resource, WorkFolderIOManager):
            raise ConfigError(f"The resource '{name}' needs a {default.__name__}, not a {type(resource).__name__}.")
        elif name in IO_MANAGERS:
            found |= {key: _copying(default(project=config), f"{key}_copy"), f"{key}_copy": resource}
        else:
            found[key] = resource
    return found


def _copying(own: WorkFolderIOManager, their_key: str) -> dg.IOManagerDefinition:
    @dg.io_manager(required_resource_keys={their_key}, description=CopyingIOManager.__doc__)
    def copying(context: dg.InitResourceContext) -> CopyingIOManager:
        return CopyingIOManager(own, getattr(context.resources, their_key))

    return copying


def code_location(paths: Sequence[Path]) -> dg.Definitions:
    """A broken project among others becomes the asset `project_file` and a sensor, which fail with the reason."""
    parts, problems, loaded = [], dict[Path, ConfigError](), list[ProjectConfig]()
    for path in dict.fromkeys(paths):
        try:
            _refuse_clash(config := load_config(path), loaded)
            parts.append(project_definitions(config))
            loaded.append(config)
        except ConfigError as error:
            problems[path] = error
    if not parts:
        raise ConfigError(" ".join(map(str, problems.values())))
    taken = {config.key_prefix for config in loaded}
    for path, problem in problems.items():
        log.error("%s", problem)
        name = to_key_prefix((path if path.is_dir() else path.parent).resolve().name)
        while name in taken:
            name += "_"
        taken.add(name)
        parts.append(
            dg.Definitions(assets=[_broken_project(name, str(problem))], sensors=[broken_sensor(name, str(problem))])
        )
    # In one process, a run loads its model once and holds its lock throughout.
    return dg.Definitions.merge(*parts, dg.Definitions(executor=dg.in_process_executor))


def _refuse_clash(config: ProjectConfig, others: Sequence[ProjectConfig]) -> None:
    for other in others:
        same = {
            "name": config.key_prefix == other.key_prefix,
            "workdir": config.work_path.resolve() == other.work_path.resolve(),
        }
        for setting in filter(same.get, same):
            raise ConfigError(f"{config.file} and {other.file} have the same '{setting}'. Give each its own.")


def _broken_project(name: str, problem: str) -> dg.AssetsDefinition:
    @dg.asset(
        key=[name, "project_file"], group_name=name, description=f"This project does not load: {markdown_text(problem)}"
    )
    def broken() -> None:
        raise dg.Failure(problem, allow_retries=False)

    return broken


def materialize(path: str | os.PathLike[str] = "curation.yaml", **settings: Any) -> Project:
    """Runs the whole graph in this process. Keywords replace the project file's settings, a section's key by key.

    This is how callables reach `losses`: `materialize("curation.yaml", losses={"score_function": my_loss})`.
    """
    config = load_config(path, settings)
    run_everything(config)
    return Project(config)


def run_everything(config: ProjectConfig, instance: dg.DagsterInstance | None = None) -> None:
    """Runs the whole graph in this process, and raises the first failure. With no `instance`, no history is kept."""
    job = project_definitions(config).resolve_job_def(job_name(config, EVERYTHING))
    run_config = {"loggers": {"console": {"config": {"log_level": "INFO"}}}}
    result = job.execute_in_process(run_config, instance, raise_on_error=False)
    if not result.success:
        errors = [e.message for event in result.all_events if (e := getattr(event.event_specific_data, "error", None))]
        raise CurationError(next(map(failure_message, result.get_step_failure_events()), " ".join(errors)))
