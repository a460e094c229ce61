"""How well the encoder's cosine matches images with their prompts, both ways."""

import numpy as np
import torch.nn.functional as F

from curation_pipeline.encoders.embeddings import Embeddings
from curation_pipeline.encoders.info import POOLED, TEXT
from curation_pipeline.reward.figures.intervals import Figure, bootstrap
from curation_pipeline.reward.heads.cached_views import CachedViews
from curation_pipeline.reward.heads.features import FeatureLayout
from curation_pipeline.reward.tasks.items import Items

_MOST_ITEMS = 5000


def retrieval_figures(embeddings: Embeddings, items: Items, among: np.ndarray, resamples: int) -> list[Figure]:
    among = np.random.default_rng(0).permutation(among[items.prompt[among] >= 0])[:_MOST_ITEMS]
    _, first_of_prompt, prompt = np.unique(items.prompt[among], return_index=True, return_inverse=True)
    if len(first_of_prompt) < 2:
        return []
    _, first_of_image, image = np.unique(items.image_ids[among], return_index=True, return_inverse=True)
    views = CachedViews(embeddings, items, FeatureLayout((POOLED, TEXT), {}, 1, 1)).read(among)
    images, texts = (
        F.normalize(views[v][rows].float(), dim=1) for v, rows in ((POOLED, first_of_image), (TEXT, first_of_prompt))
    )
    similarity = (images @ texts.T).numpy()
    matches = np.zeros(similarity.shape, bool)
    matches[image, prompt] = True
    figures = []
    for name, ranks, groups in (
        ("image_to_prompt", best_ranks(similarity, matches), prompt[first_of_image]),
        ("prompt_to_image", best_ranks(similarity.T, matches.T), np.arange(len(texts))),
    ):
        found = bootstrap(lambda rows, ranks=ranks: rank_metrics(ranks[rows]), groups, resamples)  # type: ignore[misc]
        figures += [figure._replace(metric=f"{name}_{figure.metric}") for figure in found]
    return figures


def best_ranks(similarity: np.ndarray, matches: np.ndarray) -> np.ndarray:
    """For each query, the rank from 1 of its best match. A tie with a wrong candidate counts against it."""
    best = np.where(matches, similarity, -np.inf).max(1, keepdims=True)
    return 1 + ((similarity >= best) & ~matches).sum(1)


def rank_metrics(ranks: np.ndarray) -> dict[str, float]:
    recalls = {f"recall_at_{k}": float((ranks <= k).mean()) for k in (1, 5, 10)}
    return recalls | {"mean_rank": float(ranks.mean()), "median_rank": float(np.median(ranks))}
