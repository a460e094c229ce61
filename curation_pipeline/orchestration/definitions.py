"""Putting together the Dagster definitions of one project or several, and running a project in this process.

*Assets* are the pipeline's steps, and the *graph* is all of them. The *sensor* starts a run when files change.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import dagster as dg

from curation_pipeline.core.config.loading import load_config
from curation_pipeline.core.config.project import ProjectConfig, to_key_prefix
from curation_pipeline.core.markdown import markdown_text
from curation_pipeline.core.progress import log
from curation_pipeline.errors import ConfigError, CurationError, did_you_mean
from curation_pipeline.orchestration.assets import build_assets
from curation_pipeline.orchestration.checks import build_checks
from curation_pipeline.orchestration.io_managers import IO_MANAGERS, CopyingIOManager, WorkFolderIOManager
from curation_pipeline.orchestration.jobs import EVERYTHING, build_jobs, build_schedules, job_name
from curation_pipeline.orchestration.resources import GPUResource, ProjectResource, resource_key
from curation_pipeline.orchestration.sensor import broken_sensor, build_sensor
from curation_pipeline.orchestration.webhook import failure_message
from curation_pipeline.project import Project


def build_definitions(
    path: str | os.PathLike[str] = "curation.yaml", resources: Mapping[str, Any] | None = None
) -> dg.Definitions:
    """Returns one project's assets, checks, jobs, sensor and schedule, to merge into a code location of your own.

    Args:
        path: The project file, or the folder that holds `curation.yaml`.
        resources: Replacements for any of `gpu`, `project`, `tables`, `embeddings`, `checkpoints` and `pages`.
    """
    return project_definitions(load_config(path), resources)


def project_definitions(config: ProjectConfig, resources: Mapping[str, Any] | None = None) -> dg.Definitions:
    """Returns the assets, checks, jobs, sensor and schedule for these settings. `resources` replace the defaults."""
    return dg.Definitions(
        assets=build_assets(config),
        asset_checks=build_checks(config),
        jobs=build_jobs(config),
        sensors=[build_sensor(config)],
        schedules=build_schedules(config),
        resources=_bind_resources(config, resources or {}),
    )


def code_location(paths: Sequence[Path]) -> dg.Definitions:
    """Returns the definitions of all these project files together.

    A project that does not load leaves the others working. In its place come an asset `project_file` and a sensor,
    which both fail with the reason. If no project loads, that is a ConfigError.
    """
    definitions = []
    loaded: list[ProjectConfig] = []
    error_by_path: dict[Path, ConfigError] = {}
    for path in dict.fromkeys(paths):
        try:
            config = load_config(path)
            _refuse_same_name_or_workdir(config, loaded)
            definitions.append(project_definitions(config))
            loaded.append(config)
        except ConfigError as error:
            error_by_path[path] = error
    if not loaded:
        raise ConfigError(" ".join(map(str, error_by_path.values())))

    names_taken = {config.key_prefix for config in loaded}
    for path, problem in error_by_path.items():
        log.error("%s", problem)
        name = _unused_name(path, names_taken)
        names_taken.add(name)
        definitions.append(_broken_project_definitions(name, str(problem)))
    # In one process, a run loads its model once and holds its lock throughout.
    return dg.Definitions.merge(*definitions, dg.Definitions(executor=dg.in_process_executor))


def materialize(path: str | os.PathLike[str] = "curation.yaml", **settings: Any) -> Project:
    """Runs a project's whole graph in this process, and returns the `Project` from which to read the results.

    Keywords replace the project file's settings for this run, those of a section key by key. This is also how a
    callable reaches `losses`: `materialize("curation.yaml", losses={"score_function": my_loss})`.

    Raises:
        CurationError: The run failed. The message is that of the first step that did.
    """
    config = load_config(path, settings)
    job = project_definitions(config).resolve_job_def(job_name(config, EVERYTHING))
    run_config = {"loggers": {"console": {"config": {"log_level": "INFO"}}}}
    result = job.execute_in_process(run_config, raise_on_error=False)
    if result.success:
        return Project(config)
    failed_steps = result.get_step_failure_events()
    if failed_steps:
        raise CurationError(failure_message(failed_steps[0]))
    # The run failed outside any step, as when a resource cannot start.
    errors = [getattr(event.event_specific_data, "error", None) for event in result.all_events]
    raise CurationError(" ".join(error.message for error in errors if error))


def _bind_resources(config: ProjectConfig, replacements: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the project's resources by their Dagster keys: the user's replacements, and for the rest the defaults.

    A replacement goes by its short name, such as `gpu`, or by its full key, such as `gpu_pets`.

    Raises:
        ConfigError: A replacement has an unknown name, or is one of our IO managers for another kind of value.
    """
    default_classes: dict[str, Any] = {"gpu": GPUResource, "project": ProjectResource, **IO_MANAGERS}
    name_by_key = {resource_key(config, name): name for name in default_classes}
    replacement_by_name = {name_by_key.get(key, key): resource for key, resource in replacements.items()}
    for name in replacement_by_name:
        if name not in default_classes:
            raise ConfigError(f"There is no resource '{name}' to replace. {did_you_mean(name, default_classes)}")

    resources = {}
    for name, default_class in default_classes.items():
        key = resource_key(config, name)
        resource = replacement_by_name.get(name) or default_class()
        if isinstance(resource, default_class):  # one of ours, or a subclass: a copy is made that knows the project
            fields = dict(resource) | {"project": config}
            resources[key] = type(resource)(**fields)
        elif isinstance(resource, WorkFolderIOManager):
            raise ConfigError(
                f"The resource '{name}' needs a {default_class.__name__}, not a {type(resource).__name__}."
            )
        elif name in IO_MANAGERS:  # any other IO manager works beside ours, not in its place
            users_key = f"{key}_copy"
            resources[key] = _copying_io_manager(default_class(project=config), users_key)
            resources[users_key] = resource
        else:
            resources[key] = resource
    return resources


def _copying_io_manager(ours: WorkFolderIOManager, users_key: str) -> dg.IOManagerDefinition:
    """Returns an IO manager that stores each value with ours, and also with the resource at `users_key`."""

    @dg.io_manager(required_resource_keys={users_key}, description=CopyingIOManager.__doc__)
    def copying(context: dg.InitResourceContext) -> CopyingIOManager:
        return CopyingIOManager(ours, getattr(context.resources, users_key))

    return copying


def _refuse_same_name_or_workdir(config: ProjectConfig, others: Sequence[ProjectConfig]) -> None:
    """Raises ConfigError if the project would share its asset keys or its work folder with one of the others."""
    for other in others:
        if config.key_prefix == other.key_prefix:
            setting = "name"
        elif config.work_path.resolve() == other.work_path.resolve():
            setting = "workdir"
        else:
            continue
        raise ConfigError(f"{config.file} and {other.file} have the same '{setting}'. Give each its own.")


def _unused_name(path: Path, names_taken: set[str]) -> str:
    """Returns a name for a project whose file does not load: its folder's, with underscores until that is free."""
    folder = path if path.is_dir() else path.parent
    name = to_key_prefix(folder.resolve().name)
    while name in names_taken:
        name += "_"
    return name


def _broken_project_definitions(name: str, problem: str) -> dg.Definitions:
    """Returns an asset and a sensor that stand in for a project that does not load, and fail with the reason."""

    @dg.asset(
        key=[name, "project_file"], group_name=name, description=f"This project does not load: {markdown_text(problem)}"
    )
    def broken() -> None:
        raise dg.Failure(problem, allow_retries=False)

    return dg.Definitions(assets=[broken], sensors=[broken_sensor(name, problem)])
