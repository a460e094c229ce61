"""Each asset that `curation_pipeline.assets` declares, as a Dagster asset of one project.

An *asset* is one step of the pipeline, such as `image_scores`. A declared `Asset` is its function with all that it
reads, and knows nothing of Dagster.
"""

import warnings
from functools import partial

import dagster as dg

from curation_pipeline.assets.engine.declaration import Asset
from curation_pipeline.assets.engine.step import run_step
from curation_pipeline.assets.engine.stores import Store
from curation_pipeline.assets.engine.versions import code_version
from curation_pipeline.assets.graph import ASSETS, load_inputs
from curation_pipeline.assets.single_read import single_read_jobs
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.interrupts import interruptible
from curation_pipeline.core.store.workdir import Output
from curation_pipeline.orchestration.overrides import override_schema
from curation_pipeline.orchestration.reporting import logging_to, plain_failures, shown_metadata
from curation_pipeline.orchestration.resources import resource_key

GPU_POOL = "gpu"  # the Dagster concurrency pool of every asset that may use the device


def asset_key(config: ProjectConfig, name: str) -> dg.AssetKey:
    """Returns the Dagster key of one of the project's assets, such as `pets/hard_subset`."""
    return dg.AssetKey([config.key_prefix, name])


def build_assets(config: ProjectConfig) -> list[dg.AssetsDefinition]:
    """Returns a Dagster asset of this project for each declared asset."""
    return [_build_asset(config, asset) for asset in ASSETS.values()]


def _build_asset(config: ProjectConfig, asset: Asset) -> dg.AssetsDefinition:
    """Wraps a declared asset for Dagster. It always materializes, but computes only if what it reads has changed.

    What it reads are `deps`, which it loads from their IO managers' stores. For each of `ins`, Dagster would record
    two more events, and those would be half of all the events of a run.
    """
    project_key = resource_key(config, "project")
    gpu_key = resource_key(config, "gpu")
    io_manager_keys = {name: resource_key(config, ASSETS[name].io_manager_name) for name in (asset.name, *asset.inputs)}

    def materialize(context: dg.AssetExecutionContext) -> dg.Output[Output]:
        def store_of(name: str) -> Store:
            return getattr(context.resources, io_manager_keys[name]).store

        run = getattr(context.resources, project_key)
        accelerator = getattr(context.resources, gpu_key)
        overrides = context.op_execution_context.op_config
        # Lets a project's first scan of its images also embed and measure them, for this run's later assets.
        jobs_during_scan = partial(single_read_jobs, run, accelerator, _assets_in_run(config, context))
        with logging_to(context.log), plain_failures(), interruptible():
            inputs = load_inputs(asset, store_of)
            # The value is serialised here and not in the IO manager, since the data version is a hash of its files.
            output = run_step(asset, run, store_of(asset.name), accelerator, inputs, overrides, jobs_during_scan)
        context.log.info(output.summary_line())
        with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
            return dg.Output(output, metadata=shown_metadata(output), data_version=dg.DataVersion(output.version))

    materialize.__name__ = asset.name
    return dg.asset(
        key=asset_key(config, asset.name),
        description=asset.description,
        group_name=config.key_prefix,
        deps=[asset_key(config, name) for name in asset.inputs],
        io_manager_key=io_manager_keys[asset.name],
        required_resource_keys={project_key, gpu_key, *io_manager_keys.values()},
        config_schema=override_schema(config, asset.overrides) if asset.overrides else None,
        code_version=code_version(asset),
        pool=GPU_POOL if asset.uses_device else None,
    )(materialize)


def _assets_in_run(config: ProjectConfig, context: dg.AssetExecutionContext) -> set[str]:
    """Returns the names of the project's assets that this run materializes."""
    selected_keys = context.run.asset_selection or context.job_def.asset_layer.selected_asset_keys
    return {name for name in ASSETS if asset_key(config, name) in selected_keys}
