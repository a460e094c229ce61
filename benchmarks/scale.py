"""Losses, review and selection on generated ratings, one for each image, with the default encoder's feature width.

A million need 22 GB of free disk. A tenth of the ratings are replaced at random.
"""

import argparse
import hashlib
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import synthetic
import torch

from curation_pipeline.assets.engine.run import Run
from curation_pipeline.assets.graph import run_stages, store_for
from curation_pipeline.core.config.loading import load_config
from curation_pipeline.core.store.schemas import DETAILS_TABLE
from curation_pipeline.core.store.values import Tables
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.encoders.asset_outputs import EmbeddingsResult
from curation_pipeline.encoders.embeddings import Embeddings, View
from curation_pipeline.encoders.info import MID, POOLED, EncoderInfo
from curation_pipeline.encoders.preprocessing import Preprocessing
from curation_pipeline.feedback.judgements import JUDGEMENTS_SCHEMA

ASSETS = ("sample_losses", "review_queue", "hard_subset")
SHARD, FACTORS = 3125, 48
ENCODER = EncoderInfo(
    name="generated",
    weights="generated",
    untrained=True,
    preprocessing=Preprocessing(
        resize=(224, 224), crop=(224, 224), fit="squash", interpolation="bicubic", mean=(0.5,) * 3, std=(0.5,) * 3
    ),
    pooled_dim=768,
    mid_dim=9216,
    patch_dim=1536,
    grid=(14, 14),
    logit_scale=None,
)


def generate(folder: Path, count: int) -> None:
    """Publishes the stages' inputs as if images had been embedded."""
    torch.manual_seed(0)
    run, rng = Run(load_config(synthetic.write_project(folder, [0]))), np.random.default_rng(0)
    ids, embeddings = [hashlib.sha256(b"%d" % n).hexdigest() for n in range(count)], Embeddings(run.cache, ENCODER)
    width, factors = ENCODER.pooled_dim + ENCODER.mid_dim, torch.randn(count, FACTORS)
    mixing, noise = torch.randn(FACTORS, width) / FACTORS**0.5, torch.randn(SHARD, width)
    for start in range(0, count, SHARD):
        shard_factors = factors[start : start + SHARD]
        vectors = torch.addmm(noise[: len(shard_factors)].roll(start // SHARD, 1), shard_factors, mixing).half()
        for view, part in zip((POOLED, MID), vectors.split([ENCODER.pooled_dim, ENCODER.mid_dim], 1), strict=True):
            embeddings.space(View(view)).add(pack_ids(ids[start : start + SHARD]), part.contiguous().numpy())
    ratings = factors[:, :9].sum(1).numpy() / 3 + rng.normal(0, 0.3, count)
    ratings = np.where(rng.random(count) < 0.1, rng.permutation(ratings), ratings)
    same = {
        "kind": "rating",
        "aspect": "reward",
        "source": "ratings.csv",
        "split": "train",
        "status": "ok",
        "weight": 1.0,
    }
    columns = {name: pa.repeat(same.get(name), count) for name in JUDGEMENTS_SCHEMA.names}
    columns |= {"sample_id": ids, "group": ids, "row": np.arange(count), "image_ids": [[i] for i in ids]}
    columns |= {"label": [f"{rating:.3f}" for rating in ratings], "target": ratings[:, None].tolist()}
    nothing = pa.table({"image_id": pa.array([], pa.string())})
    details = {DETAILS_TABLE: pa.table({"paths": columns["image_ids"]})}
    for asset, value in {
        "raw_images": Tables(nothing),
        "judgements": Tables(pa.table(columns, JUDGEMENTS_SCHEMA), beside=details),
        "image_embeddings": EmbeddingsResult(nothing, embeddings),
        "prompt_embeddings": EmbeddingsResult(nothing),
    }.items():
        store = store_for(run.config, asset)
        store.publish(store.serialise(asset, value))


def measure(folder: Path) -> tuple[float, float, str]:
    started = time.perf_counter()
    outputs = run_stages(load_config(folder), ASSETS)
    parts = ", ".join(f"{name} {output.metadata['seconds']:.0f} s" for name, output in outputs.items())
    flagged = outputs["review_queue"].metadata["flagged"]
    return (
        time.perf_counter() - started,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
        f"{parts}; {flagged:,} flagged",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", nargs="+", type=int, default=[100_000, 1_000_000])
    first = None
    for count in parser.parse_args().counts:
        # Each task gets a fresh process, so that the peak is the stages' own.
        pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
        with tempfile.TemporaryDirectory() as folder, pool:
            pool.submit(generate, Path(folder), count).result()
            seconds, peak, parts = pool.submit(measure, Path(folder)).result()
        first = first or seconds
        print(
            f"{count:,} judgements: {seconds:.0f} s ({seconds / first:.1f} times the first), "
            f"peak {peak:.2f} GB ({parts})",
            flush=True,
        )


if __name__ == "__main__":
    main()
