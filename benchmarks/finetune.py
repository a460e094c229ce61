"""Fine-tuning ResNet-18 on AGIQA's quality scores against its frozen head: test SRCC on held-out prompts, and time.

Of five folds by prompt, one is the test set and the next is validation, which picks the step to keep.
"""

import itertools
from collections import defaultdict

import common
import numpy as np

from curation_pipeline.assets.graph import ASSETS, run_stages
from curation_pipeline.config.loading import load_config
from curation_pipeline.evaluation.headlines import main_figures

FINETUNE = {"image_blocks": 4, "epochs": 4, "learning_rate": 3e-4}
ARMS = {
    "frozen": {"train": {"data": "all"}},
    "everything": {"train": {"mode": "finetune", "data": "all", "finetune": FINETUNE}},
    **{
        f"{strategy} 30%": {
            "train": {"mode": "finetune", "finetune": FINETUNE},
            "select": {"strategy": strategy, "top_ratio": 0.3},
        }
        for strategy in ("learnable", "random")
    },
}
ASSETS = list(ASSETS)[: list(ASSETS).index("evaluation") + 1]
FOLDS = ("0", "1", "2", "3", "4")


def main() -> None:
    args, figures = common.arguments(__doc__, FOLDS), defaultdict(list)
    folds = [test for _, test in common.five_folds(common.agiqa(args), "prompt", args.seed)]
    for fold in map(int, args.only):
        splits = itertools.chain(["test", "val"], itertools.repeat("train"))
        rows = [
            row | {"split": split}
            for own, split in zip(folds[fold:] + folds[:fold], splits, strict=False)
            for row in own
        ]
        settings = common.agiqa_settings(args) | {
            "encoder": common.RESNET,
            "flip": True,
            "evaluation": {"compare": False},
        }
        file = common.make_project(args, "finetune", [({"kind": "rating"}, rows)], **settings).file
        for arm, changes in ARMS.items():
            outputs = run_stages(load_config(file, changes), ASSETS)
            (figure,) = main_figures(outputs["evaluation"].table(), "checkpoint")
            figures[arm].append((figure["value"], outputs["reward_checkpoint"].metadata["seconds"]))
            print(f"fold {fold}, {arm}: SRCC {figures[arm][-1][0]:.4f} in {figures[arm][-1][1]:.0f} s", flush=True)
    for arm, values in figures.items():
        srcc, seconds = np.array(values).T
        print(f"{arm}: SRCC {common.summary(srcc)}, {seconds.mean():.0f} s")


if __name__ == "__main__":
    main()
