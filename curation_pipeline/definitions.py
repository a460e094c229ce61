"""Dagster's entry point: the projects in CURATION_PROJECT, else ./curation.yaml, else the demo."""

from curation_pipeline.core.config.loading import project_files
from curation_pipeline.orchestration.definitions import code_location
from curation_pipeline.starter.demo.project import demo_project

defs = code_location(project_files() or [demo_project()])
