"""What the benchmarks on real data share: the data sets as projects, folds, and derived feedback."""

import argparse
import csv
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import yaml

from curation_pipeline import Project
from curation_pipeline.assets.graph import run_stages, store_for
from curation_pipeline.core.config.loading import load_config
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.encoders.asset_outputs import StoredEmbeddings
from curation_pipeline.feedback.splits.assignment import assign_folds
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.reward.project_learners import build_learners

Rows = list[dict[str, Any]]
INPUT_ASSETS = ("raw_images", "judgements", "image_embeddings", "prompt_embeddings")
RESNET = "timm:resnet18.a1_in1k"


def arguments(description: str | None, parts: Sequence[str]) -> argparse.Namespace:
    return argument_parser(description, parts).parse_args()


def argument_parser(description: str | None, parts: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder that holds the data sets that docs/benchmarks.md lists")
    parser.add_argument("--work", type=Path, default=Path("work/benchmarks"), help="for outputs")
    parser.add_argument("--cache", type=Path, default=Path("work/cache"), help="for embeddings")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seed", type=int, default=0, help="for the folds, the derived feedback and the noise")
    return parser


def read_csv(path: Path) -> Rows:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def agiqa(args: argparse.Namespace, column: str = "mos_quality") -> Rows:
    rows = read_csv(args.data / "agiqa" / "data.csv")
    return [{"image": row["name"], "prompt": row["prompt"], "rating": float(row[column])} for row in rows]


def cifar(args: argparse.Namespace) -> Rows:
    """`class` is one crowd worker's answer, and `truth` the original label."""
    table = pq.read_table(sorted((args.data / "cifar10n").glob("*.parquet")))
    return [{"image": r["image"]["path"], "class": r["label"], "truth": r["clean_label"]} for r in table.to_pylist()]


def agiqa_settings(args: argparse.Namespace) -> dict[str, Any]:
    return {"images": [str(args.data.resolve() / "agiqa" / "images")]}


def cifar_settings(args: argparse.Namespace) -> dict[str, Any]:
    return {"images": [str(args.data.resolve() / "cifar10n" / "*.parquet")], "encoder": RESNET}


def five_folds(rows: Rows, key: str, seed: int) -> Iterable[tuple[Rows, Rows]]:
    folds = assign_folds(np.array([row[key] for row in rows]), 5, seed)
    for fold in range(5):
        yield tuple(
            [row for row, row_fold in zip(rows, folds, strict=True) if (row_fold == fold) == test]
            for test in (False, True)
        )


def by_prompt(rows: Rows) -> list[Rows]:
    groups: dict[str, Rows] = {}
    for row in rows:
        groups.setdefault(row["prompt"], []).append(row)
    return list(groups.values())


def derived_pairs(rows: Rows, count: int | None = None, rng: np.random.Generator | None = None) -> Rows:
    """Same-prompt pairs, won by the higher rating."""
    pairs = [
        {
            "image_a": a["image"],
            "image_b": b["image"],
            "prompt": a["prompt"],
            "winner": "a" if a["rating"] > b["rating"] else "b",
        }
        for group in by_prompt(rows)
        for a, b in combinations(group, 2)
        if a["rating"] != b["rating"]
    ]
    return pairs if rng is None else [pairs[index] for index in rng.permutation(len(pairs))[:count]]


def with_wrong_labels(rows: Rows, share: float, rng: np.random.Generator) -> Rows:
    """A winner is flipped; a rating is replaced by another image's. `original` keeps the true label."""
    role, spoiled = "winner" if "winner" in rows[0] else "rating", []
    for row in rows:
        wrong = {"a": "b", "b": "a"}[row[role]] if role == "winner" else rows[rng.integers(len(rows))][role]
        spoiled.append(row | {"original": row[role], role: wrong if rng.random() < share else row[role]})
    return spoiled


def in_splits(train: Rows, test: Rows) -> Rows:
    return [row | {"split": split} for split, rows in (("train", train), ("test", test)) for row in rows]


def make_project(
    args: argparse.Namespace, name: str, feedback: Sequence[tuple[Mapping[str, Any], Rows]], **settings: Any
) -> ProjectConfig:
    """A fresh project over the shared cache. Each feedback entry comes with its rows."""
    folder = args.work / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    entries = [{**entry, "path": f"{number}.json"} for number, (entry, _) in enumerate(feedback)]
    for entry, (_, rows) in zip(entries, feedback, strict=True):
        (folder / entry["path"]).write_text(json.dumps(rows))
    settings = {"cache": str(args.cache.resolve()), "feedback": entries, "seed": args.seed} | settings
    (folder / "curation.yaml").write_text(yaml.safe_dump(settings))
    return load_config(folder)


def materialize(config: ProjectConfig) -> Project:
    """The whole graph, by the command that users run."""
    command = ["-m", "dagster", "asset", "materialize", "-m", "curation_pipeline.definitions", "--select", "*"]
    environment = os.environ | {"CURATION_PROJECT": str(config.file), "DAGSTER_DISABLE_TELEMETRY": "1"}
    finished = subprocess.run(
        [sys.executable, *command], cwd=config.root, env=environment, capture_output=True, text=True
    )
    if finished.returncode:
        raise SystemExit(finished.stderr[-3000:])
    return Project(config)


def first_learner(config: ProjectConfig) -> Learner:
    """Materializes what learning starts from."""
    run_stages(config, INPUT_ASSETS)
    embedded = (store_for(config, name).load(name, StoredEmbeddings) for name in INPUT_ASSETS[2:])
    return build_learners(config, stored_judgements(config), *embedded, None)[0]


def stored_judgements(config: ProjectConfig) -> Judgements:
    return store_for(config, "judgements").load("judgements", Judgements)


def summary(values: Sequence[float]) -> str:
    return f"{np.mean(values):.4f} (spread {np.std(values):.3f})"
