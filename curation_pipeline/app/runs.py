"""Starting `curation run` in a process of its own, and following its progress, which it writes as lines of JSON."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from curation_pipeline.app.project_code import project_code
from curation_pipeline.app.read_only import why_cannot_run
from curation_pipeline.core.config.loading import read_config
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.consent import GUARDED_ENVIRONMENT, require_consent
from curation_pipeline.core.interrupts import SECONDS_TO_SAVE
from curation_pipeline.core.parallel import lower_priority
from curation_pipeline.core.progress import log
from curation_pipeline.core.store.layout import RUN_LOG_FILE
from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline.errors import StoreError


class PipelineRuns:
    """Starts and watches runs of one project's pipeline, one at a time.

    Attributes:
        start_count: How many runs it has started.
    """

    def __init__(self, config: ProjectConfig) -> None:
        self.start_count = 0
        self._config = config
        self._lock = threading.Lock()
        self._is_closed = False
        self._run: _Run | None = None  # the last that was started here

    @property
    def is_running(self) -> bool:
        """Whether the project is being run: by this app, by Dagster on a change to its files, or by hand."""
        with self._lock:  # testing the work folder's lock takes it for a moment, which another thread would see
            return self._is_running_here or WorkFolder(self._config.work_path).is_locked()

    @property
    def is_running_automatically(self) -> bool:
        """Whether a run is going that the app has started without being asked to."""
        return self._run is not None and self._is_running_here and self._run.is_automatic

    @property
    def steps_done(self) -> int:
        """How many steps the app's own run has finished, or 0 if none is going."""
        return int(self._run.status.get("done", 0)) if self._run else 0

    @property
    def obstacle(self) -> str | None:
        """Why no run can be started, or None if one can."""
        return why_cannot_run(self._config)

    def start(self, assets: Sequence[str] = (), *, is_automatic: bool = False) -> None:
        """Starts a run, and returns at once. It does nothing while the app's last run is going, or after `close`.

        It raises if the work folder is read-only, or if the project names code that the user has not allowed.

        Args:
            assets: The steps to go as far as. With none, the whole pipeline runs.
            is_automatic: Whether the user has not asked for it.
        """
        if self.obstacle:
            raise StoreError(self.obstacle)
        code = project_code(read_config(self._config.file))
        require_consent(code)
        # Allowed code may open files by relative paths. Otherwise the run stays out of the project's folder, which an
        # empty entry in PYTHONPATH or LD_LIBRARY_PATH would stand for.
        working_folder = self._config.root if code else Path(self._config.root.anchor)
        with self._lock:
            if not (self._is_running_here or self._is_closed):
                self._run = _Run(self._config, working_folder, assets, is_automatic=is_automatic)
                self.start_count += 1

    def stop(self) -> None:
        """Ends the run that this app started, if it is still going. The steps that it has finished are kept."""
        if self._run:
            self._run.stop()

    def close(self) -> None:
        """Ends the app's run as `stop` does, and lets no other start."""
        with self._lock:
            self._is_closed = True
        self.stop()

    def status(self) -> dict[str, Any]:
        """Returns the `state` of the last run, with a `text` for the user where there is more to say.

        The state is "idle" or "read_only" before the app's first run, and then "running", "done" or "failed". It is
        "elsewhere" during a run that the app did not start. A running one has `done` steps out `of` all, counting the
        finished share of the present one.
        """
        if not self._is_running_here and self.is_running:
            return {"state": "elsewhere", "text": "Another run of this project is going"}
        if self._run is None:
            return {"state": "read_only", "text": self.obstacle} if self.obstacle else {"state": "idle"}
        return self._run.status

    @property
    def _is_running_here(self) -> bool:
        return self._run is not None and self._run.status["state"] == "running"


class _Run:
    """One `curation run`, at a low priority. A thread keeps its `status` as `PipelineRuns.status` describes it."""

    def __init__(
        self, config: ProjectConfig, working_folder: Path, assets: Sequence[str], *, is_automatic: bool
    ) -> None:
        self.is_automatic = is_automatic
        self._was_stopped = False
        self.status: dict[str, Any] = {"state": "running", "text": "Starting", "done": 0, "of": 1}
        self._log = config.work_path / RUN_LOG_FILE
        self._process = subprocess.Popen(
            # Joined to its option, the path is not taken for a pattern of file names on Windows.
            [sys.executable, "-m", "curation_pipeline", "run", "--json", f"--project={config.file}", *assets],
            cwd=working_folder,
            env=os.environ | GUARDED_ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
        )
        lower_priority(self._process.pid)  # so that labelling stays quick beside a run
        self._follower = threading.Thread(target=self._follow, daemon=True)
        self._follower.start()

    def stop(self) -> None:
        """Asks the process to end, and kills it if it has not within the time that it may take to save its work."""
        self._was_stopped = True
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(SECONDS_TO_SAVE)
        self._process.kill()
        self._follower.join(SECONDS_TO_SAVE)  # so that the status tells that it has ended

    def _follow(self) -> None:
        """Reads the run's events until its process ends."""
        assert self._process.stdout
        with self._process.stdout as lines:
            ending = self._read_until_ending(lines)
        exit_code = self._process.wait()
        if self._was_stopped:
            self.status = {"state": "idle"}
        elif ending is None:
            text = f"Its process ended with the code {exit_code}, perhaps for lack of memory. The log is {self._log}"
            self.status = {"state": "failed", "text": text}
        elif ending["status"] == "done":
            self.status = {"state": "done"}
        else:
            self.status = {"state": "failed", "text": ending["text"]}

    def _read_until_ending(self, lines: Iterable[bytes]) -> dict[str, Any] | None:
        """Takes each event `progress` as the status, and logs warnings. Returns the event `end`, if one comes."""
        for line in lines:
            try:
                event = json.loads(line)
                kind = event["event"]
            except (ValueError, TypeError, KeyError):  # on Windows, what a library prints can come in between
                continue
            if kind == "progress":
                status = running_status(event)
                # A step may have several tasks in turn, and the bar is not to run backwards.
                self.status = status | {"done": max(status["done"], self.status["done"])}
            elif kind == "warning":
                log.warning("%s", event["text"])
            elif kind == "end":
                return event
        return None


def running_status(progress: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the status that the page shows for an event `progress` of `curation run --json`."""
    text = progress["title"]
    done = progress["steps_done"]
    tasks = progress["tasks"]
    if tasks:
        # A wait or a download holds up the counted work around it. Of tasks side by side, the slowest sets the pace.
        task = max(reversed(tasks), key=lambda task: (task["done"] > 0 or not task["unit"], task["seconds_left"] or 0))
        text = _describe(task)
        if task["total"]:
            done += task["done"] / task["total"]
    return {"state": "running", "text": text, "done": done, "of": progress["steps"]}


def _describe(task: Mapping[str, Any]) -> str:
    """Returns a text such as "Embedding 60 of 120 images, 0:00:08 left"."""
    if not task["unit"]:
        return task["title"]
    out_of = f" of {task['total']:,}" if task["total"] else ""
    text = f"{task['title']} {task['done']:,}{out_of} {task['unit']}"
    if task["seconds_left"] is None:
        return text
    return f"{text}, {timedelta(seconds=round(task['seconds_left']))} left"
