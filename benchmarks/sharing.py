"""A first run beside other work: alone, and while another process keeps one of two cores busy.

`images` embeds some of AGIQA's images with the default encoder, and fits their ratings. `fitting` has more of them,
with their vectors cached, so that the linear algebra shows. The times are wall-clock, so the machine must be quiet.
It needs Linux, where it keeps itself to two cores.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import common
from release import MATERIALIZE_ALL, Source, release_and_checkout

from curation_pipeline.assets.graph import run_stages
from curation_pipeline.core.threads import thread_defaults

IMAGE_COUNT_BY_PART = {"images": 40, "fitting": 500}
CORES = 2
TARGET = 2.5
GIVEN_UP_AT = 3  # times as long as alone


@contextmanager
def busy_process() -> Iterator[None]:
    """Keeps one core busy while the block lasts."""
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def new_project(args: argparse.Namespace, part: str) -> Path:
    """Returns the folder of a project that has not been run. For `fitting`, its vectors are in the cache."""
    rows = common.agiqa(args)[: IMAGE_COUNT_BY_PART[part]]
    images = args.work.resolve() / f"sharing {part} images"
    shutil.rmtree(images, ignore_errors=True)
    images.mkdir(parents=True)
    for row in rows:
        shutil.copy(args.data / "agiqa" / "images" / row["image"], images)
    cache = args.cache.resolve() if part == "fitting" else "cache"
    config = common.make_project(args, "sharing", [({"kind": "rating"}, rows)], images=[str(images)], cache=str(cache))
    if part == "fitting":
        run_stages(config, common.INPUT_ASSETS)
        shutil.rmtree(config.work_path)
    return config.root


def seconds_of_first_run(source: Source, project: Path, limit: float | None = None) -> float | None:
    """Returns the wall-clock time of the whole graph with no thread variable set, or None if it passes the limit."""
    environment = source.environment(threads=None)
    for name in thread_defaults({}):
        environment.pop(name, None)
    command = [sys.executable, *MATERIALIZE_ALL]
    started = time.perf_counter()
    try:
        finished = subprocess.run(command, cwd=project, env=environment, capture_output=True, timeout=limit)
    except subprocess.TimeoutExpired:
        return None
    if finished.returncode:
        sys.exit(finished.stderr.decode()[-3000:])
    return time.perf_counter() - started


def compare(args: argparse.Namespace, part: str, source: Source) -> None:
    """Prints the time of one version alone and beside the busy process."""
    alone = seconds_of_first_run(source, new_project(args, part))
    project = new_project(args, part)
    with busy_process():
        beside = seconds_of_first_run(source, project, limit=GIVEN_UP_AT * alone)
    ratio = f"{beside:.0f} s, {beside / alone:.2f} times" if beside else f"stopped at {GIVEN_UP_AT} times"
    print(f"{part}, {source.name}: {alone:.0f} s alone; beside a busy process {ratio} (target {TARGET})", flush=True)


if __name__ == "__main__":
    arguments = common.arguments(__doc__, list(IMAGE_COUNT_BY_PART))
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])  # child processes inherit it
    release, checkout = release_and_checkout(arguments.work)
    for chosen_part in arguments.only:
        compare(arguments, chosen_part, release)  # first, so that reading the libraries from disk flatters only it
        compare(arguments, chosen_part, checkout)
