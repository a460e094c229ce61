"""What is stale, and why. Lists files, but reads none and loads no model."""

from curation_pipeline.stages.graph import STAGES
from curation_pipeline.stages.run import Run


def stale_assets(run: Run) -> dict[str, list[str]]:
    """The reasons for each asset, in the graph's order. None means that it is up to date."""
    latest = {name: run.work.latest(name) for name in STAGES}
    reasons: dict[str, list[str]] = {}
    for name, stage in STAGES.items():
        if (output := latest[name]) is None:
            damaged = (run.work.path / name / "latest.json").exists()
            reasons[name] = ["its files are damaged" if damaged else "it has not been materialized"]
            continue
        now = stage.made_from(
            run, {upstream: found.version for upstream in stage.inputs if (found := latest[upstream])}
        )
        reasons[name] = [f"{what} changed" for what, version in now.items() if output.made_from.get(what) != version]
        if not reasons[name]:
            reasons[name] = [f"{upstream} is stale" for upstream in stage.inputs if reasons[upstream]][:1]
    return reasons
