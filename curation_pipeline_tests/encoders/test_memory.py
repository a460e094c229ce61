import platform
import subprocess
import sys

import numpy as np
import pytest

from curation_pipeline.core.store.vectors import VectorSpace, pack_ids
from curation_pipeline.encoders.embeddings import View, prompt_id
from curation_pipeline.encoders.shard_writer import ShardWriter

FAULTS = """
import resource
from curation_pipeline.core.compute.heap import keeping_freed_memory

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    activations = [bytearray(b"x") * (16 << 20) for _ in range(6)]
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

with keeping_freed_memory():
    print(faults(), faults())
print(faults())
"""


def test_many_small_batches_make_one_shard_with_each_vector_under_its_id(tmp_path):
    space, ids = VectorSpace(tmp_path, {"view": "pooled"}), [prompt_id(str(number)) for number in range(300)]
    vectors = np.arange(600, dtype=np.float16).reshape(300, 2)
    with ShardWriter({View("pooled"): space}) as writer:
        for start in range(0, 300, 3):
            writer.add({View("pooled"): (ids[start : start + 3], vectors[start : start + 3])})
    assert len(space.shards) == 1
    assert np.array_equal(space.read(space.require(pack_ids(ids))), vectors)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_freed_memory_is_used_again_and_given_back_afterwards():
    first, again, afterwards = map(int, subprocess.check_output([sys.executable, "-c", FAULTS]).split())
    assert again < min(first, afterwards) / 4
