import numpy as np
import pytest
import torch

from curation_pipeline.core.store.cache import VectorCache
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.encoders.embeddings import Embeddings, View
from curation_pipeline.encoders.info import MID, POOLED
from curation_pipeline.encoders.spec import EncoderSpec
from curation_pipeline.mining.image_issues import outliers
from curation_pipeline.mining.image_issues.outliers import isolation_scores


@pytest.mark.parametrize("view", [POOLED, MID])
def test_an_image_that_is_far_from_all_others_in_either_view_is_an_outlier(resnet, tmp_path, view):
    info = EncoderSpec.parse(resnet, tmp_path).load().info
    embeddings, rng = Embeddings(VectorCache(tmp_path), info), np.random.default_rng(0)
    ids = np.sort(pack_ids(rng.bytes(32).hex() for _ in range(2500)))
    for name in (POOLED, MID):
        vectors = rng.normal(size=(5, 900))[rng.integers(5, size=len(ids))] + rng.normal(size=(len(ids), 900))
        vectors[[7, -1]] = rng.normal(size=(2, 900)) if name == view else vectors[[7, -1]]
        embeddings.space(View(name)).add(ids, vectors)
    found = isolation_scores(embeddings, ids, tmp_path / "memo")
    assert set(np.argsort(found)[-2:]) == {7, 2499}
    assert min(found[[7, -1]]) > 3 > np.quantile(found, 0.98)


class RandomVectors:
    """Stands in for `Embeddings`: random vectors for some ids, in a real cache."""

    def __init__(self, folder, ids, encoder="one"):
        cache, rng = VectorCache(folder), np.random.default_rng(list(encoder.encode()))
        self.spaces = {name: cache.space({"view": name, "encoder": encoder}) for name in (POOLED, MID)}
        for space in self.spaces.values():
            space.add(ids, rng.normal(size=(len(ids), 24)))

    def space(self, view):
        return self.spaces[view.name]


@pytest.fixture
def ids(monkeypatch):
    """A thousand sorted ids, of which the first 256 are references."""
    monkeypatch.setattr(outliers, "MAX_REFERENCE_IMAGES", 256)
    rng = np.random.default_rng(0)
    return np.sort(pack_ids(rng.bytes(32).hex() for _ in range(1000)))


def test_remembered_scores_are_those_of_a_fresh_search_as_images_come_and_go(tmp_path, ids):
    rng, embeddings = np.random.default_rng(0), RandomVectors(tmp_path, ids)
    is_present = np.zeros(len(ids), bool)
    for step, change_count in enumerate((100, 700, 1, 10, 0, 3, 300, 10)):
        is_present[rng.permutation(len(ids))[:change_count]] ^= True
        remembered = isolation_scores(embeddings, ids[is_present], tmp_path / "memo")
        fresh = isolation_scores(embeddings, ids[is_present], tmp_path / f"fresh {step}")
        np.testing.assert_allclose(remembered, fresh, atol=1e-4)


def test_nothing_is_kept_from_another_encoder_or_once_a_former_reference_has_left_the_cache(tmp_path, ids):
    isolation_scores(RandomVectors(tmp_path / "first", ids), ids, tmp_path / "memo")
    for name, kept_ids in (("other", ids), ("cleaned", ids[1:])):
        embeddings = RandomVectors(tmp_path / name, kept_ids, encoder="other")
        remembered = isolation_scores(embeddings, kept_ids, tmp_path / "memo")
        np.testing.assert_array_equal(remembered, isolation_scores(embeddings, kept_ids, tmp_path / f"fresh {name}"))


def test_a_new_reference_has_only_the_images_near_it_measured_again(tmp_path, ids, monkeypatch):
    embeddings = RandomVectors(tmp_path, ids)
    isolation_scores(embeddings, ids[1:], tmp_path / "memo")
    measured = []
    topk = torch.Tensor.topk
    monkeypatch.setattr(torch.Tensor, "topk", lambda cosines, k: measured.append(len(cosines)) or topk(cosines, k))
    isolation_scores(embeddings, ids, tmp_path / "memo")
    assert 0 < sum(measured) < 0.2 * 2 * len(ids)  # in each view, about 15 in 256 for either changed reference
