"""The steps of a run. Each brings one *asset*, a stored result of the pipeline, up to date."""

import os
from collections.abc import Sequence

from curation_pipeline.assets.graph import ASSETS, assets_read_by
from curation_pipeline.errors import ConfigError, did_you_mean
from curation_pipeline.project import SIDE_TABLES

STEP_TITLES = {
    "raw_images": "Reading the images",
    "judgements": "Reading the feedback",
    "image_embeddings": "Embedding the images",
    "prompt_embeddings": "Embedding the prompts",
    "sample_losses": "Predicting each label from the others",
    "review_queue": "Looking for wrong labels",
    "hard_subset": "Choosing the most useful labels",
    "reward_checkpoint": "Training and auditing the model",
    "evaluation": "Testing the model",
    "image_scores": "Scoring the images",
    "label_next": "Choosing what to label next",
    "image_issues": "Looking for bad images",
    "curated_images": "Choosing the images to keep",
    "report": "Writing the report",
}
SINGLE_READ_TITLE = "Reading and embedding the images"  # a project's first `raw_images` does both


def assets_needed_for(names: Sequence[str], key_prefix: str) -> list[str]:
    """Returns the named assets and all that they read, however indirectly. With no names, it returns every asset.

    Args:
        names: As the user typed them. Dagster's form, `pets/report`, and a table such as `consensus` will do too.
        key_prefix: The project's name in Dagster, such as "pets".

    Raises:
        ConfigError: A name is not an asset's.
    """
    named = [_asset_named(name.removeprefix(f"{key_prefix}/")) for name in names]
    return assets_read_by(*named) if named else list(ASSETS)


def _asset_named(name: str) -> str:
    """Returns the asset of this name, or the one that makes the table of this name. Any other name gets advice."""
    if name in ASSETS:
        return name
    if name in SIDE_TABLES:
        asset, _ = SIDE_TABLES[name]
        return asset
    advice = did_you_mean(name, ASSETS)
    if name.strip("'") in ("*", "all"):
        advice = "To run every asset, name none."
    elif name.endswith((".yaml", ".yml")) or os.path.isfile(os.path.join(name, "curation.yaml")):
        advice = f"To run that project, use 'curation run --project {name}'."
    raise ConfigError(f"There is no asset '{name}'. {advice}")
