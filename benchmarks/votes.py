"""The whole graph on simulated pairwise votes, by the command that users run, with a tiny encoder.

Times are CPU seconds, of the command and all its processes. Votes are appended to one CSV file.
"""

import argparse
import io
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import synthetic

from curation_pipeline import Project
from curation_pipeline.assets.graph import ASSETS

MATERIALIZE = [sys.executable, "-m", "dagster", "asset", "materialize", "-m", "curation_pipeline.definitions"]
IMAGES_OF_A_PROMPT, RATERS, IMAGES_IN_SHARD = 8, 500, 5000


class Cost(NamedTuple):
    seconds: float
    gigabytes: float


def write_votes(file: Path, votes: int, images: int, *, one_pool: bool, seed: int) -> None:
    """Between two images of one prompt, or in one pool between any two. The brighter one tends to win."""
    rng = np.random.default_rng(seed)
    first = rng.integers(images, size=votes)
    size = images if one_pool else IMAGES_OF_A_PROMPT
    second = first // size * size + (first + rng.integers(1, size, votes)) % size
    wins = synthetic.rating(first) - synthetic.rating(second) > rng.logistic(size=votes)
    with file.open("a") as rows:
        if not rows.tell():
            rows.write("image_a,image_b,winner,rater,prompt\n")
        for a, b, won, rater in zip(first, second, wins, rng.integers(RATERS, size=votes), strict=True):
            rows.write(f"{a}.jpg,{b}.jpg,{'a' if won else 'b'},r{rater},{'' if one_pool else f'scene {a // size}'}\n")


def write_shards(folder: Path, images: int) -> None:
    folder.mkdir(parents=True)
    for start in range(0, images, IMAGES_IN_SHARD):
        with tarfile.open(folder / f"{start:07}.tar", "w") as archive:
            for number in range(start, min(start + IMAGES_IN_SHARD, images)):
                info, data = tarfile.TarInfo(f"{number}.jpg"), synthetic.small_image(number)
                info.size = len(data)
                archive.addfile(info, io.BytesIO(data))


def prepare(folder: Path, votes: int, images: int, args: argparse.Namespace) -> None:
    if args.shards:
        write_shards(folder / "photos", images)
    else:
        synthetic.write_images(folder / "photos", range(images))
    write_votes(folder / "votes.csv", votes, images, one_pool=args.one_pool, seed=0)
    feedback = [{"kind": "pair", "path": "votes.csv"}]
    synthetic.write_project(folder, feedback=feedback, encoder=synthetic.tiny_encoder(folder / "encoder"))


def run(folder: Path, title: str, first: Cost | None = None) -> Cost:
    environment = os.environ | {"DAGSTER_DISABLE_TELEMETRY": "1"}
    with (folder / "log.txt").open("w") as log:
        process = subprocess.Popen([*MATERIALIZE, "--select", "*"], cwd=folder, env=environment, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit((folder / "log.txt").read_text()[-3000:])
    cost, project = Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20), Project.load(folder)
    ratio = f", {cost.seconds / first.seconds:.3f} times the first run" if first else ""
    parts = ", ".join(f"{name} {project.metadata(name)['seconds']:.1f}" for name in ASSETS)
    print(f"{title}: {cost.seconds:.0f} s{ratio}, peak {cost.gigabytes:.2f} GB\n  by the clock: {parts}", flush=True)
    return cost


def more(scratch: Path, args: argparse.Namespace, votes: int = 200_000, images: int = 50_000) -> None:
    prepare(scratch, votes, images, args)
    first = run(scratch, f"{votes:,} votes on {images:,} images")
    synthetic.write_images(scratch / "photos", range(images, images + 10))
    run(scratch, "Ten more images", first)
    write_votes(scratch / "votes.csv", 10, images, one_pool=args.one_pool, seed=1)
    run(scratch, "Ten more votes", first)
    run(scratch, "Nothing new", first)


def tenfold(scratch: Path, args: argparse.Namespace) -> None:
    first = None
    for images in (100_000, 1_000_000):
        prepare(folder := scratch / str(images), 2 * images, images, args)
        cost = run(folder, f"{2 * images:,} votes on {images:,} images", first)
        first = first or cost


def main() -> None:
    parts = {part.__name__: part for part in (more, tenfold)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--one-pool", action="store_true", help="votes between any two images, with no prompts")
    parser.add_argument("--shards", action="store_true", help="the images in tars, and not as loose files")
    args = parser.parse_args()
    for name in args.only:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch), args)


if __name__ == "__main__":
    main()
