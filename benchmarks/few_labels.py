"""A simulated rater gives whole stars through the app's routes, and its scores are ranked against the true means.

An answer is the image's published mean plus noise of its published spread, on a scale of 1 to 5, rounded. The SRCC is
over all the images, as the grid orders them. `random` answers about random images in place of the app's questions.
First, one rater gives 50 stars, and the grid's scores are set against what `curation score` then prints.
"""

import argparse
import csv
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import common
import numpy as np
from app_client import Client, running_app
from scipy.stats import spearmanr

from curation_pipeline.assets.graph import run_stages

AFTER = (20, 50, 100)
RATERS = {"learn": 20, "random": 20, "words": 5, "best": 5}  # for each arm
COMPARED_FILES = 50
Truth = dict[str, tuple[float, float]]  # by file name: the mean and the spread, in stars


def truth_of(data: Path, name: str) -> Truth:
    if name == "agiqa":
        rows = common.read_csv(data / "agiqa" / "data.csv")
        return {r["name"]: (1 + 0.8 * float(r["mos_quality"]), 0.8 * float(r["std_quality"])) for r in rows}
    rows = common.read_csv(data / "clive" / "labels.csv")
    return {r["image"]: (1 + 0.04 * float(r["rating"]), 0.04 * float(r["std"])) for r in rows}


def stars_for(mean_and_spread: tuple[float, float], rng: np.random.Generator) -> int:
    return int(np.clip(round(rng.normal(*mean_and_spread)), 1, 5))


def one_rater(client: Client, arm: str, truth: Truth, rng: np.random.Generator) -> list[tuple[float, float]]:
    """At each count of answers: the SRCC, and the share of the best tenth that has been shown."""
    client.wait_until(lambda state: state["embedded"])
    paths = {tile["id"]: tile["values"]["path"] for tile in client.ask("images", limit=100_000)["tiles"]}
    best_tenth = set(sorted(paths, key=lambda image: -truth[paths[image]][0])[: len(paths) // 10])
    if arm == "words":
        client.ask("settings", like="high quality", dislike="low quality", id=client.aspect)
    drawn, shown, figures, goal = rng.permutation(list(paths)), set(), [], "best" if arm == "best" else "learn"
    for count in range(1, AFTER[-1] + 1):
        image = (
            drawn[count] if arm == "random" else client.ask("question", way="stars", rater="r", goal=goal)["images"][0]
        )
        stars = stars_for(truth[paths[image]], rng)
        client.ask("answer", way="stars", rater="r", id=f"{client.aspect} {count}", images=[image], answer=stars)
        shown.add(image)
        if count in AFTER or (arm == "best" and count >= 10 and count % 5 == 0):
            client.wait_until(lambda state, count=count: state["scored_by"].startswith(f"{count} "))
        if count in AFTER:
            values = [tile["values"] for tile in client.ask("images", limit=100_000)["tiles"]]
            srcc = spearmanr([tile["score"] for tile in values], [truth[tile["path"]][0] for tile in values]).statistic
            figures.append((srcc, len(shown & best_tenth) / len(best_tenth)))
    return figures


def agreement(project: Path, images: Path, truth: Truth, rng: np.random.Generator) -> str:
    """Gives 50 stars, and compares the grid with `curation score` on some files, which that command embeds anew."""
    with running_app(project) as (client, _):
        for tile in rng.choice(client.ask("images", limit=100_000)["tiles"], 50, replace=False):
            stars = stars_for(truth[tile["values"]["path"]], rng)
            client.ask("answer", way="stars", rater="r", id=tile["id"], images=[tile["id"]], answer=stars)
        client.wait_until(lambda state: state["scored_by"].startswith("50 "))
        values = [tile["values"] for tile in client.ask("images", limit=100_000)["tiles"]]
    in_grid = {tile["path"]: tile["score"] for tile in rng.choice(values, COMPARED_FILES, replace=False)}
    command = [sys.executable, "-m", "curation_pipeline", "score", *(str(images / name) for name in in_grid)]
    printed = subprocess.run(command, cwd=project, capture_output=True, text=True, check=True).stdout
    rows = csv.DictReader(printed.splitlines())
    grid, scored = np.transpose([(in_grid[Path(row["path"]).name], float(row["score"])) for row in rows])
    return f"SRCC {spearmanr(grid, scored).statistic:.4f}, largest difference {np.abs(grid - scored).max():.4f} stars"


def measure(args: argparse.Namespace, name: str) -> None:
    images = args.data.resolve() / name / "images"
    config = common.make_project(args, f"few-{name}", [], images=[str(images)])
    run_stages(config, common.INPUT_ASSETS)
    truth, found = truth_of(args.data, name), defaultdict(list)
    agreed = agreement(config.root, images, truth, np.random.default_rng(args.seed))
    print(f"{name}, the grid against curation score: {agreed}", flush=True)
    with running_app(config.root) as (client, _):
        for arm in args.arms:
            for rater in range(RATERS[arm]):
                client.aspect = f"{arm} {rater}"  # so that each starts with no answers
                found[arm].append(one_rater(client, arm, truth, np.random.default_rng([args.seed, rater])))
            srcc, best = np.transpose(found[arm])
            parts = (f"{count}: {common.summary(draws)}" for count, draws in zip(AFTER, srcc, strict=True))
            print(f"{name}, {arm}: SRCC after {', '.join(parts)}; best tenth shown {best[-1].mean():.2f}", flush=True)


if __name__ == "__main__":
    parser = common.argument_parser(__doc__, ["agiqa", "clive"])
    parser.add_argument("--arms", nargs="+", choices=list(RATERS), default=list(RATERS))
    arguments = parser.parse_args()
    for part in arguments.only:
        measure(arguments, part)
