"""Listing a project's files for the sensor, in a process of its own, which leaves its result in the work folder.

The *sensor* starts a run when files change, and a *tick* is one of Dagster's calls to it. A listing can take longer
than a tick may, and `dagster-daemon run` replaces the process that runs the ticks every minute. So neither the work nor
its result can be kept in the sensor's memory.
"""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from curation_pipeline.assets.engine.run import Run
from curation_pipeline.assets.engine.staleness import file_versions
from curation_pipeline.assets.graph import ASSETS
from curation_pipeline.core.compute.pickling import pickle_with_plugins, unpickle_with_plugins
from curation_pipeline.core.config.loading import read_config
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.store.locks import hold_lock, is_lock_held
from curation_pipeline.core.store.records import read_record, write_record
from curation_pipeline.core.store.workdir import WORK_FORMAT
from curation_pipeline.errors import CurationError, first_line

_RESULT_FILE = "sensor/listing.json"
_LOCK_FILE = "sensor/listing.lock"  # held while a listing is going on
_SECONDS_BETWEEN_POLLS = 0.05


class FileListing(NamedTuple):
    """The state of a project's input files at one time.

    Attributes:
        versions: For each set of files, such as "the image files", a hash of their names, sizes and times.
        started: When the listing began, in seconds since the epoch.
    """

    versions: dict[str, str]
    started: float


def wait_for_listing(config: ProjectConfig, since: float, seconds: float) -> FileListing | None:
    """Returns a listing that began at or after the time `since`, or None if none is ready within so many `seconds`.

    It starts one unless one is going on. A listing continues after a timeout, for a later call to collect. Each is
    given out once, and one that was made with other settings is thrown away.

    Raises:
        CurationError: The files could not be listed.
    """
    result_file = config.work_path / _RESULT_FILE
    deadline = time.monotonic() + seconds
    process = None
    while True:
        # Asked before the file is read, since the process may write it and end in between.
        has_ended = process is not None and process.poll() is not None
        result = read_record(result_file, WORK_FORMAT)
        if result is not None:
            result_file.unlink()
            is_current = result["started"] >= since and result["settings"] == _settings_version(config)
            if is_current and result["problem"]:
                raise CurationError(result["problem"])
            if is_current:
                return FileListing(result["versions"], result["started"])
            process = None
        elif process and has_ended:
            raise CurationError(f"The process that lists the files ended with the code {process.returncode}.")
        if process is None and not is_lock_held(config.work_path / _LOCK_FILE):
            process = _start_listing_process(config)
        if time.monotonic() > deadline:
            return None
        time.sleep(_SECONDS_BETWEEN_POLLS)


def _start_listing_process(config: ProjectConfig) -> subprocess.Popen[bytes]:
    """Runs this module in a process that outlives this one, and sends it the plug-ins and the settings' version."""
    command = [sys.executable, "-P", "-m", __name__, str(config.file), str(config.work_path)]
    process = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True
    )
    assert process.stdin is not None
    with suppress(OSError), process.stdin:  # it has ended already; Windows raises no BrokenPipeError for that
        process.stdin.write(pickle_with_plugins(_settings_version(config)))
    return process


def _settings_version(config: ProjectConfig) -> str:
    return json_digest(config.model_dump_json())[:16]


def _list_files(project_file: Path, work_path: Path) -> None:
    """Runs in the listing's process: writes the files' versions, or else what went wrong, to the result file."""
    message = sys.stdin.buffer.read()
    with hold_lock(work_path / _LOCK_FILE, "the listing"):
        result = {"started": time.time(), "settings": unpickle_with_plugins(message), "problem": ""}
        try:
            result["versions"] = file_versions(ASSETS, Run(read_config(project_file)))
        except CurationError as error:
            result["problem"] = str(error)
        except Exception as error:
            result["problem"] = f"{type(error).__name__}: {first_line(error)}"
        write_record(work_path / _RESULT_FILE, result, WORK_FORMAT)


if __name__ == "__main__":
    _list_files(Path(sys.argv[1]), Path(sys.argv[2]))
