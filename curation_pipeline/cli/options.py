"""What most commands share: the choice of project, and the word on a checkpoint that is held back."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from curation_pipeline.core.config.loading import PROJECT_FILE, load_config, project_files
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.errors import ConfigError
from curation_pipeline.core.store.held_back import announce_held_back
from curation_pipeline.core.store.history import CHECKPOINT_ASSET
from curation_pipeline.core.store.workdir import WorkFolder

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


def project_in_use(path: Path | None) -> ProjectConfig:
    """Returns the chosen project, for a command that uses its model. It warns if a newer checkpoint is held back."""
    config = chosen_project(path)
    if in_use := WorkFolder(config.work_path).latest(CHECKPOINT_ASSET):
        warn_if_held_back(in_use.folder)
    return config


def warn_if_held_back(checkpoint: Path) -> None:
    """Says on standard error if the project of this checkpoint folder holds back a newer one."""
    announce_held_back(checkpoint, partial(typer.echo, err=True))
