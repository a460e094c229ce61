"""Is embedding in bfloat16 on a CPU faithful? Compares its vectors, and the figures that they give, with float32's.

On a CPU without bfloat16 the arithmetic is simulated: the same values are rounded, and multiplied in float32.
"""

import argparse
import shutil
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import common
import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from release import CHECKOUT

from curation_pipeline import Project
from curation_pipeline.assets.graph import ASSETS, run_stages, store_for
from curation_pipeline.core.config.project import DEFAULT_ENCODER, ProjectConfig
from curation_pipeline.core.store.cache import VectorCache
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.encoders.asset_outputs import StoredEmbeddings
from curation_pipeline.encoders.cpu_tower import encode_images_quickly, has_quick_bfloat16
from curation_pipeline.encoders.embeddings import Embeddings, View
from curation_pipeline.encoders.spec import EncoderSpec

ENCODERS = [
    DEFAULT_ENCODER,
    "hf:google/siglip2-base-patch16-224",
    "hf:facebook/dinov2-small",
    "hf:google/vit-base-patch16-224",
    common.RESNET,
]
IMAGES_OF_EACH_SET = 4
VIEWS = ("pooled", "mid", "detail")
UP_TO_SCORES = list(ASSETS)[: list(ASSETS).index("image_scores") + 1]


def vectors(args: argparse.Namespace) -> None:
    """Prints each encoder's worst cosine to float32, on photographs, generated images and a blank one."""
    images = [Image.new("RGB", (500, 500), "white")]
    for name in ("clive", "agiqa"):
        paths = sorted((args.data / name / "images").iterdir())
        images += [Image.open(path).convert("RGB") for path in paths[:: len(paths) // IMAGES_OF_EACH_SET + 1]]
    for name in ENCODERS:
        encoder = EncoderSpec.side_by_side([name], Path(), detail=1).load()
        sheets = np.stack([encoder.preprocessing.sheet(image) for image in images])
        pixels = torch.from_numpy(sheets).permute(0, 3, 1, 2) / 255
        quick = encode_images_quickly(encoder, pixels, VIEWS)
        exact = encoder.encode_images(pixels, VIEWS)
        cosines = [f"{view} {F.cosine_similarity(quick[view], exact[view]).min():.5f}" for view in VIEWS]
        print(f"{name}, worst cosine: {', '.join(cosines)}", flush=True)


def clive(args: argparse.Namespace) -> None:
    rows = common.read_csv(args.data / "clive" / "labels.csv")
    compare_figures(args, "clive", [{"image": row["image"], "rating": float(row["rating"])} for row in rows])


def agiqa(args: argparse.Namespace) -> None:
    compare_figures(args, "agiqa", common.agiqa(args))


def compare_figures(args: argparse.Namespace, name: str, rows: common.Rows) -> None:
    """Runs a project on vectors in float32, in bfloat16, and half of each, as a project has after an upgrade."""

    def run(label: str, **settings: Any) -> ProjectConfig:
        images = [str(args.data.resolve() / name / "images")]
        config = common.make_project(args, f"{name}-{label}", [({"kind": "rating"}, rows)], images=images, **settings)
        run_stages(config, UP_TO_SCORES)
        return config

    in_float32 = run("float32", compute={"precision": "float32"})
    in_bfloat16 = run("bfloat16", cache=str(args.work.resolve() / "cache-bfloat16"))
    mixed_cache = args.work.resolve() / "cache-mixed"
    mix_vectors([in_float32, in_bfloat16], mixed_cache)
    mixed = run("mixed", cache=str(mixed_cache))

    wanted_figures = figures_of(in_float32)
    wanted_scores = scores_of(in_float32)
    for label, config in (("bfloat16", in_bfloat16), ("mixed", mixed)):
        largest_moves: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for (arm, split, metric), value in figures_of(config).items():
            move = abs(value - wanted_figures[arm, split, metric])
            largest_moves[arm][split] = max(largest_moves[arm][split], move)
        for arm, by_split in largest_moves.items():
            moves_text = ", ".join(f"{split} {move:.4f}" for split, move in by_split.items())
            print(f"{name}, {label}, the largest move of a figure of '{arm}': {moves_text}")
        moves = np.abs(scores_of(config) - wanted_scores) / wanted_scores.std()
        print(f"{name}, {label}: scores move by {moves.mean():.4f} of their spread, and {moves.max():.4f} at most")


def mix_vectors(configs: list[ProjectConfig], folder: Path) -> None:
    """Makes a cache that has the vectors of the images from each of these projects in turn."""
    shutil.rmtree(folder, ignore_errors=True)
    image_ids = sorted(set(Project(configs[0]).table("raw_images")["image_id"].to_pylist()))
    for number, config in enumerate(configs):
        source = store_for(config, "image_embeddings").load("image_embeddings", StoredEmbeddings).open()
        target = Embeddings(VectorCache(folder), source.info)
        ids = pack_ids(image_ids[number :: len(configs)])
        for view in map(View, source.info.image_views):
            space = source.space(view)
            target.space(view).add(ids, space.read(space.require(ids)))


def figures_of(config: ProjectConfig) -> dict[tuple[str, str, str], float]:
    """Returns the correlations and shares by arm, split and metric. RMSE is left out: its unit is the ratings'."""
    rows = Project(config).table("evaluation").to_pylist()
    unitless = [row for row in rows if row["value"] is not None and row["metric"] != "rmse"]
    return {(row["arm"], row["split"], row["metric"]): row["value"] for row in unitless}


def scores_of(config: ProjectConfig) -> np.ndarray:
    return Project(config).table("image_scores").sort_by("image_id")["score"].to_numpy()


if __name__ == "__main__":
    parts = {"vectors": vectors, "clive": clive, "agiqa": agiqa}
    args = common.arguments(__doc__, list(parts))
    if not has_quick_bfloat16():
        sys.path.append(str(CHECKOUT))
        from curation_pipeline_tests.support.bfloat16 import simulate_bfloat16

        print("This CPU has no bfloat16, so it is simulated.")
        simulate_bfloat16()
    for part in args.only:
        parts[part](args)
