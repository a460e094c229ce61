"""Each declared asset as a Dagster asset of one project."""

import warnings
from functools import partial
from typing import Any

import dagster as dg

from curation_pipeline.assets.engine.declaration import Asset
from curation_pipeline.assets.engine.step import run_step
from curation_pipeline.assets.engine.versions import code_version
from curation_pipeline.assets.graph import ASSETS
from curation_pipeline.assets.single_read import single_read_jobs
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.orchestration.io_managers import OPTIONAL
from curation_pipeline.orchestration.overrides import override_schema
from curation_pipeline.orchestration.reporting import logging_to, plain_failures, shown_metadata
from curation_pipeline.orchestration.resources import resource_key

GPU_POOL = "gpu"


def asset_key(config: ProjectConfig, name: str) -> dg.AssetKey:
    return dg.AssetKey([config.key_prefix, name])


def build_assets(config: ProjectConfig) -> list[dg.AssetsDefinition]:
    return [_bind(config, asset) for asset in ASSETS.values()]


def _selected(config: ProjectConfig, context: dg.AssetExecutionContext) -> set[str]:
    """The project's assets in this run."""
    in_job, chosen = context.job_def.asset_layer.selected_asset_keys, context.run.asset_selection
    return {name for name in ASSETS if asset_key(config, name) in (chosen or in_job)}


def _bind(config: ProjectConfig, asset: Asset) -> dg.AssetsDefinition:
    """Gives the asset's function the project's keys and resources, and runs it only if its key is new."""
    keys = [resource_key(config, name) for name in ("project", asset.io_manager_name, "gpu")]

    def materialize(context: dg.AssetExecutionContext, **inputs: Any) -> dg.Output[Output]:
        run, io_manager, accelerator = (getattr(context.resources, key) for key in keys)
        overrides = context.op_execution_context.op_config
        early = partial(single_read_jobs, run, accelerator, _selected(config, context))
        with logging_to(context.log), plain_failures():
            # Serialised within the step, since the data version is a hash of the files.
            output = run_step(asset, run, io_manager.store, accelerator, inputs, overrides, early)
        counts = ", ".join(f"{output.metadata[name]:,} {name}" for name in ("computed", "reused", "rejected"))
        context.log.info(f"{asset.name}: {counts}. {output.metadata.get('note', '')}".strip())
        with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
            return dg.Output(output, metadata=shown_metadata(output), data_version=dg.DataVersion(output.version))

    materialize.__name__ = asset.name
    return dg.asset(
        key=asset_key(config, asset.name),
        description=asset.description,
        group_name=config.key_prefix,
        ins={
            name: dg.AssetIn(
                asset_key(config, name),
                metadata={OPTIONAL: wanted.optional},
                dagster_type=object if wanted.optional else wanted.annotation,
            )
            for name, wanted in asset.inputs.items()
        },
        io_manager_key=resource_key(config, asset.io_manager_name),
        required_resource_keys=set(keys),
        config_schema=override_schema(config, asset.overrides) if asset.overrides else None,
        code_version=code_version(asset),
        pool=GPU_POOL if asset.uses_device else None,
    )(materialize)
