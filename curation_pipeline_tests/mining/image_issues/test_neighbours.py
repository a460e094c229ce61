import numpy as np

from curation_pipeline.feedback.arrays import component_numbers
from curation_pipeline.mining.image_issues import neighbours


def test_the_index_finds_the_pairs_that_an_exact_search_does_and_keeps_a_large_cluster_whole(monkeypatch):
    rng, count, copies = np.random.default_rng(0), 6000, 500
    vectors = rng.normal(size=(30, 64))[rng.integers(30, size=count)] + rng.normal(size=(count, 64))
    vectors[copies : 2 * copies] = vectors[:copies] + 0.2 * rng.normal(size=(copies, 64))
    vectors[-200:] = vectors[-1] + 0.05 * rng.normal(size=(200, 64))  # many more than any has neighbours
    order = rng.permutation(count)
    shuffled = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)[order]
    for max_exact in (count, 0):
        monkeypatch.setattr(neighbours, "_MAX_VECTORS_FOR_EXACT_SEARCH", max_exact)
        pairs = order[neighbours.nearest_pairs(shuffled.__getitem__, count, 2, 0.95)]
        cluster = component_numbers(count, *pairs.T)
        assert (cluster[:copies] == cluster[copies : 2 * copies]).mean() > 0.97
        assert len(set(cluster[-200:])) == 1
        assert len(set(cluster)) >= count - copies - 199
