"""The Dagster side of the pipeline. Nothing else imports Dagster.

definitions   puts a project together from the rest, and runs one; `component` is another way in
recorded_run  the run behind `curation run`; `run_history` says where Dagster records it
assets        wraps each declared asset; `checks` each check; `overrides` gives them their run configuration
io_managers   store and load their values
resources     the device and the locked work folder
jobs          the three jobs and the schedule
sensor        starts a run when files change; `file_listing` lists them for it
reporting     errors, logs and metadata as Dagster shows them; `webhook` posts failures
"""

import os

from curation_pipeline.core.threads import thread_defaults

os.environ.update(thread_defaults(os.environ))  # before NumPy or torch is loaded
