"""`curation serve` against `reward.score` on the same images, and its memory over many requests."""

import argparse
import http.client
import pickle
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import psutil
from common import RESNET, agiqa, agiqa_settings, arguments, make_project, materialize

from curation_pipeline import load_reward

CLIENTS, IMAGES, ROUNDS, REQUESTS = 32, 192, 3, 10_000
Sample = tuple[bytes, str]


@contextmanager
def server(checkpoint: Path) -> Iterator[tuple[int, psutil.Process]]:
    command = [Path(sys.executable).with_name("curation"), "serve", "--checkpoint", checkpoint, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield int(re.search(r":(\d+)/", process.stdout.readline())[1]), psutil.Process(process.pid)
        finally:
            process.terminate()


def ask(port: int, samples: Sequence[Sample]) -> np.ndarray:
    """One image a request, each on a new connection, as verl-omni sends them."""

    def one(sample: Sample) -> float:
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request(
                "POST", "/", pickle.dumps({"images": [sample[0]], "prompts": [sample[1]], "metadata": {}})
            )
            return pickle.loads(connection.getresponse().read())["scores"][0]

    with ThreadPoolExecutor(CLIENTS) as clients:
        return np.array(list(clients.map(one, samples)))


def prepared(args: argparse.Namespace, **settings: str) -> tuple[Path, list[Sample]]:
    rows, folder = agiqa(args), args.data / "agiqa" / "images"
    config = make_project(args, "serving", [({"kind": "rating"}, rows)], **agiqa_settings(args), **settings)
    chosen = [rows[index] for index in np.random.default_rng(args.seed).permutation(len(rows))[:IMAGES]]
    return materialize(config).checkpoint(), [((folder / row["image"]).read_bytes(), row["prompt"]) for row in chosen]


def rate(args: argparse.Namespace) -> None:
    checkpoint, samples = prepared(args)
    reward, seconds = load_reward(checkpoint), np.zeros((ROUNDS, 2))
    ways = (
        lambda requests: reward.score(*zip(*requests, strict=True), cautious=True),
        lambda requests: ask(port, requests),
    )
    with server(checkpoint) as (port, _):
        for way in ways:
            way(samples[:CLIENTS])
        scores = [np.zeros(0)] * 2
        for turn, place in np.ndindex(seconds.shape):
            started = time.perf_counter()
            scores[place] = ways[place](samples)
            seconds[turn, place] = time.perf_counter() - started
    direct, served = IMAGES / np.median(seconds, 0)
    print(f"reward.score {direct:.2f} images/s, {CLIENTS} clients {served:.2f}: {served / direct:.0%}")
    gap = np.abs(np.subtract(*scores)).max()
    print(f"by round: {(seconds[:, 0] / seconds[:, 1]).round(2)}; the largest gap in score is {gap:.1e}")


def memory(args: argparse.Namespace) -> None:
    """With a small encoder, or 10,000 requests would take an hour on a CPU."""
    checkpoint, samples = prepared(args, encoder=RESNET)
    with server(checkpoint) as (port, process):
        for done in range(0, REQUESTS, 1000):
            ask(port, [(samples[n % IMAGES][0], f"prompt {n}") for n in range(done, done + 1000)])
            print(f"after {done + 1000:,} requests: {process.memory_info().rss / 1e6:,.0f} MB", flush=True)


if __name__ == "__main__":
    parts = {"rate": rate, "memory": memory}
    args = arguments(__doc__, list(parts))
    for part in args.only:
        parts[part](args)
