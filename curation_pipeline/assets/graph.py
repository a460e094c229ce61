"""The list of all assets, and ways to run them without Dagster.

An *asset* is one step of the pipeline. To *materialize* it is to bring its stored output up to date.
"""

from collections.abc import Callable, Collection, Iterable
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

# By name. Each comes after the assets that it reads.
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


def assets_read_by(*targets: str) -> list[str]:
    """Returns these assets and all that they read, however indirectly, in the order of a run."""
    needed = set(targets)
    for name, asset in reversed(ASSETS.items()):  # each comes after those that it reads
        if name in needed:
            needed.update(asset.inputs)
    return [name for name in ASSETS if name in needed]


def store_for(config: ProjectConfig, asset: str) -> Store:
    """Returns the store that saves and loads the outputs of the asset of this name."""
    return STORES[ASSETS[asset].io_manager_name](config)


def load_inputs(asset: Asset, store_of: Callable[[str], Store]) -> dict[str, object]:
    """Loads the current output of each asset that this one reads, as the type that it asks for.

    `store_of` returns an asset's store, given its name.
    """
    return {
        name: store_of(name).load(name, declared.annotation, optional=declared.optional)
        for name, declared in asset.inputs.items()
    }


def run_stages(config: ProjectConfig, assets: Iterable[str] | None = None) -> dict[str, Output]:
    """Materializes assets in this process, without Dagster and without the asset checks.

    Args:
        config: The project's settings.
        assets: The names of the assets, in any order, or None for all. Other inputs are read as they are stored.

    Returns:
        Each of those assets' outputs, by name.
    """
    run = Run(config)
    selected = set(ASSETS if assets is None else assets)
    outputs = {}
    with run.locked(), Accelerator(config.compute) as accelerator:
        for name, asset in ASSETS.items():
            if name in selected:
                outputs[name] = _materialize(asset, run, accelerator, selected)
    return outputs


def preview_asset(config: ProjectConfig, name: str) -> Output:
    """Returns what materializing one asset would give, without making that its current output."""
    run = Run(config)
    asset = ASSETS[name]
    with run.locked(), Accelerator(config.compute) as accelerator:
        inputs = load_inputs(asset, partial(store_for, config))
        return run_step(asset, run, store_for(config, name), accelerator, inputs)


def _materialize(asset: Asset, run: Run, accelerator: Accelerator, selected: Collection[str]) -> Output:
    """Brings one asset up to date and publishes it. `selected` names all the assets of this run."""
    store = store_for(run.config, asset.name)
    inputs = load_inputs(asset, partial(store_for, run.config))
    jobs = partial(single_read_jobs, run, accelerator, selected)
    return store.publish(run_step(asset, run, store, accelerator, inputs, single_read_jobs=jobs))
