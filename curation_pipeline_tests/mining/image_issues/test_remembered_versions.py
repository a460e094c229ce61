"""What the search for versions remembers never changes what it finds."""

import numpy as np
import pytest

from curation_pipeline.core.config.mining import ReviewSettings
from curation_pipeline.core.store.cache import VectorCache
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.mining.image_issues.measure_cache import CachedMeasures, open_measure_spaces
from curation_pipeline.mining.image_issues.measures import measure_image
from curation_pipeline.mining.image_issues.versions import version_clusters
from curation_pipeline_tests.support.pictures import VERSIONS, drawing


@pytest.mark.slow
def test_clusters_are_those_of_a_fresh_search_as_versions_come_and_go(tmp_path):
    rng = np.random.default_rng(0)
    pictures = [make(drawing(scene), rng) for scene in range(8) for make in VERSIONS.values()]
    ids = pack_ids(rng.bytes(32).hex() for _ in pictures)
    spaces = open_measure_spaces(VectorCache(tmp_path))
    for space, measures in zip(spaces, zip(*map(measure_image, pictures), strict=True), strict=True):
        space.add(ids, np.array(measures, np.float16))
    measured = CachedMeasures(*spaces, computed=set(), failures={})
    min_similarity = ReviewSettings().duplicate_cosine

    is_present = np.zeros(len(ids), bool)
    for step, change_count in enumerate((30, 1, 5, 10, 5)):
        is_present[rng.permutation(len(ids))[:change_count]] ^= True
        present_ids = np.sort(ids[is_present])
        remembered = version_clusters(measured, present_ids, min_similarity, tmp_path / "memo")
        fresh = version_clusters(measured, present_ids, min_similarity, tmp_path / f"fresh {step}")
        np.testing.assert_array_equal(remembered, fresh)
        assert 1 < len(set(fresh)) < len(fresh) / 2
