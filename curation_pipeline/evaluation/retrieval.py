"""Retrieval: how well the encoder's cosine similarity, with no head, matches images with their prompts."""

import numpy as np
import torch.nn.functional as F

from curation_pipeline.encoders.embeddings import Embeddings
from curation_pipeline.encoders.info import POOLED, TEXT
from curation_pipeline.reward.figures.intervals import Figure, bootstrap
from curation_pipeline.reward.figures.resampled import one_at_a_time
from curation_pipeline.reward.heads.cached_views import CachedViews
from curation_pipeline.reward.heads.features import FeatureLayout
from curation_pipeline.reward.tasks.items import Items

_MAX_ITEMS = 5000  # since every image is compared with every prompt


def retrieval_figures(embeddings: Embeddings, items: Items, indices: np.ndarray, resamples: int) -> list[Figure]:
    """Returns recalls and ranks, with intervals, for finding each image's prompt, and each prompt's image.

    The list is empty if the items have fewer than two different prompts.

    Args:
        embeddings: The cached vectors of the images and prompts.
        items: Images, each under a prompt or none.
        indices: [n] into `items`, of those that take part. Those with no prompt are skipped, and very many are sampled.
        resamples: How many bootstrap resamples an interval takes.
    """
    prompted = indices[items.prompt[indices] >= 0]
    sampled = np.random.default_rng(0).permutation(prompted)[:_MAX_ITEMS]
    _, first_with_prompt, prompt_of_item = np.unique(items.prompt[sampled], return_index=True, return_inverse=True)
    if len(first_with_prompt) < 2:
        return []
    _, first_with_image, image_of_item = np.unique(items.image_ids[sampled], return_index=True, return_inverse=True)

    vectors = CachedViews(embeddings, items, FeatureLayout((POOLED, TEXT), {}, 1, 1)).read(sampled)
    image_vectors = F.normalize(vectors[POOLED][first_with_image].float(), dim=1)
    prompt_vectors = F.normalize(vectors[TEXT][first_with_prompt].float(), dim=1)
    similarity = (image_vectors @ prompt_vectors.T).numpy()  # [images, prompts]
    is_match = np.zeros(similarity.shape, bool)
    is_match[image_of_item, prompt_of_item] = True

    # In both directions, the bootstrap resamples whole prompts.
    image_units = prompt_of_item[first_with_image]
    prompt_units = np.arange(len(prompt_vectors))
    return [
        *_figures_of_ranks("image_to_prompt", best_ranks(similarity, is_match), image_units, resamples),
        *_figures_of_ranks("prompt_to_image", best_ranks(similarity.T, is_match.T), prompt_units, resamples),
    ]


def best_ranks(similarity: np.ndarray, is_match: np.ndarray) -> np.ndarray:
    """Returns [queries]: the rank, from 1, of each query's best match. A tie with a wrong candidate counts against it.

    Both arrays are [queries, candidates].
    """
    best_match = np.where(is_match, similarity, -np.inf).max(1, keepdims=True)
    is_wrong_and_ahead = (similarity >= best_match) & ~is_match
    return 1 + is_wrong_and_ahead.sum(1)


def rank_metrics(ranks: np.ndarray) -> dict[str, float]:
    """Returns the recall at 1, 5 and 10, and the mean and median, of `ranks` [queries]."""
    recalls = {f"recall_at_{k}": float((ranks <= k).mean()) for k in (1, 5, 10)}
    return recalls | {"mean_rank": float(ranks.mean()), "median_rank": float(np.median(ranks))}


def _figures_of_ranks(direction: str, ranks: np.ndarray, units: np.ndarray, resamples: int) -> list[Figure]:
    """Returns the `rank_metrics` with their intervals, each with the direction in front of its name.

    `ranks` and `units` are [queries]. The bootstrap resamples together the queries that have the same unit.
    """
    figures = bootstrap(one_at_a_time(lambda drawn: rank_metrics(ranks[drawn])), units, resamples)
    return [figure._replace(metric=f"{direction}_{figure.metric}") for figure in figures]
