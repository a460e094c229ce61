"""The run that the app starts, as `python -m curation_pipeline.orchestration.app_run PROJECT_FILE`.

Dagster's own command would import modules from the current folder and obey the `.env` and `dagster.yaml` there, and
each of those can run code.
"""

import os
import signal
import sys

import dagster as dg

from curation_pipeline.core.config.loading import load_config
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.errors import CurationError
from curation_pipeline.orchestration.definitions import run_everything


def _instance(config: ProjectConfig) -> dg.DagsterInstance:
    """Keeps the run's history where `dagster dev` shows it, given the `dagster.yaml` that `curation init` writes."""
    if os.environ.get("DAGSTER_HOME"):
        return dg.DagsterInstance.get()
    settings: dict[str, object] = {"telemetry": {"enabled": False}, "python_logs": {"python_log_level": "INFO"}}
    if os.access(config.root, os.W_OK):
        settings["storage"] = {"sqlite": {"base_dir": str(config.root / ".dagster")}}
    return dg.DagsterInstance.local_temp(overrides=settings)


def main(project_file: str) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that Dagster records a stopped run as ended
    try:
        config = load_config(project_file)
        with _instance(config) as instance:
            run_everything(config, instance)
    except CurationError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main(sys.argv[1])
