"""A user who comes back to 200 of CLIVE's photographs, whose mean scores are made into simulated whole stars.

scales: twelve photographs spoilt by noise get the lowest rating, in a second file or from a new rater.
flags: ten stars of 1 or 5 are reversed. Half of the flags are then dropped, one of those decisions is taken back, or
two stars come from another file. Each part runs with ResNet-18 and with the default encoder.
"""

import argparse
import json
import shutil
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import common
import numpy as np
from PIL import Image

from curation_pipeline import Project
from curation_pipeline.assets.graph import run_stages
from curation_pipeline.core.config.loading import load_config

RATED, SPOILT, REVERSED = 200, 12, 10
NOISE = 45  # its standard deviation, of 255
DRAWS = {"scales": 2, "flags": 8}
TO_REVIEW = [*common.INPUT_ASSETS, "sample_losses", "review_queue"]
TO_SCORES = [*TO_REVIEW, "hard_subset", "reward_checkpoint", "image_scores"]
Counts = Iterator[tuple[str, float, float]]  # a name, and so many out of so many


class Study:
    """One project folder, whose label files and decisions are replaced from run to run."""

    def __init__(self, args: argparse.Namespace, **settings: Any) -> None:
        folder = args.data.resolve() / "clive"
        rows = common.read_csv(folder / "labels.csv")
        scores = np.array([float(row["rating"]) for row in rows])
        stars = (3 + 1.1 * (scores - scores.mean()) / scores.std()).round().clip(1, 5)
        rated = [{"image": row["image"], "rating": int(star)} for row, star in zip(rows, stars, strict=True)]
        self.rows = rated[SPOILT:]
        spoilt = args.work.resolve() / "spoilt"
        self.spoilt = [spoil(folder / "images" / row["image"], spoilt) for row in rated[:SPOILT]]
        images = [str(folder / "images"), str(spoilt)]
        self.file = common.make_project(args, "later", [], images=images, **settings).file

    def forget(self) -> None:
        shutil.rmtree(load_config(self.file).work_path, ignore_errors=True)

    def draw(self, rng: np.random.Generator, count: int) -> common.Rows:
        return [self.rows[index] | {"rater": "first"} for index in rng.permutation(len(self.rows))[:count]]

    def run(self, assets: list[str], *files: tuple[dict[str, Any], common.Rows], dropped: list[str]) -> Project:
        feedback = []
        for number, (entry, rows) in enumerate(files):
            (self.file.parent / f"{number}.json").write_text(json.dumps(rows))
            feedback.append({"kind": "rating", "path": f"{number}.json"} | entry)
        decisions = [{"sample_id": sample, "action": "drop"} for sample in dropped]
        (self.file.parent / "review_decisions.json").write_text(json.dumps({"decisions": decisions}))
        config = load_config(self.file, {"feedback": feedback})
        run_stages(config, assets)
        return Project(config)

    def flags(self, *files: common.Rows, dropped: list[str]) -> dict[str, int]:
        """Returns the position of each flagged judgement of the first file, by its sample id."""
        queue = self.run(TO_REVIEW, *(({}, rows) for rows in files), dropped=dropped).table("review_queue")
        return {
            row["sample_id"]: row["row"] for row in queue.to_pylist() if row["flagged"] and row["source"] == "0.json"
        }


def spoil(photograph: Path, folder: Path) -> str:
    """Writes a noisy copy into the folder, and returns its name."""
    pixels = np.asarray(Image.open(photograph).convert("RGB"))
    noisy = pixels + np.random.default_rng(0).normal(0, NOISE, pixels.shape)
    name = f"spoilt-{photograph.stem}.png"
    folder.mkdir(parents=True, exist_ok=True)
    Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(folder / name)
    return name


def scales(study: Study, rng: np.random.Generator) -> Counts:
    rows = study.draw(rng, RATED)

    def worst(rating: int) -> common.Rows:
        return [{"image": name, "rating": rating, "rater": "second"} for name in study.spoilt]

    for case, files in {
        "a second file": [({}, rows), ({}, worst(1))],
        "a new rater": [({}, rows + worst(1))],
        "a file from 0 to 100": [({}, rows), ({"range": [0, 100]}, worst(0))],
        "a file with its own scale": [({}, rows), ({"scale": "own"}, worst(1))],
    }.items():
        study.forget()  # or the last case's checkpoint could be kept as the better one
        project = study.run(TO_SCORES, *files, dropped=[])
        scored = project.table("image_scores")
        is_spoilt, scores = np.isin(scored["path"], study.spoilt), scored["score"].to_numpy()
        beaten = scores[is_spoilt, None] > scores[~is_spoilt]
        yield f"{case}: others beaten", beaten.sum(), beaten.size
        agreed = [row for row in project.table("consensus").to_pylist() if row["path"] in study.spoilt]
        yield from (
            (f"{case}: {name}", sum(row[name] for row in agreed), len(agreed)) for name in ("mean", "consensus")
        )


def flags(study: Study, rng: np.random.Generator) -> Counts:
    drawn = study.draw(rng, RATED + 2)
    rows, two_more = drawn[:RATED], drawn[RATED:]
    yield "flagged before any is reversed", len(study.flags(rows, dropped=[])), RATED
    extreme = [number for number, row in enumerate(rows) if row["rating"] in (1, 5)]
    wrong = set(rng.permutation(extreme)[:REVERSED].tolist())
    rows = [row | {"rating": 6 - row["rating"]} if number in wrong else row for number, row in enumerate(rows)]
    first = study.flags(rows, dropped=[])
    yield "flags that are right", len(wrong & set(first.values())), len(first)
    yield "stay after two more stars", len(first.keys() & study.flags(rows, two_more, dropped=[])), len(first)
    dropped = rng.permutation(sorted(first))[: len(first) // 2].tolist()
    second = study.flags(rows, dropped=dropped)
    yield "stay after half are dropped", len(first.keys() & second), len(first) - len(dropped)
    yield "new after half are dropped", len(second.keys() - first), len(second)
    yield "stay after one decision is undone", len(second.keys() & study.flags(rows, dropped=dropped[1:])), len(second)


def main() -> None:
    parts = {"scales": scales, "flags": flags}
    args = common.arguments(__doc__, list(parts))
    for encoder, settings in {"ResNet-18": {"encoder": common.RESNET}, "default encoder": {}}.items():
        study = Study(args, **settings)
        totals: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
        for part in args.only:
            for draw in range(DRAWS[part]):
                for name, count, out_of in parts[part](study, np.random.default_rng([args.seed, draw])):
                    totals[name] += count, out_of
        for name, (count, out_of) in totals.items():
            print(f"{encoder}, {name}: {count / max(out_of, 1):.3f} ({count:g} of {out_of:g})", flush=True)


if __name__ == "__main__":
    main()
