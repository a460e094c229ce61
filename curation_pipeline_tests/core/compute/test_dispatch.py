"""What comes back from worker processes."""

import pytest

from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.compute.dispatch import map_on_workers
from curation_pipeline.core.config.compute import ComputeSettings
from curation_pipeline.core.progress import WarningHandler, log


@pytest.mark.slow
def test_a_workers_warning_reaches_this_process(monkeypatch):
    def setup(_):
        from curation_pipeline.core.progress import log

        log.warning("The device ran out of memory.")
        return sum

    warnings = []
    monkeypatch.setattr(log, "handlers", [WarningHandler(warnings.append)])
    with Accelerator(ComputeSettings(device="cpu", processes=1)) as accelerator:
        sums = map_on_workers(accelerator, setup, list(range(16)).__getitem__, 16, max_job_size=8)
        assert sorted(sums) == [28, 92]
    assert warnings == ["The device ran out of memory."]
