"""A project's jobs, and its schedule."""

from contextlib import suppress
from typing import Any

import dagster as dg

from curation_pipeline.assets.engine.run import Run
from curation_pipeline.assets.engine.staleness import active_overrides, staleness
from curation_pipeline.assets.graph import ASSETS
from curation_pipeline.core.config.loading import load_config
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.errors import ConfigError, CurationError, first_line
from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline.orchestration.assets import asset_key
from curation_pipeline.orchestration.overrides import run_config
from curation_pipeline.orchestration.resources import PROJECT_TAG

EVERYTHING = "everything"
_JOBS = {
    EVERYTHING: ("Every asset. Each does only new work.", list(ASSETS)),
    "embed_and_score": (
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
    "retrain": ("Reads the feedback again and retrains, on the images as they were last listed.", list(ASSETS)[1:]),
}


def job_name(config: ProjectConfig, job: str) -> str:
    return f"{config.key_prefix}_{job}"


def build_jobs(config: ProjectConfig) -> list:
    return [
        dg.define_asset_job(
            job_name(config, job),
            [asset_key(config, asset) for asset in assets],
            description=description,
            tags={PROJECT_TAG: config.key_prefix},
            executor_def=dg.in_process_executor,
        )
        for job, (description, assets) in _JOBS.items()
    ]


def build_schedules(config: ProjectConfig) -> list[dg.ScheduleDefinition]:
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
            run_config_fn=lambda _: _held_overrides(config),
            default_status=dg.DefaultScheduleStatus.RUNNING,
        )
    except dg.DagsterInvalidDefinitionError as error:
        raise ConfigError(f"{config.file}: automation.schedule or timezone is wrong: {first_line(error)}") from None
    return [schedule]


def _held_overrides(config: ProjectConfig) -> dict[str, Any]:
    """The run configuration that keeps overrides in force. Files are listed only if there is one."""
    if any(output.overrides for output in filter(None, map(WorkFolder(config.work_path).latest, ASSETS))):
        with suppress(CurationError):  # the run will meet the same error, and report it
            return run_config(config, active_overrides(staleness(ASSETS, Run(load_config(config.file)))))
    return {}
