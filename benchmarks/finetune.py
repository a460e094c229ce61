"""Fine-tuning against the frozen head, by test SRCC. Of five folds, one is the test set and the next is validation.

subset                   ResNet-18 on AGIQA's quality, by prompt: all, the hard 30% and a random 30%, at equal steps
resnet, dinov2, siglip   that encoder on CLIVE, with the default settings
"""

import argparse
import itertools
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import common
import numpy as np

from curation_pipeline.assets.graph import ASSETS, run_stages
from curation_pipeline.core.config.loading import load_config
from curation_pipeline.core.config.project import DEFAULT_ENCODER
from curation_pipeline.evaluation.headlines import main_figures

ENCODERS = {"resnet": common.RESNET, "dinov2": "hf:facebook/dinov2-small", "siglip": DEFAULT_ENCODER}
FROZEN = {"frozen": {"train": {"data": "all"}}}
EQUAL_STEPS = {"mode": "finetune", "finetune": {"steps": 60, "evaluate_every": 15}}
SUBSETS = {
    "all": {"train": EQUAL_STEPS | {"data": "all"}},
    **{
        f"{strategy} 30%": {
            "train": EQUAL_STEPS | {"data": "subset"},
            "select": {"strategy": strategy, "top_ratio": 0.3},
        }
        for strategy in ("learnable", "random")
    },
}
UP_TO_EVALUATION = list(ASSETS)[: list(ASSETS).index("evaluation") + 1]


def compare(
    args: argparse.Namespace, part: str, rows: common.Rows, key: str, arms: Mapping[str, Any], **settings: Any
) -> None:
    folds, figures = [test for _, test in common.five_folds(rows, key, args.seed)], defaultdict(list)
    for fold in range(len(folds)):
        splits = itertools.chain(["test", "val"], itertools.repeat("train"))
        turned = zip(folds[fold:] + folds[:fold], splits, strict=False)
        feedback = [
            ({"kind": "rating"}, [row | {"split": split} for rows_of_split, split in turned for row in rows_of_split])
        ]
        file = common.make_project(args, f"finetune-{part}", feedback, evaluation={"compare": False}, **settings).file
        for arm, changes in (FROZEN | dict(arms)).items():
            outputs = run_stages(load_config(file, changes), UP_TO_EVALUATION)
            (figure,) = main_figures(outputs["evaluation"].table(), "checkpoint", ["test"])
            figures[arm].append(figure["value"])
            seconds = outputs["reward_checkpoint"].metadata["seconds"]
            print(f"{part}, fold {fold}, {arm}: SRCC {figure['value']:.4f} in {seconds:.0f} s", flush=True)
    for arm, values in figures.items():
        gains = np.subtract(values, figures["frozen"])
        error = gains.std(ddof=1) / np.sqrt(len(gains))
        print(f"{part}, {arm}: SRCC {common.summary(values)}, gain {gains.mean():+.4f} (standard error {error:.4f})")


def main() -> None:
    args = common.arguments(__doc__, ["subset", *ENCODERS])
    for part in args.only:
        if part == "subset":
            settings = common.agiqa_settings(args) | {"encoder": common.RESNET}
            compare(args, part, common.agiqa(args), "prompt", SUBSETS, **settings)
        else:
            rows, images = common.read_csv(args.data / "clive" / "labels.csv"), args.data.resolve() / "clive" / "images"
            arms = {"fine-tuned": {"train": {"mode": "finetune"}}}
            compare(args, part, rows, "image", arms, images=[str(images)], encoder=ENCODERS[part])


if __name__ == "__main__":
    main()
