"""The sensor's listing of a project's files, in a process of its own.

It can take longer than a tick, and `dagster-daemon run` replaces the code server every minute, so neither the work
nor its result can be kept in the sensor's memory.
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
from curation_pipeline.core.errors import CurationError, first_line
from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.store.locks import hold_lock, is_lock_held
from curation_pipeline.core.store.records import read_record, write_record
from curation_pipeline.core.store.workdir import WORK_FORMAT

_RESULT, _LOCK = "sensor/listing.json", "sensor/listing.lock"


class Listing(NamedTuple):
    versions: dict[str, str]
    started: float


def listing_of(config: ProjectConfig, since: float, seconds: float) -> Listing | None:
    """One that began after `since`, or None if there is none within so many `seconds`. Each is given out once."""
    result, deadline, process = config.work_path / _RESULT, time.monotonic() + seconds, None
    while True:
        ended = process is not None and process.poll() is not None
        if (found := read_record(result, WORK_FORMAT)) is not None:
            result.unlink()
            if found["started"] >= since and found["settings"] == _settings_version(config):
                if found["problem"]:
                    raise CurationError(found["problem"])
                return Listing(found["versions"], found["started"])
            process = None
        elif process and ended:
            raise CurationError(f"The process that lists the files ended with the code {process.returncode}.")
        if process is None and not is_lock_held(config.work_path / _LOCK):
            process = _start(config)
        if time.monotonic() > deadline:
            return None
        time.sleep(0.05)


def _start(config: ProjectConfig) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-P", "-m", __name__, str(config.file), str(config.work_path)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, **quiet)  # type: ignore[call-overload]
    with suppress(BrokenPipeError), process.stdin as plugins:
        plugins.write(pickle_with_plugins(_settings_version(config)))
    return process


def _settings_version(config: ProjectConfig) -> str:
    return json_digest(config.model_dump_json())[:16]


def _list(file: Path, work: Path) -> None:
    parcel = sys.stdin.buffer.read()
    with hold_lock(work / _LOCK, "the listing"):
        found = {"started": time.time(), "settings": unpickle_with_plugins(parcel), "problem": ""}
        try:
            found["versions"] = file_versions(ASSETS, Run(read_config(file)))
        except Exception as error:
            found["problem"] = (
                str(error) if isinstance(error, CurationError) else f"{type(error).__name__}: {first_line(error)}"
            )
        write_record(work / _RESULT, found, WORK_FORMAT)


if __name__ == "__main__":
    _list(*map(Path, sys.argv[1:]))
