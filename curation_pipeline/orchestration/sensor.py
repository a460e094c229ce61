"""The sensor: one run for each burst of changes, once they have settled, and never two at once."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import dagster as dg
from pydantic import BaseModel

from curation_pipeline.config.loading import load_config
from curation_pipeline.config.project import ProjectConfig
from curation_pipeline.errors import CurationError
from curation_pipeline.orchestration.jobs import EVERYTHING, PROJECT_TAG, job_name
from curation_pipeline.orchestration.webhook import post_failure
from curation_pipeline.stages.run import Run, code_version
from curation_pipeline.stages.status import stale_assets
from curation_pipeline.stages.watched import FOUND_BY_READING, WATCHED, watched_version
from curation_pipeline.store.files import digest
from curation_pipeline.store.workdir import WorkFolder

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
    unlocked: dict[str, float] = {}  # since when each run that claims to be going has not held the lock
    problem: str = ""


class Look(NamedTuple):
    version: str
    reason: str  # empty if everything is up to date
    at: float


def look(config: ProjectConfig) -> Look:
    started, run = time.time(), Run(config)
    reasons = [reason for own in stale_assets(run).values() for reason in own]
    # Files that only a run finds count while they are stale, or a failed run would set off another by finding them.
    watched = [what for what in WATCHED if what not in FOUND_BY_READING or f"{what} changed" in reasons]
    versions = [watched_version(run, what) for what in watched]
    return Look(digest(versions, config.model_dump_json(), code_version())[:16], next(iter(reasons), ""), started)


class Watcher:
    def __init__(self, config: ProjectConfig) -> None:
        self._config = config
        self._thread = ThreadPoolExecutor(1)
        self._looking: Future[Look] | None = None

    def tick(self, instance: dg.DagsterInstance, cursor: Cursor) -> dg.RunRequest | dg.SkipReason:
        try:
            self._config = load_config(self._config.file)  # the code location outlives edits to the project file
            if self._is_busy(instance, cursor):
                self._looking = None
                return dg.SkipReason("A run is in progress.")
            self._note_how_launch_ended(instance, cursor)
            found = self._look()
        except CurationError as error:
            if str(error) != cursor.problem:
                post_failure(self._config, "", {"sensor": str(error)})
            cursor.problem = str(error)
            return dg.SkipReason(f"Cannot watch the project: {error}")
        cursor.problem = ""
        return self._decide(found, cursor) if found else dg.SkipReason("Still listing files.")

    def _decide(self, found: Look, cursor: Cursor) -> dg.RunRequest | dg.SkipReason:
        if found.version != cursor.seen:
            cursor.seen, cursor.since, cursor.attempts = found.version, time.time(), 0
        if not found.reason:
            cursor.handled = ""
            return dg.SkipReason("Everything is up to date.")
        if found.version == cursor.handled:
            return dg.SkipReason("The last run did not finish, and nothing has changed since.")
        if found.at - cursor.since < self._config.automation.settle_seconds:
            return dg.SkipReason("Waiting for the changes to settle.")
        cursor.handled, cursor.attempts = found.version, cursor.attempts + 1
        cursor.launch = f"{found.version}-{time.time_ns()}"
        return dg.RunRequest(run_key=cursor.launch, tags={_LAUNCH_TAG: cursor.launch, "curation/reason": found.reason})

    def _look(self) -> Look | None:
        looking = self._looking or self._thread.submit(look, self._config)
        self._looking = None
        try:
            return looking.result(SECONDS_TO_LOOK)
        except TimeoutError:
            self._looking = None if looking.done() else looking
            return None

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
            cursor.launch = ""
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
