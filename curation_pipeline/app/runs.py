"""Starting the project's Dagster run in a process of its own, and reading its progress."""

import os
import re
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from curation_pipeline.app.project_code import project_code
from curation_pipeline.app.read_only import why_no_run
from curation_pipeline.assets.graph import ASSETS
from curation_pipeline.core.config.loading import read_config
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.consent import GUARDED_ENVIRONMENT, require_consent
from curation_pipeline.core.errors import StoreError
from curation_pipeline.core.store.workdir import WorkFolder

_PROGRESS = re.compile(r"(\w+) \[#*\.+\] (.*)|\[#+\]|Waiting for another run| computed, ")
_FAILURE = re.compile(r"^(?:[\w.]+\.)?(?:Failure|\w*Error): (.+)", re.MULTILINE)
_COLOURS = re.compile(r"\x1b\[[\d;]*m")


class Runs:
    def __init__(self, config: ProjectConfig) -> None:
        self._config, self._log = config, config.work_path / "ui.log"
        self._process: subprocess.Popen[bytes] | None = None
        self._lock, self._started = threading.Lock(), 0.0

    @property
    def is_going(self) -> bool:
        """Also true of a run that the sensor or a person has started."""
        with self._lock:  # looking takes the lock for a moment, which another thread would see
            return self._is_ours or WorkFolder(self._config.work_path).is_locked()

    @property
    def obstacle(self) -> str | None:
        """Why no run can be started, if that is so."""
        return why_no_run(self._config)

    def start(self) -> None:
        if self.obstacle:
            raise StoreError(self.obstacle)
        code = project_code(read_config(self._config.file))
        require_consent(code)
        # Allowed code may open files by relative paths. Otherwise the run stays out of the project's folder, which an
        # empty entry in PYTHONPATH or LD_LIBRARY_PATH would stand for.
        folder = self._config.root if code else self._config.root.anchor
        with self._lock:
            if self._is_ours:
                return
            self._log.parent.mkdir(parents=True, exist_ok=True)
            self._log.unlink(missing_ok=True)  # a run that outlived a killed app keeps writing to the old one
            environment = os.environ | GUARDED_ENVIRONMENT | {"DAGSTER_DISABLE_TELEMETRY": "1"}
            with self._log.open("wb") as log:
                self._started = self._log.stat().st_mtime
                self._process = subprocess.Popen(
                    [sys.executable, "-m", "curation_pipeline.orchestration.app_run", str(self._config.file)],
                    cwd=folder,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )
            if hasattr(os, "setpriority"):  # so that labelling stays quick beside it
                with suppress(OSError):
                    os.setpriority(os.PRIO_PROCESS, self._process.pid, 5)

    def stop(self) -> None:
        """What the run has finished is kept."""
        if self._process:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(10)
            self._process.kill()

    def status(self) -> dict[str, Any]:
        """`state` is idle, read_only, running, elsewhere, done or failed."""
        if not self._is_ours and self.is_going:
            return {"state": "elsewhere"}
        if self._process is None:
            return {"state": "read_only", "text": self.obstacle} if self.obstacle else {"state": "idle"}
        if (code := self._process.poll()) == 0:
            return {"state": "done"}
        text = _COLOURS.sub("", self._log.read_text(errors="replace")) if self._log.exists() else ""
        if code is not None:
            reason = found[1] if (found := _FAILURE.search(text)) else f"Its process ended with the code {code}."
            return {"state": "failed", "text": f"{reason} The log is {self._log}"}
        # Whether the log names the steps depends on dagster.yaml, but each step publishes its output.
        published = (self._config.work_path / name / "latest.json" for name in ASSETS)
        done = sum(file.exists() and file.stat().st_mtime >= self._started for file in published)
        doing = f"{done} of {len(ASSETS)} steps done" if done else "Starting"
        for last in list(_PROGRESS.finditer(text))[-1:]:
            doing = f"{last[1]} {last[2]}" if last[1] else last[0] if last[0].startswith("Waiting") else doing
        return {"state": "running", "text": doing, "done": done, "of": len(ASSETS)}

    @property
    def _is_ours(self) -> bool:
        return self._process is not None and self._process.poll() is None
