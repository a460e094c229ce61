"""Dagster's entry point: the projects in CURATION_PROJECT, else ./curation.yaml, else the demo."""

from curation_pipeline.config.loading import project_files
from curation_pipeline.demo import demo_project
from curation_pipeline.orchestration.definitions import code_location

defs = code_location(project_files() or [demo_project()])
