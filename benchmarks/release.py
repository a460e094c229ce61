"""Runs a command under the last release and under this checkout, so that a benchmark can give their ratio.

The release's source is taken from git's history. Both sides run in this Python environment, with the same libraries.
"""

import compileall
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

RELEASE = "9691c13"
CHECKOUT = Path(__file__).resolve().parents[1]

# Arguments for `Source.run`, which both sides understand.
MATERIALIZE_ALL = ("-m", "dagster", "asset", "materialize", "-m", "curation_pipeline.definitions", "--select", "*")
CURATION = ("-c", "from curation_pipeline.cli import main; main()")

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_SHOWN_OUTPUT_CHARACTERS = 3000


@dataclass(frozen=True)
class Cost:
    """What one command took. `cpu_seconds` includes the child processes that it waited for."""

    cpu_seconds: float
    wall_seconds: float
    peak_megabytes: float
    output: str


@dataclass(frozen=True)
class Source:
    """One version of the product. `folder` holds its package `curation_pipeline`."""

    name: str
    folder: Path

    def environment(self, threads: int | None = 1) -> dict[str, str]:
        """Returns the variables under which Python imports this version. With `threads=None` it picks its threads."""
        variables = {name: value for name, value in os.environ.items() if name not in _THREAD_VARIABLES}
        variables["PYTHONPATH"] = str(self.folder)
        variables["DAGSTER_DISABLE_TELEMETRY"] = "1"
        if threads is not None:
            variables |= dict.fromkeys(_THREAD_VARIABLES, str(threads))
        return variables

    def run(
        self, arguments: Sequence[str], cwd: Path, threads: int | None = 1, variables: Mapping[str, str] | None = None
    ) -> Cost:
        """Runs `python ARGUMENTS` in `cwd` and returns its cost. If it fails, the benchmark ends with its output."""
        environment = self.environment(threads) | dict(variables or {})
        with tempfile.TemporaryFile("w+", encoding="utf-8") as log:
            started = time.perf_counter()
            process = subprocess.Popen([sys.executable, *arguments], cwd=cwd, env=environment, stdout=log, stderr=log)
            _, status, usage = os.wait4(process.pid, 0)
            wall_seconds = time.perf_counter() - started
            log.seek(0)
            output = log.read()
        if status:
            sys.exit(f"The command failed under {self.name}:\n{output[-_SHOWN_OUTPUT_CHARACTERS:]}")
        return Cost(usage.ru_utime + usage.ru_stime, wall_seconds, usage.ru_maxrss / 1024, output)


def release_and_checkout(work: Path) -> tuple[Source, Source]:
    """Returns the release, unpacked below `work`, and this checkout. Both are compiled, as an installation is."""
    release_folder = work.resolve() / f"source-{RELEASE}"
    if not release_folder.exists():
        with tempfile.TemporaryFile() as archive:
            command = ["git", "archive", "--format=zip", RELEASE, "curation_pipeline", "benchmarks"]
            subprocess.run(command, cwd=CHECKOUT, stdout=archive, check=True)
            zipfile.ZipFile(archive).extractall(release_folder)
    for folder in (release_folder, CHECKOUT):
        compileall.compile_dir(folder / "curation_pipeline", quiet=1)
    return Source(RELEASE, release_folder), Source("this checkout", CHECKOUT)
