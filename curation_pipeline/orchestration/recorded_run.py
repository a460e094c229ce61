"""The run behind `curation run`: on Dagster, in this process, and kept in Dagster's history.

An *asset* is one step of the pipeline, and a *check* is a test of its output.
"""

import uuid
from collections.abc import Callable, Collection
from typing import Any

import dagster as dg

from curation_pipeline.assets.graph import ASSETS
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.errors import CurationError
from curation_pipeline.orchestration.assets import asset_key
from curation_pipeline.orchestration.definitions import project_definitions
from curation_pipeline.orchestration.jobs import EVERYTHING, job_name
from curation_pipeline.orchestration.run_history import LOCKED_FOLDER_TAG, fail_killed_runs, open_instance
from curation_pipeline.orchestration.webhook import failure_message

_SILENT_CONSOLE = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
# By this the UI also lists the run on its job's page, in the code location that our `workspace.yaml` loads.
_CODE_LOCATION_TAG = {".dagster/repository": "__repository__@curation_pipeline.definitions"}
_INTERRUPTS = ("KeyboardInterrupt", "DagsterExecutionInterruptedError")  # Dagster keeps an error's class by its name


class StepError(Exception):
    """A step has failed with an error that is not known to be about the user's input. A note holds its traceback."""


def run_recorded(
    config: ProjectConfig,
    assets: Collection[str],
    on_start: Callable[[str], object],
    on_finish: Callable[[str], object],
) -> list[str]:
    """Runs these assets with their checks. The caller must hold the work folder's lock.

    Args:
        config: The project's settings.
        assets: The names of the assets.
        on_start: Is called with an asset's name as its step starts.
        on_finish: Is called with it once its output is stored.

    Returns:
        The messages of the checks that warn.

    Raises:
        CurationError: The first step that failed did so on the user's input.
        StepError: It failed in another way.
        KeyboardInterrupt: The run was interrupted, and is recorded as cancelled.
    """
    job = project_definitions(config).resolve_job_def(job_name(config, EVERYTHING))
    selection = None if len(assets) == len(ASSETS) else [asset_key(config, name) for name in assets]
    with open_instance(config) as instance:
        fail_killed_runs(instance, config)
        listener = _Listener(instance, f"{config.key_prefix}__", on_start, on_finish)
        instance.add_event_listener(listener.run_id, listener.on_event)
        try:
            result = job.execute_in_process(
                _SILENT_CONSOLE,
                instance,
                raise_on_error=False,
                asset_selection=selection,
                run_id=listener.run_id,
                tags={LOCKED_FOLDER_TAG: str(config.work_path), **_CODE_LOCATION_TAG},
            )
        except KeyboardInterrupt:  # just before Dagster takes the signals over, or just after
            run = instance.get_run_by_id(listener.run_id)
            if run and not run.is_finished:
                instance.report_run_canceled(run, "It was interrupted.")
            raise
    if listener.was_interrupted:
        raise KeyboardInterrupt
    if not result.success:
        raise _first_failure(result, config)
    return [str(check.description) for check in result.get_asset_check_evaluations() if not check.passed]


class _Listener:
    """Follows the events of one run, as Dagster stores them."""

    def __init__(
        self,
        instance: dg.DagsterInstance,
        step_prefix: str,
        on_start: Callable[[str], object],
        on_finish: Callable[[str], object],
    ) -> None:
        self.run_id = str(uuid.uuid4())
        self.was_interrupted = False
        self._instance = instance
        self._step_prefix = step_prefix
        self._on_start = on_start
        self._on_finish = on_finish

    def on_event(self, entry: dg.EventLogEntry) -> None:
        """Passes on the start and the end of each asset's step, and notes an interrupt."""
        event = entry.dagster_event
        if event is None:
            return
        asset = (event.step_key or "").removeprefix(self._step_prefix)
        if event.is_step_start and asset in ASSETS:
            self._on_start(asset)
        elif event.is_step_success and asset in ASSETS:
            self._on_finish(asset)
        elif not self.was_interrupted and (error := _error_of(event)) and error.cls_name in _INTERRUPTS:
            self.was_interrupted = True
            self._cancel()

    def _cancel(self) -> None:
        """Dagster takes an interrupted run for a failed one, unless it has been told that the run is to end."""
        run = self._instance.get_run_by_id(self.run_id)
        if run is None:
            return
        if run.is_finished:
            self._instance.report_run_canceled(run, "It was interrupted.")
        else:
            self._instance.report_run_canceling(run, "It was interrupted.")


def _error_of(event: dg.DagsterEvent) -> Any:
    """Returns Dagster's record of the error that an event carries, or None."""
    return getattr(event.event_specific_data, "error", None)


def _first_failure(result: dg.ExecuteInProcessResult, config: ProjectConfig) -> Exception:
    """Returns the error to raise for a run that has failed. Later failures mostly follow from the first."""
    event = next(event for event in result.all_events if _error_of(event))
    if event.is_step_failure and event.step_failure_data.user_failure_data:
        return CurationError(failure_message(event))
    error = _error_of(event)
    step = event.step_key.removeprefix(f"{config.key_prefix}__") if event.is_step_failure and event.step_key else None
    failure = StepError(f"{step or 'The run'} failed with {(error.cause or error).message.strip()}")
    failure.add_note(error.to_string())
    return failure
