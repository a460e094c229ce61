"""A software-defined asset for each stage of a project."""

import warnings

import dagster as dg

from curation_pipeline.config.project import ProjectConfig
from curation_pipeline.orchestration.io_managers import plain_failures
from curation_pipeline.orchestration.overrides import override_schema
from curation_pipeline.orchestration.resources import logging_to, resource_key
from curation_pipeline.stages.graph import STAGES, Stage, Step
from curation_pipeline.stages.run import code_version
from curation_pipeline.store.workdir import Output


def asset_key(config: ProjectConfig, name: str) -> dg.AssetKey:
    return dg.AssetKey([config.key_prefix, name])


def build_assets(config: ProjectConfig) -> list[dg.AssetsDefinition]:
    return [_build_asset(config, name, stage) for name, stage in STAGES.items()]


def _build_asset(config: ProjectConfig, name: str, stage: Stage) -> dg.AssetsDefinition:
    project = resource_key(config, "project")

    @dg.asset(
        key=asset_key(config, name),
        description=stage.description,
        group_name=config.key_prefix,
        ins={upstream: dg.AssetIn(asset_key(config, upstream)) for upstream in stage.inputs},
        deps=[asset_key(config, upstream) for upstream in stage.after],
        io_manager_key=resource_key(config, stage.stores),
        required_resource_keys={project},
        config_schema=override_schema(getattr(config, stage.overrides)) if stage.overrides else None,
        code_version=code_version()[:16],
        pool="gpu" if stage.uses_device else None,
    )
    def asset(context: dg.AssetExecutionContext, **inputs: Output) -> dg.Output[Output]:
        step = Step(getattr(context.resources, project), inputs, context.op_execution_context.op_config or {})
        with logging_to(context.log), plain_failures():
            return _report(context, stage(step))

    return asset


def _report(context: dg.AssetExecutionContext, output: Output) -> dg.Output[Output]:
    counts = ", ".join(f"{output.metadata[name]:,} {name}" for name in ("computed", "reused", "rejected"))
    context.log.info(f"{output.asset}: {counts}. {output.metadata.get('note', '')}".strip())
    shown = {name: value for name, value in output.metadata.items() if value != ""}
    shown |= {name: dg.MetadataValue.md(shown[name]) for name in ("summary", "preview") if name in shown}
    shown = {name: shown[name] for name in sorted(shown, key=lambda name: name != "summary")}
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        return dg.Output(output, metadata=shown, data_version=dg.DataVersion(output.version))
