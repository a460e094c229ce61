"""Where `curation run` keeps Dagster's history of runs, and closing the records of runs that were killed.

A Dagster *instance* is such a history, with its settings.
"""

import os
from contextlib import suppress
from pathlib import Path

import dagster as dg

from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.errors import ConfigError, first_line
from curation_pipeline.starter.dagster_files import HISTORY_FOLDER, write_missing_dagster_files

# On the runs of `curation run`, which hold the lock of this work folder from before they are recorded until they end.
LOCKED_FOLDER_TAG = "curation/work_folder"
KILLED_MESSAGE = "Its process is gone: it does not hold the work folder's lock."

_NO_TELEMETRY = {"telemetry": {"enabled": False}}
_UNFINISHED = [dg.DagsterRunStatus.NOT_STARTED, dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]


def open_instance(config: ProjectConfig) -> dg.DagsterInstance:
    """Returns the instance that DAGSTER_HOME names, or else the project's own. Telemetry is off in both.

    No `dagster.yaml` or `.env` in the project's folder is read, since either can run code.
    """
    home = os.environ.get("DAGSTER_HOME")
    return _instance_at_home(Path(home).expanduser()) if home else _instance_of_project(config)


def fail_killed_runs(instance: dg.DagsterInstance, config: ProjectConfig) -> None:
    """Marks as failed the project's unfinished runs of `curation run`. The caller must hold the work folder's lock."""
    unfinished = dg.RunsFilter(tags={LOCKED_FOLDER_TAG: str(config.work_path)}, statuses=_UNFINISHED)
    for run in instance.get_runs(unfinished):
        fail_killed_run(instance, run)


def fail_killed_run(instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
    """Marks a run whose process is gone as failed, and frees its turns in Dagster's pools for other runs."""
    instance.report_run_failed(run, KILLED_MESSAGE)
    if instance.event_log_storage.supports_global_concurrency_limits:
        instance.event_log_storage.free_concurrency_slots_for_run(run.run_id)


def _instance_at_home(home: Path) -> dg.DagsterInstance:
    if not (home.is_absolute() and home.is_dir()):
        raise ConfigError(f"DAGSTER_HOME is {home}. Set it to the absolute path of a folder that exists, or unset it.")
    try:
        return dg.DagsterInstance.local_temp(str(home), overrides=_NO_TELEMETRY)  # given a folder, it is permanent
    except Exception as error:  # its `dagster.yaml` can name any class, and any database
        raise ConfigError(f"Cannot open Dagster's history in {home} (DAGSTER_HOME): {first_line(error)}") from None


def _instance_of_project(config: ProjectConfig) -> dg.DagsterInstance:
    """Returns the instance that `dagster dev` shows in the project's folder. If that is read-only, a temporary one."""
    history_folder = config.root / HISTORY_FOLDER
    settings: dict[str, object] = {
        **_NO_TELEMETRY,
        "python_logs": {"python_log_level": "INFO"},
        # Dagster would start four processes to copy what is printed into a temporary folder.
        "compute_logs": {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"},
    }
    is_first_run = not history_folder.exists()
    if os.access(config.root if is_first_run else history_folder, os.W_OK):
        settings["storage"] = {"sqlite": {"base_dir": str(history_folder)}}
    if is_first_run:
        with suppress(OSError):
            write_missing_dagster_files(config.root)
    return dg.DagsterInstance.local_temp(overrides=settings)
