"""A project's three jobs, and its schedule.

A job runs some of the *assets*, the pipeline's steps. An *override* is a setting that a user has changed for one run,
in Dagster's Launchpad and not in the project file.
"""

from typing import Any, NamedTuple

import dagster as dg

from curation_pipeline.assets.engine.run import Run
from curation_pipeline.assets.engine.staleness import active_overrides, staleness
from curation_pipeline.assets.graph import ASSETS
from curation_pipeline.core.config.loading import load_config
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline.errors import ConfigError, CurationError, first_line
from curation_pipeline.orchestration.assets import asset_key
from curation_pipeline.orchestration.overrides import run_config
from curation_pipeline.orchestration.resources import PROJECT_TAG

EVERYTHING = "everything"


class _Job(NamedTuple):
    name: str
    description: str
    assets: list[str]


_JOBS = [
    _Job(EVERYTHING, "Every asset. Each does only new work.", list(ASSETS)),
    _Job(
        "embed_and_score",
        "Takes up new images and scores them with the checkpoint in use. Trains nothing.",
        [
            "raw_images",
            "judgements",
            "image_embeddings",
            "prompt_embeddings",
            "image_scores",
            "image_issues",
            "curated_images",
        ],
    ),
    _Job(
        "retrain",
        "Reads the feedback again and retrains, on the images as they were last listed.",
        [asset for asset in ASSETS if asset != "raw_images"],
    ),
]


def job_name(config: ProjectConfig, job: str) -> str:
    """Returns the name in Dagster of one of the project's jobs, its sensor or its schedule, as in `pets_retrain`."""
    return f"{config.key_prefix}_{job}"


def build_jobs(config: ProjectConfig) -> list[Any]:
    """Returns the project's jobs. Each runs in one process, and tags its runs with the project."""
    return [
        dg.define_asset_job(
            job_name(config, job.name),
            [asset_key(config, asset) for asset in job.assets],
            description=job.description,
            tags={PROJECT_TAG: config.key_prefix},
            executor_def=dg.in_process_executor,
        )
        for job in _JOBS
    ]


def build_schedules(config: ProjectConfig) -> list[dg.ScheduleDefinition]:
    """Returns the schedule that `automation.schedule` asks for, or none. It is skipped while a run is going on.

    Raises:
        ConfigError: The cron line or the time zone is wrong.
    """
    settings = config.automation
    if not settings.schedule:
        return []
    try:
        schedule = dg.ScheduleDefinition(
            name=job_name(config, "schedule"),
            job_name=job_name(config, EVERYTHING),
            cron_schedule=settings.schedule,
            execution_timezone=settings.timezone,
            should_execute=lambda _: not WorkFolder(config.work_path).is_locked(),
            run_config_fn=lambda _: _run_config_that_keeps_overrides(config),
            default_status=dg.DefaultScheduleStatus.RUNNING,
        )
    except dg.DagsterInvalidDefinitionError as error:
        raise ConfigError(f"{config.file}: automation.schedule or timezone is wrong: {first_line(error)}") from None
    return [schedule]


def _run_config_that_keeps_overrides(config: ProjectConfig) -> dict[str, Any]:
    """Returns a run configuration that repeats the settings a user overrode by hand, while nothing else has changed."""
    work = WorkFolder(config.work_path)
    outputs = (work.latest(asset) for asset in ASSETS)
    if not any(output and output.overrides for output in outputs):
        return {}  # without listing the files, which can take minutes
    try:
        staleness_by_asset = staleness(ASSETS, Run(load_config(config.file)))
    except CurationError:
        return {}  # the run will meet the same error, and report it
    return run_config(config, active_overrides(staleness_by_asset))
