"""Starting the project's Dagster run in a process of its own, and reading its progress from its log."""

import os
import re
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from curation_pipeline.app.project_code import project_code
from curation_pipeline.app.read_only import why_cannot_run
from curation_pipeline.assets.graph import ASSETS
from curation_pipeline.core.config.loading import read_config
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.consent import GUARDED_ENVIRONMENT, require_consent
from curation_pipeline.core.store.workdir import LATEST_FILE, WorkFolder
from curation_pipeline.errors import StoreError

_WAITING = "Waiting for another run"
# What the log says of progress: an unfinished bar, as in "Embedding [###...] 60 of 120"; a wait; or the end of either.
_PROGRESS_IN_LOG = re.compile(rf"(?P<activity>\w+) \[#*\.+\] (?P<count>.*)|{_WAITING}|\[#+\]| computed, ")
_FAILURE_IN_LOG = re.compile(r"^(?:[\w.]+\.)?(?:Failure|\w*Error): (?P<reason>.+)", re.MULTILINE)
_TERMINAL_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_NICENESS = 5  # so that labelling stays quick beside a run
_SECONDS_TO_STOP = 10


class PipelineRuns:
    """Starts and watches runs of one project's pipeline, one at a time."""

    def __init__(self, config: ProjectConfig) -> None:
        self._config = config
        self._log = config.work_path / "ui.log"
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None  # of the last run that was started here
        self._started_at = 0.0

    @property
    def is_running(self) -> bool:
        """Whether the project is being run: by this app, by Dagster on a change to its files, or by hand."""
        with self._lock:  # testing the work folder's lock takes it for a moment, which another thread would see
            return self._is_running_here or WorkFolder(self._config.work_path).is_locked()

    @property
    def obstacle(self) -> str | None:
        """Why no run can be started, or None if one can."""
        return why_cannot_run(self._config)

    def start(self) -> None:
        """Starts a run of the whole pipeline, and returns at once. It does nothing while the app's last run is going.

        It raises if the work folder is read-only, or if the project names code that the user has not allowed.
        """
        if self.obstacle:
            raise StoreError(self.obstacle)
        code = project_code(read_config(self._config.file))
        require_consent(code)
        # Allowed code may open files by relative paths. Otherwise the run stays out of the project's folder, which an
        # empty entry in PYTHONPATH or LD_LIBRARY_PATH would stand for.
        working_folder = self._config.root if code else Path(self._config.root.anchor)
        with self._lock:
            if not self._is_running_here:
                self._launch(working_folder)

    def stop(self) -> None:
        """Ends the run that this app started, if it is still going. The steps that it has finished are kept."""
        if self._process:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_SECONDS_TO_STOP)
            self._process.kill()

    def status(self) -> dict[str, Any]:
        """Returns the `state` of the last run, with a `text` for the user where there is more to say.

        The state is "idle" or "read_only" before the app's first run, and then "running", "done" or "failed". It is
        "elsewhere" during a run that the app did not start. A running one has `done` steps out `of` all.
        """
        if not self._is_running_here and self.is_running:
            return {"state": "elsewhere"}
        if self._process is None:
            return {"state": "read_only", "text": self.obstacle} if self.obstacle else {"state": "idle"}
        exit_code = self._process.poll()
        if exit_code == 0:
            return {"state": "done"}
        if exit_code is not None:
            failure = _FAILURE_IN_LOG.search(self._read_log())
            reason = failure["reason"] if failure else f"Its process ended with the code {exit_code}."
            return {"state": "failed", "text": f"{reason} The log is {self._log}"}
        steps_done = self._count_finished_steps()
        overall = f"{steps_done} of {len(ASSETS)} steps done" if steps_done else "Starting"
        text = _current_activity(self._read_log()) or overall
        return {"state": "running", "text": text, "done": steps_done, "of": len(ASSETS)}

    @property
    def _is_running_here(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def _launch(self, working_folder: Path) -> None:
        """Starts the run's process at a low priority, with its output going to a new log."""
        self._log.parent.mkdir(parents=True, exist_ok=True)
        self._log.unlink(missing_ok=True)  # a run that outlived a killed app keeps writing to the old one
        with self._log.open("wb") as log:
            self._started_at = self._log.stat().st_mtime  # by the clock that also dates the run's outputs
            self._process = subprocess.Popen(
                [sys.executable, "-m", "curation_pipeline.orchestration.app_run", str(self._config.file)],
                cwd=working_folder,
                env=os.environ | GUARDED_ENVIRONMENT | {"DAGSTER_DISABLE_TELEMETRY": "1"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        if hasattr(os, "setpriority"):
            with suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, self._process.pid, _NICENESS)

    def _read_log(self) -> str:
        if not self._log.exists():
            return ""
        return _TERMINAL_COLOUR.sub("", self._log.read_text(errors="replace"))

    def _count_finished_steps(self) -> int:
        """Counts the assets (the pipeline's steps) that have published an output since the run began.

        It goes by the times of their files, since the log does not always name them.
        """
        pointer_files = [self._config.work_path / asset / LATEST_FILE for asset in ASSETS]
        return sum(file.exists() and file.stat().st_mtime >= self._started_at for file in pointer_files)


def _current_activity(log: str) -> str | None:
    """Returns what the log's last word on progress says, if that is an unfinished bar or a wait, and otherwise None."""
    matches = list(_PROGRESS_IN_LOG.finditer(log))
    if not matches:
        return None
    last = matches[-1]
    if last["activity"]:
        return f"{last['activity']} {last['count']}"
    return _WAITING if last[0] == _WAITING else None
