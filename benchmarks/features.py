"""What `detail`, `phrases`, a second encoder and int8 gain and cost: SRCC over five folds, and the time to embed."""

import argparse
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import common

from curation_pipeline.assets.graph import run_stages
from curation_pipeline.core.config.project import DEFAULT_ENCODER
from curation_pipeline.feedback.splits.assignment import TEST
from curation_pipeline.reward.figures.metrics import main_metric

INT8 = {"compute": {"precision": "int8"}}
TWO = [DEFAULT_ENCODER, "hf:google/siglip2-base-patch16-224"]
# It fills the default encoder's 64 tokens.
FILLER = (
    "this is an award winning picture that was made with the greatest care and patience over many long months of work, "
    "it has been shown in several of the best known galleries and printed in magazines all around the world, "
    "everyone who has seen it agrees that it is one of the finest pieces that its maker has ever put before the public"
)
ARMS: dict[str, dict[str, Any]] = {
    "default": {},
    "detail": {"detail": True},
    "phrases": {"phrases": True},
    "phrases-two": {"phrases": True, "encoder": TWO},
    "int8": INT8,
    "int8-detail": INT8 | {"detail": True},
    "int8-detail-two": INT8 | {"detail": True, "encoder": TWO},
}


def data_sets(args: argparse.Namespace) -> Iterator[tuple[str, str, str, common.Rows]]:
    """Each with its aspect, and the column that its folds hold out."""
    rows = common.read_csv(args.data / "clive" / "labels.csv")
    yield "clive", "quality", "image", [{"image": row["image"], "rating": float(row["rating"])} for row in rows]
    yield "agiqa", "quality", "prompt", common.agiqa(args)
    yield "agiqa", "alignment", "prompt", common.agiqa(args, "mos_align")


def accuracy(args: argparse.Namespace, arm: str) -> None:
    """Of the head that a checkpoint has, without the checkpoint's audit, which would embed more pictures each fold."""
    for name, aspect, key, rows in data_sets(args):
        if key == "prompt" or "phrases" not in ARMS[arm]:
            folds = common.five_folds(rows, key, args.seed)
            print(f"{arm}, {name} {aspect}: SRCC {over_folds(args, arm, name, folds)}", flush=True)


def long_prompts(args: argparse.Namespace) -> None:
    """AGIQA's prompts are short, so `FILLER` lengthens them. People rated the images against the short ones."""
    for place, pattern in (("before", f"{FILLER}, {{}}"), ("after", f"{{}}, {FILLER}")):
        for arm in ("default", "phrases"):
            folds = (
                [[row | {"prompt": pattern.format(row["prompt"])} for row in rows] for rows in fold]
                for fold in common.five_folds(common.agiqa(args, "mos_align"), "prompt", args.seed)
            )
            print(f"{arm}, filler {place} the prompt: SRCC {over_folds(args, arm, 'agiqa', folds)}", flush=True)


def over_folds(args: argparse.Namespace, arm: str, name: str, folds: Iterable[Sequence[common.Rows]]) -> str:
    values, images = [], [str(args.data.resolve() / name / "images")]
    for fold in folds:
        feedback = [({"kind": "rating"}, common.in_splits(*fold))]
        learner = common.first_learner(common.make_project(args, "features", feedback, images=images, **ARMS[arm]))
        task, test = learner.task, learner.task.rows_of(TEST)
        head = learner.fit(task.train, learner.tune(task.train, task.weight))
        values.append(main_metric(task, test, head.predict(learner.design, test)))
    return common.summary(values)


def speed(args: argparse.Namespace) -> None:
    """Into empty caches, with the scan, loading the model and any conversion."""
    seconds, images = {}, [str(args.data.resolve() / "clive" / "images")]
    for arm in ("default", "detail", "int8", "int8-detail"):
        shutil.rmtree(cache := args.work.resolve() / f"cache-{arm}", ignore_errors=True)
        config = common.make_project(args, "features", [], images=images, cache=str(cache), **ARMS[arm])
        started = time.perf_counter()
        count = run_stages(config, ["raw_images", "image_embeddings"])["image_embeddings"].metadata["computed"]
        seconds[arm] = time.perf_counter() - started
        ratio = seconds[arm] / seconds["default"]
        print(f"{arm}: {count / seconds[arm]:.1f} images/s, {ratio:.2f} times the default's time", flush=True)


if __name__ == "__main__":
    args = common.arguments(__doc__, [*ARMS, *(parts := {"long": long_prompts, "speed": speed})])
    for part in args.only:
        parts[part](args) if part in parts else accuracy(args, part)
