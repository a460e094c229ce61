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


def random_directions(count):
    vectors = np.random.default_rng(0).normal(size=(count, 16)).astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def pairs_from_index(monkeypatch, vectors):
    monkeypatch.setattr(neighbours, "_MAX_VECTORS_FOR_EXACT_SEARCH", 0)
    return set(map(tuple, neighbours.nearest_pairs(vectors.__getitem__, len(vectors), 2, 0.5).tolist()))


def test_an_index_that_searches_all_its_cells_gives_exactly_the_nearest_earlier_vectors(monkeypatch):
    vectors = random_directions(1200)  # four cells
    cosines = np.tril(vectors @ vectors.T, -1)
    nearest = np.argsort(-cosines)[:, :2]
    expected = {(row, column) for row in range(1200) for column in nearest[row] if cosines[row, column] >= 0.5}
    assert pairs_from_index(monkeypatch, vectors) == expected


def test_a_few_more_vectors_leave_the_earlier_pairs_as_they_were(monkeypatch):
    vectors = random_directions(6010)
    assert pairs_from_index(monkeypatch, vectors[:6000]) < pairs_from_index(monkeypatch, vectors)


def test_more_copies_than_are_compared_with_one_vector_still_form_one_cluster(monkeypatch):
    monkeypatch.setattr(neighbours, "_MAX_EARLIER_MEMBERS", 20)
    pairs = np.array(list(pairs_from_index(monkeypatch, random_directions(1).repeat(3000, axis=0))))
    assert len(set(component_numbers(3000, *pairs.T))) == 1
