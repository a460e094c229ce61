"""Selection strategies against random and against everything: the mean test metric over five folds.

Each subset trains a linear head whose penalty is chosen on inner folds. Test labels are always the true ones.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator

import common
import numpy as np

from curation_pipeline.assets.graph import run_stages
from curation_pipeline.core.config.mining import SelectSettings
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.mining.hard_subset import build_pool
from curation_pipeline.mining.strategies.dispatch import select_subset
from curation_pipeline.reward.figures.metrics import main_metric

SHARES = (0.1, 0.3)
STRATEGIES = {"learnable": 1, "coverage": 1, "top_loss": 1, "random": 3}  # with the number of seeds


def projects(args: argparse.Namespace, part: str) -> Iterator[ProjectConfig]:
    kind, noise = part.removesuffix("-noisy"), 0.2 if part.endswith("-noisy") else 0.0
    rng = np.random.default_rng(args.seed)
    if kind == "class":
        for train, test in common.five_folds(common.cifar(args), "image", args.seed):
            train = [row if noise else row | {"class": row["truth"]} for row in train]
            rows = common.in_splits(train, [row | {"class": row["truth"]} for row in test])
            yield common.make_project(args, part, [({"kind": kind}, rows)], **common.cifar_settings(args))
        return
    for train, test in common.five_folds(common.agiqa(args), "prompt", args.seed):
        if kind == "pair":
            train, test = common.derived_pairs(train, 4000, rng), common.derived_pairs(test)
        rows = common.in_splits(common.with_wrong_labels(train, noise, rng), test)
        yield common.make_project(args, part, [({"kind": kind}, rows)], **common.agiqa_settings(args))


def measure(config: ProjectConfig) -> Iterator[tuple[str, float]]:
    learner = common.first_learner(config)
    mined = run_stages(config, ["sample_losses", "review_queue"])
    pool = build_pool(common.stored_judgements(config), [learner], *mined.values(), config.select)
    task, (rows, positions) = learner.task, pool.rows_of(learner)

    def test_metric(kept: np.ndarray) -> float:
        chosen, test = rows[kept[positions]], task.rows_of("test")
        return main_metric(
            task, test, learner.fit(chosen, learner.tune(chosen, task.weight)).predict(learner.design, test)
        )

    yield "everything", test_metric(np.ones(len(pool), bool))
    yield "cleaned", test_metric(~pool.flagged)
    for share in SHARES:
        for strategy, seeds in STRATEGIES.items():
            settings = SelectSettings(strategy=strategy, top_ratio=share)
            yield (
                f"{strategy} {share:.0%}",
                np.mean([test_metric(select_subset(pool, settings, s).taken) for s in range(seeds)]),
            )


def main() -> None:
    args = common.arguments(__doc__, [kind + noise for kind in ("rating", "pair", "class") for noise in ("", "-noisy")])
    for part in args.only:
        figures = defaultdict(list)
        for config in projects(args, part):
            for name, value in measure(config):
                figures[name].append(value)
        means = {name: np.mean(values) for name, values in figures.items()}
        closed = (means["learnable 10%"] - means["random 10%"]) / (means["everything"] - means["random 10%"])
        print(f"{part}: " + ", ".join(f"{name} {value:.4f}" for name, value in means.items()))
        print(f"  learnable 10% closes {closed:.0%} of the gap from random to everything", flush=True)


if __name__ == "__main__":
    main()
