"""The whole graph on simulated pairwise votes, by the command that users run, with a tiny encoder.

Times are CPU seconds on one thread, of the command and all its processes. Votes are appended to one CSV file.

more      A first run, and then runs with ten more images, ten more votes and nothing new: under the release, and under
          this checkout. Each is also given as a share of the same version's first run.
tenfold   First runs on 100,000 and on a million images, under this checkout.
"""

import argparse
import io
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import synthetic
from release import CHECKOUT, MATERIALIZE_ALL, Cost, Source, release_and_checkout

from curation_pipeline.assets.graph import ASSETS
from curation_pipeline.core.store.workdir import WorkFolder

IMAGES_OF_A_PROMPT, RATERS, IMAGES_IN_SHARD = 8, 500, 5000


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


def run(source: Source, folder: Path, title: str, first: Cost | None = None) -> Cost:
    """Runs the whole graph on the project in `folder`, and prints its cost, also against the `first` run's."""
    cost = source.run(MATERIALIZE_ALL, folder)
    share = f", {cost.cpu_seconds / first.cpu_seconds:.1%} of the first run" if first else ""
    print(f"{source.name}, {title}: {cost.cpu_seconds:.1f} s{share}, peak {cost.peak_megabytes / 1024:.2f} GB")
    work = WorkFolder(folder / "work")
    parts = ", ".join(f"{name} {work.require(name).metadata['seconds']:.1f}" for name in ASSETS)
    print(f"  by the clock: {parts}", flush=True)
    return cost


def additions(folder: Path, args: argparse.Namespace) -> Iterator[str]:
    """Adds one thing after another to the project in `folder`, and yields after each what it was."""
    synthetic.write_images(folder / "photos", range(args.images, args.images + 10))
    yield "ten more images"
    write_votes(folder / "votes.csv", 10, args.images, one_pool=args.one_pool, seed=1)
    yield "ten more votes"
    yield "nothing new"


def more(scratch: Path, args: argparse.Namespace) -> None:
    prepare(scratch / "project", args.votes, args.images, args)
    costs = []  # for each version, by title
    for source in release_and_checkout(scratch):
        folder = shutil.copytree(scratch / "project", scratch / source.name)
        first = run(source, folder, f"{args.votes:,} votes on {args.images:,} images")
        costs.append({"first run": first})
        for title in additions(folder, args):
            costs[-1][title] = run(source, folder, title, first)
    released, current = costs
    for title in current:
        print(f"{title}: {current[title].cpu_seconds / released[title].cpu_seconds:.2f} times the release's time")


def tenfold(scratch: Path, args: argparse.Namespace) -> None:
    first = None
    for images in (100_000, 1_000_000):
        prepare(folder := scratch / str(images), 2 * images, images, args)
        cost = run(Source("this checkout", CHECKOUT), folder, f"{2 * images:,} votes on {images:,} images", first)
        first = first or cost


def main() -> None:
    parts = {part.__name__: part for part in (more, tenfold)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--votes", type=int, default=100_000, help="for 'more'")
    parser.add_argument("--images", type=int, default=10_000, help="for 'more': a multiple of 8")
    parser.add_argument("--one-pool", action="store_true", help="votes between any two images, with no prompts")
    parser.add_argument("--shards", action="store_true", help="the images in tars, and not as loose files")
    args = parser.parse_args()
    for name in args.only:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch), args)


if __name__ == "__main__":
    main()
