"""Asset checks."""

from collections.abc import Iterator

import dagster as dg

from curation_pipeline.assets.checks import Check, project_checks
from curation_pipeline.assets.graph import ASSETS
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.orchestration.assets import asset_key
from curation_pipeline.orchestration.reporting import plain_failures
from curation_pipeline.orchestration.resources import resource_key


def build_checks(config: ProjectConfig) -> list[dg.AssetChecksDefinition]:
    return [_bind(config, check) for check in project_checks(config)]


def _bind(config: ProjectConfig, check: Check) -> dg.AssetChecksDefinition:
    io_manager = resource_key(config, ASSETS[check.asset].io_manager_name)

    @dg.asset_check(  # type: ignore[arg-type]
        asset=asset_key(config, check.asset),
        name=check.name,
        description=check.description,
        blocking=check.may_block,
        # The project's resource is what tells the webhook, when a check that fails has a process of its own.
        required_resource_keys={io_manager, *([resource_key(config, "project")] if check.may_block else [])},
    )
    def run(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        with plain_failures():
            level, message = check.evaluate(getattr(context.resources, io_manager).store.load(check.asset))
        if level == "warn":
            context.log.warning(message)
        severity = dg.AssetCheckSeverity.ERROR if level == "block" else dg.AssetCheckSeverity.WARN
        yield dg.AssetCheckResult(passed=level == "pass", severity=severity, description=message)
        if level == "block":  # Dagster's own error would name the check, but not its reason
            raise dg.Failure(f"The check {check.name} stops the run: {message}", allow_retries=False)

    return run
