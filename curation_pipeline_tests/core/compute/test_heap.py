import platform
import subprocess
import sys

import pytest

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


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_freed_memory_is_used_again_and_given_back_afterwards():
    first, again, afterwards = map(int, subprocess.check_output([sys.executable, "-c", FAULTS]).split())
    assert again < min(first, afterwards) / 4
