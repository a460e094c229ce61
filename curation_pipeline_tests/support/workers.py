"""Making sure that a test's few jobs reach the worker processes."""

from curation_pipeline.core.compute import bulk_results


def wait_for_worker_processes(monkeypatch):
    """Makes `map_in_processes` wait until its processes have started. Otherwise threads would do every job."""
    start_processes = bulk_results._JobRunner._start_processes

    def start_and_wait(runner):
        warm_up = start_processes(runner)
        warm_up.result()
        return warm_up

    monkeypatch.setattr(bulk_results._JobRunner, "_start_processes", start_and_wait)
