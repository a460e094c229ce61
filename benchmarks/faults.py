"""Kills at random moments, a full disk and runs at once. Each time, the next run must give an unbroken run's results.

Runs are real Dagster runs, forked from a process that has done the imports, so that kills land in the work.
"""

import argparse
import multiprocessing
import os
import random
import resource
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import synthetic

from curation_pipeline import CurationError, Project, materialize
from curation_pipeline.assets.graph import ASSETS
from curation_pipeline.core.store.vectors import VectorSpace

IMAGES = 400
TABLES = [name for name, stage in ASSETS.items() if stage.io_manager_name == "tables"]
FULL_DISK = 3  # an exit code
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        "timm",
        "matplotlib.figure",
        "scipy.stats",
        "curation_pipeline.training.candidate",
        "curation_pipeline.orchestration.definitions",
    ]
)


def child(file: Path, largest_file: int | None) -> None:
    from curation_pipeline.encoders import shard_writer

    shard_writer.SHARD_SECONDS = 0.03  # many shards, so that kills fall between them too
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    if largest_file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    try:
        materialize(file)
    except CurationError as error:
        sys.exit(FULL_DISK if "Free some space" in str(error) else 1)


def start(file: Path, largest_file: int | None = None) -> multiprocessing.Process:
    process = PROCESSES.Process(target=child, args=(file, largest_file))
    process.start()
    return process


def finish(process: multiprocessing.Process) -> int:
    process.join()
    return process.exitcode


def results(project: Project) -> list[object]:
    vectors = project.embeddings(project.table("image_embeddings")["image_id"].to_pylist())
    return [*map(project.table, TABLES), vectors.tobytes(), (project.checkpoint() / "heads.safetensors").read_bytes()]


def problems_after(file: Path, expected: list[object]) -> list[str]:
    """Reads what the broken run left, runs again, and compares."""
    project, found = Project.load(file), []
    for name, whole in zip(TABLES, expected, strict=False):
        try:
            found += [] if project.table(name) == whole else [f"a reader saw a wrong {name}"]
        except CurationError as error:
            found += [] if "has not been materialized" in str(error) else [str(error)]
    spaces = [VectorSpace(folder, {}) for folder in project.config.cache_path.glob("vectors/*")]
    kept = min(sum(len(shard.ids) for shard in space.shards) for space in spaces) if len(spaces) == 2 else 0
    if finish(start(file)):
        return [*found, "the next run failed"]
    found += [] if project.metadata("image_embeddings")["computed"] <= IMAGES - kept else ["stored vectors were redone"]
    return found + ([] if results(project) == expected else ["the results differ"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument(
        "--small-disk", type=Path, help="an empty file system of a few MB to fill; else file sizes are limited"
    )
    args, rng, problems = parser.parse_args(), random.Random(0), Counter()
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        synthetic.write_images(root / "photos", range(IMAGES))
        settings = {
            "name": "faults",
            "images": [str(root / "photos")],
            "encoder": synthetic.tiny_encoder(root / "encoder"),
            "evaluation": {"compare": False},
            "train": {"data": "cleaned"},
        }

        def project(name: str, **more: str) -> Path:
            return synthetic.write_project(root / name, range(100), **settings, **more)

        finish(start(project("warm")))
        started = time.monotonic()
        finish(start(file := project("unbroken")))
        duration, expected, reached = time.monotonic() - started, results(Project.load(file)), Counter()
        for trial in range(args.kills):
            process = start(file := project(f"kill{trial}"))
            process.join(rng.uniform(0, duration))
            process.kill()
            finish(process)
            reached[
                next((name for name in ASSETS if not (file.parent / "work" / name / "latest.json").exists()), "the end")
            ] += 1
            problems.update(problems_after(file, expected))
        print(f"{args.kills} kills, during: {dict(reached)}")

        rooms = np.geomspace(8e3, 2e6 if args.small_disk else 1e5, 6).astype(int).tolist()
        for room in rooms:
            work = (args.small_disk or root) / f"full{room}"
            file, ballast = project(f"disk{room}", workdir=str(work)), work.with_name("ballast")
            ballast.write_bytes(bytes(max(shutil.disk_usage(work.parent).free - room, 0) if args.small_disk else 0))
            code = finish(start(file, None if args.small_disk else room))
            ballast.unlink()
            problems.update(
                problems_after(file, expected)
                + ([] if code == FULL_DISK else [f"with {room} bytes free, the exit code was {code}"])
            )
            shutil.rmtree(work)
        print(f"{len(rooms)} full disks")

        for files in ([project("together")] * 3, [project(f"sharing{n}", cache=str(root / "cache")) for n in range(3)]):
            problems.update("a run beside others failed" for code in map(finish, list(map(start, files))) if code)
            problems.update(
                "results differ beside other runs" for file in files if results(Project.load(file)) != expected
            )
        print("3 runs at once on one work folder, and 3 on one cache")
    print(f"lost or wrong results: {dict(problems) or 'none'}")
    sys.exit(bool(problems))


if __name__ == "__main__":
    main()
