"""What several tests of orchestration share."""

# For tests that need a run, but none of its comparisons.
QUICK_EVALUATION = {"compare": False, "bootstrap": 20}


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
