"""The option that most commands share."""

from pathlib import Path
from typing import Annotated

import typer

from curation_pipeline.config.loading import PROJECT_FILE, load_config, project_files
from curation_pipeline.config.project import ProjectConfig
from curation_pipeline.errors import ConfigError

ProjectOption = Annotated[
    Path | None,
    typer.Option("--project", "-p", help="The project file. Default: CURATION_PROJECT, else ./curation.yaml."),
]


def chosen_project(path: Path | None) -> ProjectConfig:
    files = [path] if path else project_files()
    if not files:
        raise ConfigError(
            f"There is no {PROJECT_FILE} here. Make one with 'curation init', or name one with --project."
        )
    if len(files) > 1:
        raise ConfigError("CURATION_PROJECT names several projects. Choose one with --project.")
    return load_config(files[0])
