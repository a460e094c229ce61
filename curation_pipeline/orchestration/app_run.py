"""The run that the web app starts, as `python -m curation_pipeline.orchestration.app_run PROJECT_FILE`.

Dagster's own command would import modules from the current folder and obey the `.env` and `dagster.yaml` there, and
each of those can run code.
"""

import os
import signal
import sys

import dagster as dg

from curation_pipeline.core.config.loading import load_config
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.errors import CurationError
from curation_pipeline.orchestration.definitions import run_everything


def main(project_file: str) -> None:
    """Runs all of the project's steps. If the run fails, it exits with the error's one message."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that Dagster records a stopped run as ended
    try:
        config = load_config(project_file)
        with _open_instance(config) as instance:
            run_everything(config, instance)
    except CurationError as error:
        sys.exit(f"Error: {error}")


def _open_instance(config: ProjectConfig) -> dg.DagsterInstance:
    """Returns the Dagster instance that keeps the run's history: that of DAGSTER_HOME, or else one in `.dagster`.

    `dagster dev` shows the latter too, given the `dagster.yaml` that `curation init` writes.
    """
    if os.environ.get("DAGSTER_HOME"):
        return dg.DagsterInstance.get()
    settings: dict[str, object] = {"telemetry": {"enabled": False}, "python_logs": {"python_log_level": "INFO"}}
    if os.access(config.root, os.W_OK):
        settings["storage"] = {"sqlite": {"base_dir": str(config.root / ".dagster")}}
    return dg.DagsterInstance.local_temp(overrides=settings)


if __name__ == "__main__":
    main(sys.argv[1])
