"""The indexed search for near-duplicates, on sets with many more cells than it searches."""

import numpy as np
import pytest

from curation_pipeline.mining import duplicates
from curation_pipeline.store.vectors import pack_ids
from curation_pipeline_tests.reward.generated import stored


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.mark.parametrize("width", [64, 256])
def test_the_index_finds_the_pairs_that_an_exact_search_does_and_no_others(tmp_path, monkeypatch, width):
    rng, count, copies = np.random.default_rng(0), 12_000, 1000
    vectors = unit(rng.normal(size=(30, width))[rng.integers(30, size=count)] + rng.normal(size=(count, width)))
    vectors[copies : 2 * copies] = vectors[:copies] + rng.uniform(0.2, 0.45, (copies, 1)) * unit(
        rng.normal(size=(copies, width))
    )
    vectors[-200:] = vectors[-1]  # many more copies of one image than any has neighbours
    order = rng.permutation(count)
    embeddings, ids = stored(tmp_path, vectors)

    def clusters():
        return duplicates.duplicate_clusters(embeddings, pack_ids(ids)[order], 0.95)[np.argsort(order)]

    exact = clusters()
    monkeypatch.setattr(duplicates, "_MOST_EXACT", 0)
    found = clusters()
    due, joined = (own[:copies] == own[copies : 2 * copies] for own in (exact, found))
    assert 0.3 < due.mean() < 0.7
    assert joined[due].mean() > 0.97
    assert len(set(zip(found, exact, strict=True))) == len(set(found))
    assert len(set(found[-200:])) == 1
    np.testing.assert_array_equal(clusters(), found)
