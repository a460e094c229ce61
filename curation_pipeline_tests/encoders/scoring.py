"""Running a project as far as its scores."""

from curation_pipeline import Project
from curation_pipeline.assets.graph import ASSETS, run_stages
from curation_pipeline.core.config.loading import load_config


def run_to_scores(box, **settings):
    """As `box.run("image_scores")`, but without `evaluation`, which the scores do not need."""
    config = load_config(box.file, settings)
    names = list(ASSETS)
    run_stages(config, [name for name in names[: names.index("image_scores") + 1] if name != "evaluation"])
    return Project(config)
