"""The recall of the near-duplicate search, against an exact one, on generated vectors of the default encoder's width.

The background is clustered into topics of very unequal sizes. A tenth of the images are near-copies of others, with
cosines spread evenly about the threshold. Times are CPU seconds.
"""

import argparse
import hashlib
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from scale import ENCODER

from curation_pipeline.encoders.info import POOLED
from curation_pipeline.encoders.views import Embeddings, View
from curation_pipeline.mining.duplicates import CentredVectors, duplicate_clusters
from curation_pipeline.store.cache import VectorCache
from curation_pipeline.store.vectors import pack_ids

THRESHOLD, SPREAD, TOPICS, SHARD, MOST_EXACT = 0.95, 0.04, 300, 10_000, 100_000


def generate(embeddings: Embeddings, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted ids, and the planted pairs [n, 2] as indices into them."""
    torch.manual_seed(0)
    strength = torch.arange(1.0, ENCODER.pooled_dim + 1) ** -0.4  # as in real encoders, a few directions dominate

    def directions(number: int) -> torch.Tensor:
        return F.normalize(torch.randn(number, ENCODER.pooled_dim) * strength, dim=1)

    ids = pack_ids(hashlib.sha256(b"%d" % number).hexdigest() for number in range(count))
    shared, topics, planted = directions(1), directions(TOPICS), []
    for start in range(0, count, SHARD):
        size = min(SHARD, count - start)
        topic, copies = torch.multinomial(1 / torch.arange(1.0, TOPICS + 1), size, replacement=True), size // 10
        vectors = F.normalize(topics[topic] + directions(size), dim=1)
        originals, away = vectors[:copies], directions(copies)
        away = F.normalize(away - (away * originals).sum(1, keepdim=True) * originals, dim=1)
        cosine = THRESHOLD + SPREAD * (2 * torch.rand(copies, 1) - 1)
        vectors[size - copies :] = cosine * originals + (1 - cosine**2).sqrt() * away
        embeddings.space(View(POOLED)).add(ids[start : start + size], (vectors + shared).numpy())
        planted.append(start + np.arange(copies)[:, None] + [0, size - copies])
    order = np.argsort(ids)
    return ids[order], np.argsort(order)[np.concatenate(planted)]


def exact_pairs(vectors: torch.Tensor) -> np.ndarray:
    found = []
    for start in range(0, len(vectors), 500):
        pairs = np.argwhere((vectors[start : start + 500] @ vectors[start:].T).numpy() >= THRESHOLD) + start
        found.append(pairs[pairs[:, 0] < pairs[:, 1]])
    return np.concatenate(found)


def measure(embeddings: Embeddings, count: int) -> None:
    ids, pairs = generate(embeddings, count)
    started = time.process_time()
    cluster = duplicate_clusters(embeddings, ids, THRESHOLD)
    seconds, peak = time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    vectors, truth = CentredVectors(embeddings, ids), "planted"
    if count <= MOST_EXACT:
        pairs, truth = exact_pairs(vectors.read(np.arange(count))), "exactly found"
    cosine = (vectors.read(pairs[:, 0]) * vectors.read(pairs[:, 1])).sum(1).numpy()
    joined, due = cluster[pairs[:, 0]] == cluster[pairs[:, 1]], cosine >= THRESHOLD
    needless = np.setdiff1d(np.flatnonzero(np.bincount(cluster)[cluster] > 1), pairs[due])
    print(
        f"{count:,} images: {seconds:.1f} s, peak so far {peak:.2f} GB. Recall {joined[due].mean():.4f} of "
        f"{due.sum():,} {truth} pairs, and {joined[due & (cosine < THRESHOLD + 0.01)].mean():.4f} within 0.01 of the "
        f"threshold. {len(needless)} other images are in clusters.",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", nargs="+", type=int, default=[100_000, 1_000_000])
    for count in parser.parse_args().counts:
        with tempfile.TemporaryDirectory() as folder:
            measure(Embeddings(VectorCache(Path(folder)), ENCODER), count)


if __name__ == "__main__":
    main()
