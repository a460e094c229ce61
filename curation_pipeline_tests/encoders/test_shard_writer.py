import numpy as np

from curation_pipeline.core.store.vectors import VectorSpace, pack_ids
from curation_pipeline.encoders.embeddings import View, prompt_id
from curation_pipeline.encoders.shard_writer import ShardWriter


def test_many_small_batches_make_one_shard_with_each_vector_under_its_id(tmp_path):
    space, ids = VectorSpace(tmp_path, {"view": "pooled"}), [prompt_id(str(number)) for number in range(300)]
    vectors = np.arange(600, dtype=np.float16).reshape(300, 2)
    with ShardWriter({View("pooled"): space}) as writer:
        for start in range(0, 300, 3):
            writer.add({View("pooled"): (ids[start : start + 3], vectors[start : start + 3])})
    assert len(space.shards) == 1
    assert np.array_equal(space.read(space.require(pack_ids(ids))), vectors)
