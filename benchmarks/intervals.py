"""How often the headline's 95% interval holds the large-sample figure, over 200 small samples of each size.

A sample is whole groups of one data set, up to the count of labels. Its checkpoint is then scored on the groups that
the sample does not have, which is the figure that the interval is to hold. The stages run in this process.
"""

import argparse
import json

import common
import numpy as np
import studies

from curation_pipeline.assets.graph import ASSETS, run_stages
from curation_pipeline.evaluation.headlines import main_figures
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
from curation_pipeline.reward.figures.metrics import main_metric

SIZES, SAMPLES = (30, 100, 300), 200
ASSETS = list(ASSETS)[: list(ASSETS).index("evaluation") + 1]
# Neither changes the headline, and they would take most of the time.
SETTINGS = {"evaluation": {"compare": False}, "select": {"strategy": "random"}}


def labels(args: argparse.Namespace, part: str) -> common.Rows:
    return studies.stars(args) if part == "stars" else common.derived_pairs(common.agiqa(args))


def sample(rows: common.Rows, size: int, rng: np.random.Generator) -> common.Rows:
    """Half of the time a few prompts with many labels each, and otherwise many prompts with a few."""
    groups, each = common.by_prompt(rows), (3, 10)[rng.integers(2)]
    drawn = [groups[index] for index in rng.permutation(len(groups))]
    return [group[index] for group in drawn for index in rng.permutation(len(group))[:each]][:size]


def main() -> None:
    args = common.arguments(__doc__, ["stars", "pairs"])
    for part in args.only:
        rows, rng, entry = (
            labels(args, part),
            np.random.default_rng(args.seed),
            {"kind": "rating" if part == "stars" else "pair"},
        )
        learner = common.first_learner(
            common.make_project(args, "truth", [(entry, rows)], **common.agiqa_settings(args))
        )
        task, prompts = learner.task, np.array([row["prompt"] for row in rows])
        config = common.make_project(args, "sample", [(entry, rows)], **common.agiqa_settings(args), **SETTINGS)
        for size in SIZES:
            held, widths = [], []
            for _ in range(SAMPLES):
                drawn = sample(rows, size, rng)
                (config.root / "0.json").write_text(json.dumps(drawn))
                (config.work_path / "reward_checkpoint" / "history.json").unlink(missing_ok=True)  # each is a first run
                outputs = run_stages(config, ASSETS)
                (figure,) = main_figures(outputs["evaluation"].table(), "checkpoint", include_undefined=True)
                unseen = np.flatnonzero(~np.isin(prompts[task.table_rows], [row["prompt"] for row in drawn]))
                checkpoint = Checkpoint.load(outputs["reward_checkpoint"].folder)
                truth = main_metric(task, unseen, checkpoint.predict(task, learner.embeddings, unseen))
                held.append(figure["low"] is not None and figure["low"] <= truth <= figure["high"])
                widths += [] if figure["low"] is None else [figure["high"] - figure["low"]]
            print(
                f"{part}, {size} labels: held {np.mean(held):.1%} of the time; median width {np.median(widths):.2f}; "
                f"{SAMPLES - len(widths)} had no interval, and count as misses",
                flush=True,
            )


if __name__ == "__main__":
    main()
