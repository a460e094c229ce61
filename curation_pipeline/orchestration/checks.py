"""Each check that `curation_pipeline.assets.checks` declares, as a Dagster asset check of one project.

A check tests the output of an *asset*, or step of the pipeline, as for too many rejected images.
"""

from collections.abc import Iterator

import dagster as dg

from curation_pipeline.assets.checks import Check, project_checks
from curation_pipeline.assets.graph import ASSETS
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.orchestration.assets import asset_key
from curation_pipeline.orchestration.reporting import plain_failures
from curation_pipeline.orchestration.resources import resource_key


def build_checks(config: ProjectConfig) -> list[dg.AssetChecksDefinition]:
    """Returns a Dagster asset check for each of the project's checks."""
    return [_build_check(config, check) for check in project_checks(config)]


def _build_check(config: ProjectConfig, check: Check) -> dg.AssetChecksDefinition:
    """Wraps a check for Dagster. It judges its asset's latest output, and passes, warns, or stops the run."""
    io_manager_key = resource_key(config, ASSETS[check.asset].io_manager_name)
    resource_keys = {io_manager_key}
    if check.may_block:
        # The project's resource is what tells the webhook, when a check that fails has a process of its own.
        resource_keys.add(resource_key(config, "project"))

    @dg.asset_check(  # type: ignore[arg-type]
        asset=asset_key(config, check.asset),
        name=check.name,
        description=check.description,
        blocking=check.may_block,
        required_resource_keys=resource_keys,
    )
    def run(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        store = getattr(context.resources, io_manager_key).store
        with plain_failures():
            level, message = check.evaluate(store.load(check.asset))
        if level == "warn":
            context.log.warning(message)
        severity = dg.AssetCheckSeverity.ERROR if level == "block" else dg.AssetCheckSeverity.WARN
        yield dg.AssetCheckResult(passed=level == "pass", severity=severity, description=message)
        if level == "block":  # Dagster's own error would name the check, but not its reason
            raise dg.Failure(f"The check {check.name} stops the run: {message}", allow_retries=False)

    return run
