"""What commands cost when little is new, and what streaming, the report, the store and the sensor cost at scale."""

import argparse
import hashlib
import io
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import synthetic
from release import CURATION, MATERIALIZE_ALL, Source, release_and_checkout

from curation_pipeline import Project
from curation_pipeline.core.store.vectors import PACKED_ID_DTYPE, VectorSpace

REPEATS = 2  # the quickest counts, since other work on the machine can only add time
MATERIALIZE = [sys.executable, "-m", "dagster", "asset", "materialize", "--select", "*"]
EMPTY = (
    "import dagster as dg\n@dg.asset\ndef empty(): ...\ndefs = dg.Definitions([empty], "
    "executor=dg.in_process_executor)\n"
)


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def run(
    folder: Path, command: Sequence[str] = (*MATERIALIZE, "-m", "curation_pipeline.definitions")
) -> tuple[float, float]:
    """Its seconds, and its peak memory in MB."""
    started = time.perf_counter()
    with (folder / "log.txt").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, env=os.environ | {"DAGSTER_DISABLE_TELEMETRY": "1"}, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit((folder / "log.txt").read_text()[-3000:])
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def walk(folder: Path) -> None:
    for parent, _, names in os.walk(folder):
        for name in names:
            os.stat(os.path.join(parent, name))


def least_cpu_seconds(source: Source, arguments: Sequence[str], folder: Path) -> float:
    """The CPU seconds of the quickest of a few runs of `python ARGUMENTS`, on one thread."""
    return min(source.run(arguments, folder).cpu_seconds for _ in range(REPEATS))


def empty_run_seconds(source: Source, folder: Path) -> float:
    """The CPU seconds of a Dagster run of one asset that does nothing. It imports nothing of the product."""
    (folder / "empty.py").write_text(EMPTY)
    return least_cpu_seconds(source, [*MATERIALIZE[1:], "-f", "empty.py"], folder)


def finish_projects(sources: Sequence[Source], folder: Path, **settings: Any) -> None:
    """Runs a project for each source, in a subfolder of its name. They share `photos`, `ratings.csv` and the cache."""
    feedback = [{"kind": "rating", "path": str(folder / "ratings.csv")}]
    shared = {"images": [str(folder / "photos")], "feedback": feedback, "cache": str(folder / "cache")}
    for source in sources:
        synthetic.write_project(folder / source.name, **shared, **settings)
        source.run(MATERIALIZE_ALL, folder / source.name)


def write_ratings(folder: Path, count: int) -> None:
    """Rates the first `count` images, each under one of twenty prompts."""
    rows = (f"{number},{synthetic.rating(number)},scene {number % 20}\n" for number in range(count))
    (folder / "ratings.csv").write_text("image,rating,prompt\n" + "".join(rows))


def startup(folder: Path, count: int = 60) -> None:
    """The commands that do little, in a finished project with the default encoder, in units of an empty run."""
    release, checkout = release_and_checkout(folder)
    synthetic.write_images(folder / "photos", range(count))
    write_ratings(folder, count)
    finish_projects([checkout, release], folder)
    synthetic.write_images(folder / "unseen", [count])
    score = [*CURATION, "score", str(next((folder / "unseen").rglob("*.jpg")))]
    commands = {
        "a run with nothing to do": MATERIALIZE_ALL,
        "curation status": [*CURATION, "status"],
        "curation score of one image": score,
        "the same with a prompt": [*score, "--prompt", "scene 1"],
    }
    empty = empty_run_seconds(checkout, folder)
    print(f"an empty run: {empty:.2f} CPU seconds")
    for name, arguments in commands.items():
        before, after = (least_cpu_seconds(source, arguments, folder / source.name) for source in (release, checkout))
        print(
            f"{name}: {after:.2f} s, {after / empty:.2f} empty runs; "
            f"{release.name}: {before:.2f} s, {before / empty:.2f} empty runs; ratio {after / before:.2f}",
            flush=True,
        )
    run_seconds = least_cpu_seconds(checkout, [*CURATION, "run"], folder / checkout.name)
    print(f"curation run with nothing to do: {run_seconds:.2f} s, {run_seconds / empty:.2f} empty runs")


def idle(folder: Path, count: int) -> None:
    """A run with nothing to do among many files, against an empty run plus a walk of their folder."""
    release, checkout = release_and_checkout(folder)
    synthetic.write_images(folder / "photos", range(count))
    write_ratings(folder, min(count, 2000))
    finish_projects([checkout, release], folder, encoder=synthetic.tiny_encoder(folder / "encoder"))
    empty = empty_run_seconds(checkout, folder)
    started = time.process_time()
    walk(folder / "photos")
    bare_walk = time.process_time() - started
    print(f"{count:,} images: an empty run takes {empty:.2f} CPU seconds, and a walk {bare_walk:.2f}")
    for source, name, arguments in (
        (release, "a run with nothing to do", MATERIALIZE_ALL),
        (checkout, "a run with nothing to do", MATERIALIZE_ALL),
        (checkout, "curation run", [*CURATION, "run"]),
    ):
        cost = least_cpu_seconds(source, arguments, folder / source.name)
        print(f"  {source.name}, {name}: {cost:.2f} s, {cost / (empty + bare_walk):.2f} times their sum", flush=True)


def reruns(folder: Path, count: int, encoder: str | None) -> None:
    synthetic.write_images(folder / "photos", range(count))
    project = Project.load(
        synthetic.write_project(folder, range(2000), encoder=encoder or synthetic.tiny_encoder(folder / "encoder"))
    )
    run(folder)
    first = project.metadata("image_embeddings")["seconds"]
    synthetic.write_images(folder / "photos", range(count, count + count // 100))
    whole, embedded = run(folder)[0], project.metadata("image_embeddings")
    print(
        f"1% new: {embedded['computed']:,} embedded in {embedded['seconds']:.1f} s, "
        f"{embedded['seconds'] / first:.1%} of the first {first:.0f} s"
    )
    print(f"  the whole run took {whole:.1f} s, and trained {project.metadata('reward_checkpoint')['computed']} heads")


def memory(folder: Path) -> None:
    peaks, encoder = [], synthetic.tiny_encoder(folder / "encoder")
    for count in (10_000, 100_000):
        synthetic.write_project(project := folder / str(count), range(1000), images=["*.tar"], encoder=encoder)
        for start in range(0, count, 5000):
            with tarfile.open(project / f"{start:06}.tar", "w") as archive:
                for number in range(start, start + 5000):
                    info, data = tarfile.TarInfo(f"{number}.jpg"), synthetic.small_image(number)
                    info.size = len(data)
                    archive.addfile(info, io.BytesIO(data))
        peaks.append(run(project)[1])
    print(
        f"peak memory of the whole graph: {peaks[0]:,.0f} MB at 10,000 streamed images, "
        f"{peaks[1]:,.0f} MB at 100,000, {peaks[1] / peaks[0]:.2f} times"
    )


def report(folder: Path, images: int = 10_000, raters: int = 100) -> None:
    synthetic.write_images(folder / "photos", range(images))
    encoder, rng, times = synthetic.tiny_encoder(folder / "encoder"), np.random.default_rng(0), []
    for count in (1, raters):
        project = Project.load(synthetic.write_project(folder, [0], encoder=encoder))
        with (folder / "ratings.csv").open("w") as file:
            file.write("image,rater,rating\n")
            for rater in range(count):
                ratings = synthetic.rating(np.arange(images)) + rng.normal(0, 0.3, images)
                ratings = np.where(rng.random(images) < 0.1, rng.permutation(ratings), ratings)
                file.writelines(f"{number},{rater},{rating:.2f}\n" for number, rating in enumerate(ratings))
        whole, peak = run(folder)
        times.append(project.metadata("report")["seconds"])
        print(
            f"{count * images:,} ratings: the report takes {times[-1]:.1f} s, {times[-1] / times[0]:.1f} times the "
            f"first, and has {project.report().stat().st_size / 1e6:.1f} MB; in all {whole:.0f} s, {peak:,.0f} MB",
            flush=True,
        )


def store(folder: Path, count: int = 1_000_000, width: int = 768, shard: int = 3125) -> None:
    rng = np.random.default_rng(0)
    ids = np.frombuffer(b"".join(hashlib.sha256(b"%d" % n).digest() for n in range(count)), PACKED_ID_DTYPE)
    block, space = (
        rng.standard_normal((shard, width)).astype(np.float16),
        VectorSpace(folder / "space", {"view": "pooled"}),
    )
    with h5py.File(folder / "plain.h5", "w") as file:
        matrix = file.create_dataset("vectors", (count, width), "f2")
        for start in range(0, count, shard):
            space.add(ids[start : start + shard], block)
            matrix[start : start + shard] = block
    started = time.perf_counter()
    space = VectorSpace(folder / "space", {"view": "pooled"})
    positions = space.require(ids)
    print(f"store of {count:,} vectors: opened and every id found in {time.perf_counter() - started:.2f} s")
    in_order = [slice(start, start + 4096) for start in range(0, count, 4096)]
    scattered = [np.sort(rng.choice(count, 256, replace=False)) for _ in range(200)]
    with h5py.File(folder / "plain.h5") as file:
        for name, batches in (("in order", in_order), ("random batches of 256", scattered)):
            ours, plain = (
                min(seconds(lambda: [len(read(rows)) for rows in batches]) for _ in range(3))  # noqa: B023
                for read in (lambda rows: space.read(positions[rows]), file["vectors"].__getitem__)
            )
            print(f"  {name}: {ours:.2f} s, {ours / plain:.2f} times one plain HDF5 matrix")


def sensor(folder: Path, count: int = 1_000_000) -> None:
    from curation_pipeline.assets.graph import run_stages
    from curation_pipeline.orchestration.file_listing import wait_for_listing
    from curation_pipeline.orchestration.sensor import project_state

    synthetic.write_images(folder / "photos", [0])
    config = Project.load(synthetic.write_project(folder)).config
    run_stages(config, ["raw_images"])
    for number in range(count):
        if number % 1000 == 0:
            (parent := folder / "photos" / f"more{number}").mkdir()
        os.close(os.open(f"{parent}/{number}.jpg", os.O_CREAT))
    tick, bare = (
        seconds(lambda: project_state(config, wait_for_listing(config, 0, 3600))),
        seconds(lambda: walk(folder / "photos")),
    )
    print(f"the sensor's look at {count:,} files: {tick:.1f} s, {tick / bare:.1f} times a bare walk")


def main() -> None:
    parts = {part.__name__: part for part in (startup, idle, reruns, memory, report, store, sensor)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--count", type=int, default=100_000, help="images in `idle` and `reruns`")
    parser.add_argument("--encoder", help="for `reruns`, in place of the tiny one")
    args = parser.parse_args()
    parts["idle"] = partial(idle, count=args.count)
    parts["reruns"] = partial(reruns, count=args.count, encoder=args.encoder)
    for name in args.only:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
