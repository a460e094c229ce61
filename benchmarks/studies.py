"""Raw feedback for the benchmarks: OASIS's single ratings, Calista's votes, and AGIQA's means made coarse."""

import argparse
from collections import defaultdict
from typing import Any

import common
import numpy as np
from sklearn.linear_model import LogisticRegression

from curation_pipeline import Project


def oasis(args: argparse.Namespace, raters: int | None = None, draw: int = 0) -> tuple[common.Rows, common.Rows]:
    """The ratings of so many raters drawn at random, and those of all the others."""
    rows = [row | {"rating": int(row["rating"])} for row in common.read_csv(args.data / "oasis" / "labels.csv")]
    drawn = set(np.random.default_rng([args.seed, draw]).permutation(sorted({row["rater"] for row in rows}))[:raters])
    return [row for row in rows if row["rater"] in drawn], [row for row in rows if row["rater"] not in drawn]


def calista(args: argparse.Namespace) -> common.Rows:
    return common.read_csv(args.data / "calista" / "labels.csv")


def stars(args: argparse.Namespace) -> common.Rows:
    return [row | {"rating": min(max(round(row["rating"]), 1), 5)} for row in common.agiqa(args)]


def run(
    args: argparse.Namespace, data: str, rows: common.Rows, entry: dict[str, Any] | None = None, **settings: Any
) -> Project:
    """Replaces the project that the last call made."""
    entry = {"kind": "pair" if "winner" in rows[0] else "rating"} | (entry or {})
    images = [str(args.data.resolve() / data / "images")]
    return common.materialize(common.make_project(args, data, [(entry, rows)], images=images, **settings))


def mean_ratings(rows: common.Rows) -> dict[str, float]:
    given = defaultdict(list)
    for row in rows:
        given[row["image"]].append(row["rating"])
    return {image: float(np.mean(ratings)) for image, ratings in given.items()}


def bradley_terry(votes: common.Rows) -> dict[str, float]:
    """By scikit-learn, so that the truth owes nothing to the product's own solver."""
    images, index = np.unique([[vote["image_a"], vote["image_b"]] for vote in votes], return_inverse=True)
    first, second = np.eye(len(images))[index.reshape(-1, 2).T]
    model = LogisticRegression(C=100, fit_intercept=False, max_iter=1000)
    return dict(
        zip(images.tolist(), model.fit(first - second, [v["winner"] == "a" for v in votes]).coef_[0], strict=True)
    )


def beside(project: Project, table: str, column: str, truth: dict[str, float]) -> tuple[list[float], list[float]]:
    """A column's values and the truth, for the images that have both."""
    rows = [row for row in project.table(table).to_pylist() if row["path"] in truth]
    return [row[column] for row in rows], [truth[row["path"]] for row in rows]
