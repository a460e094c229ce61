"""Every asset, and running them without Dagster."""

from collections.abc import Iterable
from functools import partial

from curation_pipeline.assets.curated_images import curated_images
from curation_pipeline.assets.engine.declaration import Asset
from curation_pipeline.assets.engine.run import Run
from curation_pipeline.assets.engine.step import run_step
from curation_pipeline.assets.engine.stores import STORES, Store
from curation_pipeline.assets.evaluation import evaluation
from curation_pipeline.assets.hard_subset import hard_subset
from curation_pipeline.assets.image_embeddings import image_embeddings
from curation_pipeline.assets.image_issues import image_issues
from curation_pipeline.assets.image_scores import image_scores
from curation_pipeline.assets.judgements import judgements
from curation_pipeline.assets.label_next import label_next
from curation_pipeline.assets.prompt_embeddings import prompt_embeddings
from curation_pipeline.assets.raw_images import raw_images
from curation_pipeline.assets.report import report
from curation_pipeline.assets.review_queue import review_queue
from curation_pipeline.assets.reward_checkpoint import reward_checkpoint
from curation_pipeline.assets.sample_losses import sample_losses
from curation_pipeline.assets.single_read import single_read_jobs
from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.store.workdir import Output

# By name, each after its inputs.
ASSETS: dict[str, Asset] = {
    asset.name: asset
    for asset in (
        raw_images,
        judgements,
        image_embeddings,
        prompt_embeddings,
        sample_losses,
        review_queue,
        hard_subset,
        reward_checkpoint,
        evaluation,
        image_scores,
        label_next,
        image_issues,
        curated_images,
        report,
    )
}


def store_for(config: ProjectConfig, asset: str) -> Store:
    return STORES[ASSETS[asset].io_manager_name](config)


def run_stages(config: ProjectConfig, assets: Iterable[str] | None = None) -> dict[str, Output]:
    """Materializes assets without Dagster and without its checks, as benchmarks do."""
    run, wanted, outputs = Run(config), set(ASSETS if assets is None else assets), {}
    with run.locked(), Accelerator(config.compute) as accelerator:
        for asset in (asset for asset in ASSETS.values() if asset.name in wanted):
            store, early = store_for(config, asset.name), partial(single_read_jobs, run, accelerator, wanted)
            # Not held in a variable, so that the inputs and the unpublished files are freed before the next asset.
            outputs[asset.name] = store.publish(
                run_step(asset, run, store, accelerator, _inputs(config, asset), None, early)
            )
    return outputs


def preview_asset(config: ProjectConfig, name: str) -> Output:
    """Returns what materializing one asset would give, and publishes nothing."""
    run, asset = Run(config), ASSETS[name]
    with run.locked(), Accelerator(config.compute) as accelerator:
        return run_step(asset, run, store_for(config, name), accelerator, _inputs(config, asset))


def _inputs(config: ProjectConfig, asset: Asset) -> dict[str, object]:
    return {
        name: store_for(config, name).load(name, wanted.annotation, optional=wanted.optional)
        for name, wanted in asset.inputs.items()
    }
