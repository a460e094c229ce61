"""Dagster's entry point, as in `dagster dev -m curation_pipeline.definitions`.

It defines the projects that CURATION_PROJECT names, or else the one in ./curation.yaml, or else the demo.
"""

import os

from curation_pipeline.core.garbage import collect_garbage_less_often
from curation_pipeline.core.threads import thread_defaults

os.environ.update(thread_defaults(os.environ))  # before NumPy or torch is loaded
collect_garbage_less_often()

from curation_pipeline.core.config.loading import project_files
from curation_pipeline.orchestration.definitions import code_location
from curation_pipeline.starter.demo.project import demo_project

defs = code_location(project_files() or [demo_project()])
