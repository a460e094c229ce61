"""A first run beside other work: alone, and while another process keeps one of two cores busy.

`images` embeds some of AGIQA's images with the default encoder, fits their ratings, and stops once it has chosen the
hard subset. `fitting` is the whole graph on all of AGIQA, with its vectors cached. The times are wall-clock, so the
machine must be quiet. It needs Linux, where it keeps itself to two cores.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import common
from release import MATERIALIZE_ALL, Source, release_and_checkout

from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.threads import thread_defaults

SELECTION_BY_PART = {"images": "*sharing/hard_subset", "fitting": "*"}
EMBEDDED_IMAGES = 60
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


def new_project(args: argparse.Namespace, part: str) -> ProjectConfig:
    """Returns a project that has not been run. That of `images` has an empty cache of its own."""
    rows = common.agiqa(args)
    settings = common.agiqa_settings(args)
    if part == "images":
        rows = rows[:EMBEDDED_IMAGES]
        settings = {"images": [f"{settings['images'][0]}/{row['image']}" for row in rows], "cache": "cache"}
    return common.make_project(args, "sharing", [({"kind": "rating"}, rows)], **settings)


def seconds_of_first_run(source: Source, project: ProjectConfig, part: str, limit: float | None = None) -> float | None:
    """Returns the wall-clock time of a part's run with no thread variable set, or None if it passes the limit."""
    environment = source.environment(threads=None)
    for name in thread_defaults({}):
        environment.pop(name, None)
    command = [sys.executable, *MATERIALIZE_ALL[:-1], SELECTION_BY_PART[part]]
    started = time.perf_counter()
    try:
        finished = subprocess.run(command, cwd=project.root, env=environment, capture_output=True, timeout=limit)
    except subprocess.TimeoutExpired:
        return None
    if finished.returncode:
        sys.exit(finished.stderr.decode()[-3000:])
    return time.perf_counter() - started


def compare(args: argparse.Namespace, part: str, source: Source) -> None:
    """Prints the time of one version alone and beside the busy process."""
    alone = seconds_of_first_run(source, new_project(args, part), part)
    project = new_project(args, part)
    with busy_process():
        beside = seconds_of_first_run(source, project, part, limit=GIVEN_UP_AT * alone)
    ratio = f"{beside:.0f} s, {beside / alone:.2f} times" if beside else f"stopped at {GIVEN_UP_AT} times"
    print(f"{part}, {source.name}: {alone:.0f} s alone; beside a busy process {ratio} (target {TARGET})", flush=True)


if __name__ == "__main__":
    arguments = common.arguments(__doc__, list(SELECTION_BY_PART))
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])  # child processes inherit it
    release, checkout = release_and_checkout(arguments.work)
    if "fitting" in arguments.only:  # fills the cache, also with the changed images of the audit
        common.materialize(new_project(arguments, "fitting"))
    for chosen_part in arguments.only:
        compare(arguments, chosen_part, release)  # first, so that reading the libraries from disk flatters only it
        compare(arguments, chosen_part, checkout)
