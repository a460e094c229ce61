"""The released home of `run_stages`."""

from curation_pipeline.assets.graph import ASSETS as STAGES
from curation_pipeline.assets.graph import run_stages

__all__ = ["STAGES", "run_stages"]
