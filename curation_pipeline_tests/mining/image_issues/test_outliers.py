import numpy as np
import pytest

from curation_pipeline.core.store.cache import VectorCache
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.encoders.embeddings import Embeddings, View
from curation_pipeline.encoders.info import MID, POOLED
from curation_pipeline.encoders.spec import EncoderSpec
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
    found = isolation_scores(embeddings, ids)
    assert set(np.argsort(found)[-2:]) == {7, 2499}
    assert min(found[[7, -1]]) > 3 > np.quantile(found, 0.98)
