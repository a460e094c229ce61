import numpy as np
import pytest

from curation_pipeline.feedback.arrays import component_numbers
from curation_pipeline.feedback.memo import Memo
from curation_pipeline.mining.image_issues import neighbours


@pytest.fixture
def memo(tmp_path):
    return Memo(tmp_path, "code")


def test_the_index_finds_the_pairs_that_an_exact_search_does_and_keeps_a_large_cluster_whole(monkeypatch, memo):
    rng, count, copies = np.random.default_rng(0), 6000, 500
    vectors = rng.normal(size=(30, 64))[rng.integers(30, size=count)] + rng.normal(size=(count, 64))
    vectors[copies : 2 * copies] = vectors[:copies] + 0.2 * rng.normal(size=(copies, 64))
    vectors[-200:] = vectors[-1] + 0.05 * rng.normal(size=(200, 64))  # many more than any has neighbours
    order = rng.permutation(count)
    shuffled = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)[order]
    for max_exact in (count, 0):
        monkeypatch.setattr(neighbours, "_MAX_VECTORS_FOR_EXACT_SEARCH", max_exact)
        pairs = order[neighbours.nearest_pairs(shuffled.__getitem__, np.arange(count), 2, 0.95, memo)]
        cluster = component_numbers(count, *pairs.T)
        assert (cluster[:copies] == cluster[copies : 2 * copies]).mean() > 0.97
        assert len(set(cluster[-200:])) == 1
        assert len(set(cluster)) >= count - copies - 199


def random_directions(count):
    vectors = np.random.default_rng(0).normal(size=(count, 16)).astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def pairs_among(vectors, keys, memo, min_cosine=0.5):
    """The pairs that are found among the vectors at the rows `keys`, as indices into `keys`."""
    return set(map(tuple, neighbours.nearest_pairs(vectors[keys].__getitem__, keys, 2, min_cosine, memo).tolist()))


def pairs_by_brute_force(vectors, min_cosine):
    """Each vector with its two nearest earlier ones, and its two nearest later ones."""
    cosines = vectors.astype(float) @ vectors.T
    pairs = set()
    for side in (np.tril(cosines, -1), np.triu(cosines, 1)):
        for row, nearest in enumerate(np.argsort(-side)[:, :2]):
            pairs |= {(row, column) for column in nearest if side[row, column] >= min_cosine}
    return pairs


@pytest.mark.parametrize("min_cosine", [0.3, 0.7])
def test_the_exact_search_stays_exact_as_vectors_come_and_go(monkeypatch, memo, min_cosine):
    monkeypatch.setattr(neighbours, "_ROWS_PER_BLOCK", 64)
    rng, vectors = np.random.default_rng(0), random_directions(400)
    is_present = np.arange(400) < 2
    for change_count in (0, 300, 1, 10, 0, 3, 200, 10):
        is_present[rng.permutation(400)[:change_count]] ^= True
        keys = np.flatnonzero(is_present)
        assert pairs_among(vectors, keys, memo, min_cosine) == pairs_by_brute_force(vectors[keys], min_cosine)


def test_ten_more_vectors_are_not_a_new_exact_search(monkeypatch, memo):
    vectors = random_directions(2000)
    pairs_among(vectors, np.flatnonzero(np.arange(2000) % 200), memo)
    compared = []
    nearest_earlier = neighbours._nearest_earlier

    def counting(cosines, *others):
        compared.append(cosines.size)
        return nearest_earlier(cosines, *others)

    monkeypatch.setattr(neighbours, "_nearest_earlier", counting)
    pairs_among(vectors, np.arange(2000), memo)
    assert sum(compared) < 0.1 * 2000**2


def pairs_from_index(monkeypatch, vectors):
    monkeypatch.setattr(neighbours, "_MAX_VECTORS_FOR_EXACT_SEARCH", 0)
    return pairs_among(vectors, np.arange(len(vectors)), memo=None)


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
