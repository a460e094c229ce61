"""`label_next` against random labelling, on AGIQA's quality scores: mean test SRCC over three times five folds.

The pool's labels start hidden. Each round reveals those of the images that `label_next` asks for.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import common
import numpy as np

from curation_pipeline.assets.graph import ASSETS, run_stages
from curation_pipeline.reward.figures.metrics import main_metric

ROUNDS = (140, 140)
RANDOM_COUNTS, RANDOM_DRAWS = (280, 400), 5
ASSETS = [name for name in ASSETS if name not in ("evaluation", "image_scores", "curated_images", "report")]


def ask(args: argparse.Namespace, pool: common.Rows, labelled: set[str], budget: int) -> set[str]:
    folder = args.data.resolve() / "agiqa" / "images"
    listing = args.work.resolve() / "pool.jsonl"
    listing.parent.mkdir(parents=True, exist_ok=True)
    listing.write_text(
        "".join(json.dumps({"image": str(folder / r["image"]), "prompt": r["prompt"]}) + "\n" for r in pool)
    )
    known = [row for row in pool if row["image"] in labelled]
    config = common.make_project(
        args,
        "label-next",
        [({"kind": "rating"}, common.in_splits(known, []))],
        images=[str(listing)],
        label_next={"budget": budget},
        select={"strategy": "random"},
        train={"data": "all"},
    )
    return {Path(paths[0]).name for paths in run_stages(config, ASSETS)["label_next"].table()["paths"].to_pylist()}


def measure(args: argparse.Namespace, pool: common.Rows, test: common.Rows) -> Iterator[tuple[str, float]]:
    def test_srcc(rows: common.Rows) -> float:
        feedback = [({"kind": "rating"}, common.in_splits(rows, test))]
        learner = common.first_learner(common.make_project(args, "labelled", feedback, **common.agiqa_settings(args)))
        task, held_out = learner.task, learner.task.rows_of("test")
        fit = learner.fit(task.train, learner.tune(task.train, task.weight))
        return main_metric(task, held_out, fit.predict(learner.design, held_out))

    labelled: set[str] = set()
    for budget in ROUNDS:
        labelled |= ask(args, pool, labelled, budget)
        yield f"label_next, {len(labelled)} labels", test_srcc([row for row in pool if row["image"] in labelled])
    rng = np.random.default_rng(args.seed)
    for count in RANDOM_COUNTS:
        draws = ([pool[index] for index in rng.permutation(len(pool))[:count]] for _ in range(RANDOM_DRAWS))
        yield f"random, {count} labels", np.mean([test_srcc(rows) for rows in draws])


def main() -> None:
    args, figures = common.arguments(__doc__, ["rating"]), defaultdict(list)
    for seed in range(args.seed, args.seed + 3):
        for pool, test in common.five_folds(common.agiqa(args), "prompt", seed):
            for name, value in measure(args, pool, test):
                figures[name].append(value)
    for name, values in figures.items():
        print(f"{name}: {common.summary(values)}")


if __name__ == "__main__":
    main()
