"""What several tests of orchestration share."""

import time

from curation_pipeline.assets.engine.run import Run
from curation_pipeline.assets.engine.staleness import file_versions
from curation_pipeline.assets.graph import ASSETS
from curation_pipeline.orchestration.file_listing import FileListing


def change_a_rating(box):
    box.edit("rating.csv", lambda rows: [rows[0] | {"rating": float(rows[0]["rating"]) + 0.05}, *rows[1:]])


def sensor_ticks(instance, project):
    """What each finished tick of the project's sensor said, oldest first."""
    states = [state for state in instance.all_instigator_state() if state.instigator_name == f"{project}_changes"]
    ticks = [tick for state in states for tick in instance.get_ticks(state.instigator_origin_id, state.selector_id)]
    return [
        f"FAILURE {tick.error.to_string()}" if tick.error else tick.skip_reason or "launched"
        for tick in reversed(ticks)
        if tick.status.value != "STARTED"
    ]


def list_in_this_process(config, since, seconds):
    """Stands in for `wait_for_listing`, which starts a process each time. test_file_listing.py has the real one."""
    return FileListing(started=time.time(), versions=file_versions(ASSETS, Run(config)))
