"""The sensor: one run for each burst of changes, once they have settled, and never two at once."""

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
from curation_pipeline.core.errors import CurationError
from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline.orchestration.file_listing import Listing, listing_of
from curation_pipeline.orchestration.jobs import EVERYTHING, job_name
from curation_pipeline.orchestration.overrides import run_config
from curation_pipeline.orchestration.resources import PROJECT_TAG
from curation_pipeline.orchestration.webhook import post_failure

SECONDS_TO_LOOK = 25  # Dagster ends a tick after 60; a longer listing goes on between ticks
SECONDS_UNTIL_CRASHED = {
    dg.DagsterRunStatus.STARTED: 20.0,
    dg.DagsterRunStatus.CANCELING: 20.0,
    dg.DagsterRunStatus.STARTING: 900.0,
}
_WAITING = [dg.DagsterRunStatus.QUEUED, dg.DagsterRunStatus.NOT_STARTED]
_MOST_ATTEMPTS = 3
_LAUNCH_TAG = "curation/launch"


class Cursor(BaseModel):
    seen: str = ""  # a version of all that is watched
    since: float = 0
    handled: str = ""
    launch: str = ""  # the tag of the last run, until it has ended
    attempts: int = 0
    succeeded: bool = False  # whether that run did
    unlocked: dict[str, float] = {}  # since when each run that claims to be going has not held the lock
    busy_at: float = 0  # a listing from before then says nothing of the present


class Look(NamedTuple):
    version: str
    reason: str  # empty if there is nothing to run for
    at: float
    overrides: dict[str, Any]  # those that still hold, by asset


def look(config: ProjectConfig, listing: Listing) -> Look:
    run = Run(config)
    found = staleness(ASSETS, run, listing.versions)
    reasons = reasons_to_run(ASSETS, found)
    # Files that only a run finds count while they are stale, or a failed run would set off another by finding them.
    unknown = {files.label for asset in ASSETS.values() for files in asset.files if files.found_by_reading}
    files = {what: own for what, own in listing.versions.items() if what not in unknown or f"{what} changed" in reasons}
    version = json_digest(files, config.model_dump_json(), [code_versions(asset, run) for asset in ASSETS.values()])[
        :16
    ]
    first = next((f"{asset} is stale: {reason}" for reason, asset in reasons.items()), "")
    return Look(version, first, listing.started, active_overrides(found))


class Watcher:
    """All that it remembers between ticks is in the cursor, the Dagster instance and the work folder."""

    def __init__(self, config: ProjectConfig) -> None:
        self._config = config

    def tick(self, instance: dg.DagsterInstance, cursor: Cursor) -> dg.RunRequest | dg.SkipReason:
        """Raises an error if the project cannot be watched, so that the tick fails."""
        try:
            self._config = load_config(self._config.file)  # the code location outlives edits to the project file
            if self._is_busy(instance, cursor):
                cursor.busy_at = time.time()
                return dg.SkipReason("A run is in progress.")
            self._note_how_launch_ended(instance, cursor)
            if (listing := listing_of(self._config, cursor.busy_at, SECONDS_TO_LOOK)) is None:
                return dg.SkipReason("Still listing files.")
            found = look(self._config, listing)
        except CurationError as error:
            self._note_problem(instance, str(error))
            raise CurationError(f"Cannot watch the project: {error}") from None
        self._note_problem(instance, "")
        return self._decide(found, cursor)

    def _note_problem(self, instance: dg.DagsterInstance, problem: str) -> None:
        """Tells the webhook once. This is not kept in the cursor, which Dagster does not save when a tick fails."""
        key, storage = f"curation/problem/{self._config.key_prefix}", instance.daemon_cursor_storage
        if storage.get_cursor_values({key}).get(key, "") != problem:
            storage.set_cursor_values({key: problem})
            if problem:
                post_failure(self._config, "", {"sensor": problem})

    def _decide(self, found: Look, cursor: Cursor) -> dg.RunRequest | dg.SkipReason:
        if found.version != cursor.seen:
            cursor.seen, cursor.since, cursor.attempts = found.version, time.time(), 0
        if not found.reason:
            cursor.handled, cursor.attempts = "", 0
            if found.overrides:
                held = " and ".join(found.overrides)
                return dg.SkipReason(f"The override of {held} holds until the data or the project file changes.")
            return dg.SkipReason("Everything is up to date.")
        if found.version == cursor.handled and not cursor.succeeded:
            return dg.SkipReason("The last run did not finish, and nothing has changed since.")
        if found.version == cursor.handled and cursor.attempts >= _MOST_ATTEMPTS:
            raise CurationError(f"The last run succeeded, yet {found.reason}. Reload the code location.")
        if found.at - cursor.since < self._config.automation.settle_seconds:
            return dg.SkipReason("Waiting for the changes to settle.")
        cursor.handled, cursor.attempts, cursor.succeeded = found.version, cursor.attempts + 1, False
        cursor.launch = f"{found.version}-{time.time_ns()}"
        tags = {_LAUNCH_TAG: cursor.launch, "curation/reason": found.reason}
        return dg.RunRequest(cursor.launch, run_config(self._config, found.overrides), tags)

    def _is_busy(self, instance: dg.DagsterInstance, cursor: Cursor) -> bool:
        """The lock is trusted over a run's status, which a killed run never changes."""
        earlier, cursor.unlocked = cursor.unlocked, {}
        if WorkFolder(self._config.work_path).is_locked():
            return True
        busy, statuses = False, [*_WAITING, *SECONDS_UNTIL_CRASHED]
        for run in instance.get_runs(dg.RunsFilter(tags={PROJECT_TAG: self._config.key_prefix}, statuses=statuses)):
            since = earlier.get(key := f"{run.run_id} {run.status.value}", time.time())
            if run.status in _WAITING or time.time() - since < SECONDS_UNTIL_CRASHED[run.status]:
                busy, cursor.unlocked[key] = True, since
            else:
                instance.report_run_failed(run, "Its process is gone: it does not hold the work folder's lock.")
        return busy

    def _note_how_launch_ended(self, instance: dg.DagsterInstance, cursor: Cursor) -> None:
        """A run that crashed is tried again. One that failed on its input would only fail the same way."""
        for run in instance.get_runs(dg.RunsFilter(tags={_LAUNCH_TAG: cursor.launch})) if cursor.launch else ():
            if not run.is_finished:
                continue
            cursor.launch, cursor.succeeded, cursor.busy_at = "", run.is_success, time.time()
            if run.status == dg.DagsterRunStatus.FAILURE and not instance.all_logs(
                run.run_id, dg.DagsterEventType.STEP_FAILURE
            ):
                post_failure(self._config, run.run_id, {"run": "Its process crashed or was killed."})
                if cursor.attempts < _MOST_ATTEMPTS:
                    cursor.handled = ""


def build_sensor(config: ProjectConfig) -> dg.SensorDefinition:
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
    """For a project that does not load, so that its silence is not taken for health."""

    @dg.sensor(name=f"{name}_changes", default_status=dg.DefaultSensorStatus.RUNNING)
    def fails() -> None:
        raise CurationError(f"Cannot watch the project: {problem} Then reload the code location.")

    return fails
