"""How quickly the app answers on many images, beside a bare scan of the same vectors. Times are by the clock.

The encoder is tiny, with random weights, but its vectors are as wide as the default one's. A bare scan is one product
of a query with all the pooled vectors, in memory; for a refit, with all the cached features, read from the cache.
Then the grid is scrolled in Chromium and in Firefox, beside the same scroll through a project of 1,000 images.
"""

import argparse
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import count as counter
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import synthetic
import torch
from app_client import Client, running_app
from grid_scrolling import scroll_figures

from curation_pipeline import Embeddings, Project
from curation_pipeline.assets.graph import run_stages, store_for
from curation_pipeline.encoders.embeddings import View
from curation_pipeline.encoders.info import MID, POOLED

SMALL_COUNT = 1000
BROWSERS = ("chromium", "firefox")

# A back end of its own, since a real model of this width would take hours to embed with.
WIDE_ENCODER = """
import zlib
import torch
from curation_pipeline.encoders.base import Encoder
from curation_pipeline.encoders.preprocessing import Preprocessing
from curation_pipeline.encoders.spec import BACKENDS

class Wide(Encoder):
    def __init__(self, name):
        super().__init__()
        torch.manual_seed(0)
        self.preprocessing = Preprocessing(
            resize=(8, 8), crop=(8, 8), fit="squash", interpolation="bilinear", mean=(0.5,) * 3, std=(0.5,) * 3
        )
        self.image, self.words = torch.nn.Linear(192, 13 * 768), torch.nn.EmbeddingBag(1000, 768)

    def run_image_tower(self, normalised):
        pooled, *maps = self.image(normalised.flatten(1)).split(768, dim=1)
        return pooled, [block[:, None, None] for block in maps]

    def logit_scale(self):
        return 10.0

    def tokenize(self, prompts):
        return {"input_ids": torch.tensor([[zlib.crc32(prompt.encode()) % 1000] for prompt in prompts])}

    def run_text_tower(self, tokens):
        return self.words(tokens["input_ids"])

BACKENDS.register("wide", Wide)
"""


def timed(action: Callable[[int], object], repeats: int = 15) -> list[float]:
    """`action` gets the number of the repeat, so that it can ask for something that no cache holds."""
    seconds = []
    for number in range(repeats):
        started = time.perf_counter()
        action(number)
        seconds.append(time.perf_counter() - started)
    return seconds


def bare_scans(project: Project) -> tuple[float, float]:
    embeddings = store_for(project.config, "image_embeddings").load("image_embeddings", Embeddings)
    spaces = [embeddings.space(View(name)) for name in (POOLED, MID)]
    everything = np.arange(project.metadata("image_embeddings")["rows"])
    pooled = spaces[0].read(everything).astype(np.float32)

    def whole(_: int) -> None:
        for space in spaces:
            for block in np.array_split(everything, len(everything) // 1024 + 1):
                torch.from_numpy(space.read(block)).float() @ torch.ones(space.shape)

    return statistics.median(timed(lambda number: pooled @ pooled[number])), statistics.median(timed(whole, 3))


def rate_some(client: Client) -> None:
    """Gives stars to 100 images, so that the tiles have scores and marks, as in the large project."""
    for number, tile in enumerate(client.ask("images", limit=100)["tiles"]):
        client.ask("rate", images=[tile["id"]], stars=true_stars(tile), rater="r", id=str(number))
    client.wait_until(lambda state: state["scored_by"].startswith("100 "))


def true_stars(tile: dict[str, Any]) -> int:
    return round(synthetic.rating(int(Path(tile["values"]["path"]).stem)))


def measure(client: Client, scan: float, whole_scan: float) -> None:
    tiles, numbers = client.ask("images", limit=2000)["tiles"], counter(1)

    def answer() -> int:
        tile = tiles[number := next(numbers)]
        client.ask("answer", way="stars", rater="r", id=str(number), images=[tile["id"]], answer=true_stars(tile))
        return number

    def until_fitted(answers: int) -> None:
        client.wait_until(lambda state: state["scored_by"].startswith(f"{answers:,} "))

    until_fitted(max(answer() for _ in range(1000)))
    refits = []
    for _ in range(7):
        time.sleep(1)
        refits += timed(lambda _: until_fitted(answer()), 1)
    time.sleep(1)
    columns = ["score", "path", "distance from labelled", "sharpness", "stars"]
    page = partial(client.ask, "images", stacked=True)
    order = page(sort="score")["order"]

    def pick_and_fetch_page(number: int) -> None:
        client.ask("flag", images=[tiles[number]["id"]], flag="pick", rater="r", id=f"pick {number}")
        page(sort="score", order=order)

    actions: dict[str, Callable[[int], object]] = {
        "The next question, to learn": lambda _: client.ask("question", way="stars", rater="r"),
        "The next pair, to find the best": lambda _: client.ask("question", way="pairs", rater="r", goal="best"),
        "A page of the grid": lambda n: page(sort="score", order=order, offset=6000 * n),
        "A pick, and its page again": pick_and_fetch_page,
        "A page's 120 thumbnails, in turn": lambda n: [
            client.get(f"/image/{t['id']}/small") for t in tiles[120 * n :][:120]
        ],
        "A sort": lambda n: page(sort=columns[n % 5], descending=bool(n % 2)),
        "A search by name": lambda n: page(sort="score", name=f"{n}7"),
        "A search by text": lambda n: page(words=f"word {n}", top=100),
        "A search by image": lambda n: page(like=tiles[n]["id"]),
    }
    rows = [(title, timed(action), scan) for title, action in actions.items()]
    print(f"A bare scan: {1000 * scan:.0f} ms of the pooled vectors, {1000 * whole_scan:.0f} ms of all the features")
    for title, seconds, bare in [*rows, ("From an answer to new scores, at 1,000 labels", refits, whole_scan)]:
        middle = statistics.median(seconds)
        print(f"{title}: {1000 * middle:.0f} ms (worst {1000 * max(seconds):.0f}), {middle / bare:.2f} scans")


def prepared_project(folder: Path, count: int) -> Project:
    """Returns a project of this many images, embedded and checked, with no answers. One that is there is used again."""
    if not (folder / "curation.yaml").exists():
        synthetic.write_images(folder / "photos", range(count))
        synthetic.write_project(folder, encoder="wide:random", plugins=["wide.py"], compute={"batch_size": 256})
        (folder / "wide.py").write_text(WIDE_ENCODER)
    shutil.rmtree(folder / "curation_answers", ignore_errors=True)
    project = Project.load(folder)
    outputs = run_stages(project.config, ["raw_images", "judgements", "image_embeddings", "image_issues"])
    for name, output in outputs.items():
        print(f"{name}: {output.metadata['seconds']:.0f} s", flush=True)
    return project


def compare_scrolling(client: Client, small_client: Client) -> None:
    """Prints how the grid scrolls in each browser, beside the small project's grid."""
    tile_counts = [each.ask("images", stacked=True)["total"] for each in (client, small_client)]
    for browser in BROWSERS:
        print(f"In {browser}, {tile_counts[0]:,} tiles against {tile_counts[1]:,}:")
        baseline = scroll_figures(small_client, browser)
        for title, figure in scroll_figures(client, browser).items():
            ratio = f", {figure / baseline[title]:.2f} times" if baseline[title] else ""
            print(f"  {title}: {figure:.1f} against {baseline[title]:.1f}{ratio}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100_000)
    parser.add_argument("--folder", type=Path, help="keeps the project here, and uses it again")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.folder or Path(scratch, "large")
        scans = bare_scans(prepared_project(folder, args.count))
        started = time.perf_counter()
        with running_app(folder) as (client, pid):
            print(f"Started, with all features in memory, in {time.perf_counter() - started:.0f} s")
            measure(client, *scans)
            print(f"The app holds {psutil.Process(pid).memory_info().rss / 2**30:.2f} GB")
            small_folder = Path(scratch, "small")
            prepared_project(small_folder, SMALL_COUNT)
            with running_app(small_folder) as (small_client, _):
                rate_some(small_client)
                compare_scrolling(client, small_client)


if __name__ == "__main__":
    main()
