"""Reward quality with the default encoder and settings: the mean of five folds, grouped by prompt.

Each fold is a whole project whose test split is that fold. Regularisation is chosen within the other four.
Pairs, choices and rankings are derived from AGIQA's quality scores within a prompt.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import common
import numpy as np
from scipy.stats import spearmanr
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import normalize

from curation_pipeline import Project
from curation_pipeline.assets.graph import ASSETS, run_stages
from curation_pipeline.core.config.project import ProjectConfig

SETTINGS: dict[str, Any] = {"evaluation": {"compare": False, "bootstrap": 0}}
ASSETS = list(ASSETS)[: list(ASSETS).index("evaluation") + 1]


def test_figures(config: ProjectConfig, metric: str, kind: str) -> dict[str, float]:
    rows = run_stages(config, ASSETS)["evaluation"].table().to_pylist()
    wanted = ("checkpoint", "test", metric, kind)
    return {
        row["aspect"]: row["value"] for row in rows if (row["arm"], row["split"], row["metric"], row["kind"]) == wanted
    }


def ratings(args: argparse.Namespace) -> Iterator[tuple[str, float]]:
    columns = {"quality": "mos_quality", "alignment": "mos_align"}
    folds = {
        aspect: list(common.five_folds(common.agiqa(args, c), "prompt", args.seed)) for aspect, c in columns.items()
    }
    for fold in range(5):
        feedback = [
            ({"kind": "rating", "aspect": aspect}, common.in_splits(*folds[aspect][fold])) for aspect in columns
        ]
        config = common.make_project(args, "ratings", feedback, **common.agiqa_settings(args), **SETTINGS)
        for aspect, value in test_figures(config, "srcc", "rating").items():
            yield f"{aspect} SRCC", value
            yield (
                f"{aspect} SRCC, baseline: ridge on the pooled vector",
                pooled_ridge(Project(config), *folds[aspect][fold]),
            )


def pooled_ridge(project: Project, train: common.Rows, test: common.Rows) -> float:
    ids = {row["path"]: row["image_id"] for row in project.table("raw_images").to_pylist()}
    fitted, held_out = (normalize(project.embeddings(ids[row["image"]] for row in rows)) for rows in (train, test))
    model = RidgeCV(alphas=np.geomspace(0.01, 100, 13)).fit(fitted, [row["rating"] for row in train])
    return spearmanr(model.predict(held_out), [row["rating"] for row in test]).statistic


def derived(kind: str, rows: common.Rows, rng: np.random.Generator) -> common.Rows:
    """For each prompt: every pair, or a ranking of all its images, or 30 picks from random groups of 2 to 5."""
    if kind == "pair":
        return common.derived_pairs(rows)
    groups = common.by_prompt(rows)
    if kind == "choice":
        groups = [[g[i] for i in rng.permutation(len(g))[: rng.integers(2, 6)]] for g in groups for _ in range(30)]
    return [
        {"images": [row["image"] for row in group], "prompt": group[0]["prompt"]}
        | ({"winner": int(np.argmax(scores))} if kind == "choice" else {"ranks": [-score for score in scores]})
        for group in groups
        for scores in [[row["rating"] for row in group]]
    ]


def comparisons(args: argparse.Namespace, kind: str) -> Iterator[tuple[str, float]]:
    rng = np.random.default_rng(args.seed)
    for train, test in common.five_folds(common.agiqa(args), "prompt", args.seed):
        feedback = [
            ({"kind": kind}, common.in_splits(derived(kind, train, rng), [])),
            ({"kind": "pair", "ratio": 0}, common.derived_pairs(test)),
        ]
        config = common.make_project(args, kind, feedback, **common.agiqa_settings(args), **SETTINGS)
        yield (
            f"same-prompt pairs in order, trained on {kind}s alone",
            test_figures(config, "accuracy", "pair")["reward"],
        )


def masks(args: argparse.Namespace) -> Iterator[tuple[str, float]]:
    folder = args.data.resolve() / "crackforest"
    rows = [
        {"image": str(folder / r["path"]), "mask": str(folder / r["mask"])}
        for r in common.read_csv(folder / "labels.csv")
    ]
    for train, test in common.five_folds(rows, "image", args.seed):
        feedback = [({"kind": "mask"}, common.in_splits(train, test))]
        config = common.make_project(args, "masks", feedback, images=[str(folder / "images")], **SETTINGS)
        yield "CrackForest IoU", test_figures(config, "iou", "mask")["reward"]


def main() -> None:
    args = common.arguments(__doc__, ["rating", "pair", "choice", "ranking", "mask"])
    for part in args.only:
        figures = defaultdict(list)
        for name, value in (
            ratings(args) if part == "rating" else masks(args) if part == "mask" else comparisons(args, part)
        ):
            figures[name].append(value)
        for name, values in figures.items():
            print(f"{name}: {common.summary(values)}", flush=True)


if __name__ == "__main__":
    main()
