"""The sensor, which starts one run for each burst of changes, once they have settled, and never two at once.

Dagster calls it every few seconds. Each call is a *tick*, which either requests a run or says why it does not. An
*asset* is a step of the pipeline. It is *stale* if a file, a setting or code has changed since it was last made.
"""

import time
from typing import Any, NamedTuple

import dagster as dg
from pydantic import BaseModel

from curation_pipeline.assets.engine.run import Run
from curation_pipeline.assets.engine.staleness import active_overrides, reasons_to_run, staleness
from curation_pipeline.assets.engine.versions import code_versions
from curation_pipeline.assets.graph import ASSETS
from curation_pipeline.core.config.loading import load_config
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline.errors import CurationError
from curation_pipeline.orchestration.file_listing import FileListing, wait_for_listing
from curation_pipeline.orchestration.jobs import EVERYTHING, job_name
from curation_pipeline.orchestration.overrides import run_config
from curation_pipeline.orchestration.resources import PROJECT_TAG
from curation_pipeline.orchestration.run_history import LOCKED_FOLDER_TAG, fail_killed_run
from curation_pipeline.orchestration.webhook import post_failure

SECONDS_TO_WAIT_FOR_LISTING = 25  # Dagster ends a tick after 60; a longer listing goes on between ticks
# How long a run may have each of these statuses without holding the work folder's lock, before it counts as crashed.
SECONDS_UNTIL_CRASHED = {
    dg.DagsterRunStatus.STARTED: 20.0,
    dg.DagsterRunStatus.CANCELING: 20.0,
    dg.DagsterRunStatus.STARTING: 900.0,
}
_WAITING_STATUSES = [dg.DagsterRunStatus.QUEUED, dg.DagsterRunStatus.NOT_STARTED]
_MAX_ATTEMPTS = 3  # runs for one state of the project
_LAUNCH_TAG = "curation/launch"


class Cursor(BaseModel):
    """What the sensor remembers from tick to tick. Dagster stores it as JSON, so the names must not change.

    Attributes:
        seen: The version of the project's state at the last look.
        since: When that version was first seen, in seconds since the epoch, as are the other times.
        handled: The version that a run was last requested for.
        launch: The tag of that run, until it has ended.
        attempts: How many runs have been requested for this version.
        succeeded: Whether the last of those runs succeeded.
        unlocked: By "<run id> <status>", since when each unfinished run has been seen without the work folder's lock.
        busy_at: When a run was last going on. A listing of the files from before then is not used.
    """

    seen: str = ""
    since: float = 0
    handled: str = ""
    launch: str = ""
    attempts: int = 0
    succeeded: bool = False
    unlocked: dict[str, float] = {}
    busy_at: float = 0


class ProjectState(NamedTuple):
    """What one look at a project shows.

    Attributes:
        version: A hash of all that is watched: its files, its settings and its code.
        reason_to_run: Which asset is stale, and why. Empty if there is nothing to run for.
        listed_at: When its files began to be listed.
        overrides: The settings that a user has changed for one run and that still hold, by asset.
    """

    version: str
    reason_to_run: str
    listed_at: float
    overrides: dict[str, Any]


def project_state(config: ProjectConfig, listing: FileListing) -> ProjectState:
    """Compares a project's stored outputs with its present settings, its code and this listing of its files."""
    run = Run(config)
    staleness_by_asset = staleness(ASSETS, run, listing.versions)
    asset_by_reason = reasons_to_run(ASSETS, staleness_by_asset)
    # Some files, such as masks, become known only when a run reads the feedback. They count only while they are stale,
    # or a run that failed would set off another merely by having found them.
    found_by_runs = {files.label for asset in ASSETS.values() for files in asset.files if files.found_by_reading}
    watched_files = {
        label: version
        for label, version in listing.versions.items()
        if label not in found_by_runs or f"{label} changed" in asset_by_reason
    }
    code = [code_versions(asset, run) for asset in ASSETS.values()]
    reasons = [f"{asset} is stale: {reason}" for reason, asset in asset_by_reason.items()]
    return ProjectState(
        version=json_digest(watched_files, config.model_dump_json(), code)[:16],
        reason_to_run=reasons[0] if reasons else "",
        listed_at=listing.started,
        overrides=active_overrides(staleness_by_asset),
    )


class Watcher:
    """The logic of one project's sensor. Its memory is in the cursor, Dagster's storage and the work folder."""

    def __init__(self, config: ProjectConfig) -> None:
        self._config = config

    def tick(self, instance: dg.DagsterInstance, cursor: Cursor) -> dg.RunRequest | dg.SkipReason:
        """Looks at the project once, updates the cursor in place, and requests a run or says why not.

        Raises:
            CurationError: The project cannot be watched, as when its file is wrong. Dagster shows the tick as failed.
        """
        try:
            self._config = load_config(self._config.file)  # the definitions outlive edits to the project file
            if self._is_run_in_progress(instance, cursor):
                cursor.busy_at = time.time()
                return dg.SkipReason("A run is in progress.")
            self._note_how_last_run_ended(instance, cursor)
            listing = wait_for_listing(self._config, cursor.busy_at, SECONDS_TO_WAIT_FOR_LISTING)
            if listing is None:
                return dg.SkipReason("Still listing files.")
            state = project_state(self._config, listing)
        except CurationError as error:
            self._report_problem_once(instance, str(error))
            raise CurationError(f"Cannot watch the project: {error}") from None
        self._report_problem_once(instance, "")
        return self._decide(state, cursor)

    def _decide(self, state: ProjectState, cursor: Cursor) -> dg.RunRequest | dg.SkipReason:
        """Requests a run if something is stale, has stopped changing, and has not already made a run fail.

        Raises:
            CurationError: Several runs were tried for this state and the last succeeded, yet something is still stale.
        """
        if state.version != cursor.seen:
            cursor.seen = state.version
            cursor.since = time.time()
            cursor.attempts = 0
        if not state.reason_to_run:
            cursor.handled = ""
            cursor.attempts = 0
            if state.overrides:
                assets = " and ".join(state.overrides)
                return dg.SkipReason(f"The override of {assets} holds until the data or the project file changes.")
            return dg.SkipReason("Everything is up to date.")
        has_run_for_this_state = state.version == cursor.handled
        if has_run_for_this_state and not cursor.succeeded:
            return dg.SkipReason("The last run did not finish, and nothing has changed since.")
        if has_run_for_this_state and cursor.attempts >= _MAX_ATTEMPTS:
            raise CurationError(f"The last run succeeded, yet {state.reason_to_run}. Reload the code location.")
        if state.listed_at - cursor.since < self._config.automation.settle_seconds:
            return dg.SkipReason("Waiting for the changes to settle.")
        return self._request_run(state, cursor)

    def _request_run(self, state: ProjectState, cursor: Cursor) -> dg.RunRequest:
        """Notes the attempt in the cursor, and returns a request whose tag lets a later tick find the run."""
        cursor.handled = state.version
        cursor.attempts += 1
        cursor.succeeded = False
        cursor.launch = f"{state.version}-{time.time_ns()}"
        return dg.RunRequest(
            run_key=cursor.launch,
            run_config=run_config(self._config, state.overrides),
            tags={_LAUNCH_TAG: cursor.launch, "curation/reason": state.reason_to_run},
        )

    def _is_run_in_progress(self, instance: dg.DagsterInstance, cursor: Cursor) -> bool:
        """Returns whether a run of the project is going on or about to. One that has crashed is marked as failed.

        The work folder's lock is trusted over a run's status, which a killed run never changes.
        """
        previously_unlocked = cursor.unlocked
        cursor.unlocked = {}
        if WorkFolder(self._config.work_path).is_locked():
            return True
        unfinished = dg.RunsFilter(
            tags={PROJECT_TAG: self._config.key_prefix}, statuses=[*_WAITING_STATUSES, *SECONDS_UNTIL_CRASHED]
        )
        for run in instance.get_runs(unfinished):
            run_and_status = f"{run.run_id} {run.status.value}"
            unlocked_since = previously_unlocked.get(run_and_status, time.time())
            # A run of `curation run` waits in no queue, and has the lock before it is recorded.
            status = dg.DagsterRunStatus.STARTED if LOCKED_FOLDER_TAG in run.tags else run.status
            if status in _WAITING_STATUSES or time.time() - unlocked_since < SECONDS_UNTIL_CRASHED[status]:
                cursor.unlocked[run_and_status] = unlocked_since
            else:
                fail_killed_run(instance, run)
        return bool(cursor.unlocked)

    def _note_how_last_run_ended(self, instance: dg.DagsterInstance, cursor: Cursor) -> None:
        """Updates the cursor if the run that was last requested has ended.

        A run that crashed is to be tried again. One in which a step failed would only fail in the same way.
        """
        if not cursor.launch:
            return
        for run in instance.get_runs(dg.RunsFilter(tags={_LAUNCH_TAG: cursor.launch})):
            if not run.is_finished:
                continue
            cursor.launch = ""
            cursor.succeeded = run.is_success
            cursor.busy_at = time.time()
            if _has_crashed(instance, run):
                post_failure(self._config, run.run_id, {"run": "Its process crashed or was killed."})
                if cursor.attempts < _MAX_ATTEMPTS:
                    cursor.handled = ""

    def _report_problem_once(self, instance: dg.DagsterInstance, problem: str) -> None:
        """Tells the webhook why the project cannot be watched, unless the last tick had the same problem.

        An empty `problem` means that all is well. The last one is kept in Dagster's storage and not in the cursor,
        which Dagster does not save when a tick fails.
        """
        storage = instance.daemon_cursor_storage
        key = f"curation/problem/{self._config.key_prefix}"
        last_problem = storage.get_cursor_values({key}).get(key, "")
        if problem == last_problem:
            return
        storage.set_cursor_values({key: problem})
        if problem:
            post_failure(self._config, "", {"sensor": problem})


def build_sensor(config: ProjectConfig) -> dg.SensorDefinition:
    """Returns the Dagster sensor that runs the project's whole graph when its files or settings change."""
    watcher = Watcher(config)

    @dg.sensor(
        name=job_name(config, "changes"),
        job_name=job_name(config, EVERYTHING),
        minimum_interval_seconds=config.automation.interval_seconds,
        default_status=dg.DefaultSensorStatus.RUNNING if config.automation.watch else dg.DefaultSensorStatus.STOPPED,
        description="Watches the images, the feedback, the review decisions and the project file.",
    )
    def changes(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        cursor = Cursor.model_validate_json(context.cursor or "{}")
        outcome = watcher.tick(context.instance, cursor)
        context.update_cursor(cursor.model_dump_json())
        return outcome

    return changes


def broken_sensor(name: str, problem: str) -> dg.SensorDefinition:
    """Returns a sensor that always fails with the problem of a project that does not load.

    Without it, that project's silence could be taken for health.
    """

    @dg.sensor(name=f"{name}_changes", default_status=dg.DefaultSensorStatus.RUNNING)
    def fails() -> None:
        raise CurationError(f"Cannot watch the project: {problem} Then reload the code location.")

    return fails


def _has_crashed(instance: dg.DagsterInstance, run: dg.DagsterRun) -> bool:
    """Returns whether the run failed although none of its steps did, as when its process is killed."""
    if run.status != dg.DagsterRunStatus.FAILURE:
        return False
    return not instance.all_logs(run.run_id, dg.DagsterEventType.STEP_FAILURE)
