"""The options that several commands share, and finding the project that a command is about."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from curation_pipeline.core.config.loading import PROJECT_FILE, load_config, project_files
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.store.held_back import announce_held_back
from curation_pipeline.core.store.history import CHECKPOINT_ASSET
from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline.errors import ConfigError

ProjectOption = Annotated[
    Path | None,
    typer.Option(
        "--project",
        "-p",
        help="The project file, or its folder. Default: the one that CURATION_PROJECT names, or else ./curation.yaml.",
    ),
]
CheckpointOption = Annotated[
    Path | None,
    typer.Option(help="A checkpoint folder, or another project. Default: the checkpoint in use in this project."),
]
DeviceOption = Annotated[
    str, typer.Option(help="Where the model runs: cpu, cuda, cuda:1, mps, or auto for a GPU if there is one.")
]

print_to_stderr = partial(typer.echo, err=True)


def load_project(path: Path | None) -> ProjectConfig:
    """Loads the project given by --project, or else the one named by CURATION_PROJECT or lying in this folder.

    It raises ConfigError if that finds no project, or several.
    """
    files = [path] if path else project_files()
    if not files:
        raise ConfigError(
            f"There is no {PROJECT_FILE} here. Make one with 'curation init FOLDER', where FOLDER holds your images "
            "and any label files. Or name a project with --project."
        )
    if len(files) > 1:
        raise ConfigError("CURATION_PROJECT names several projects. Choose one with --project.")
    return load_config(files[0])


def warn_if_newest_is_held_back(config: ProjectConfig) -> None:
    """Warns on standard error if the project's newest checkpoint is not the one in use."""
    checkpoint_in_use = WorkFolder(config.work_path).latest(CHECKPOINT_ASSET)
    if checkpoint_in_use:
        warn_if_held_back(checkpoint_in_use.folder)


def warn_if_held_back(checkpoint: Path) -> None:
    """Warns on standard error if this checkpoint's project has trained a newer one, which it has not put in use."""
    announce_held_back(checkpoint, print_to_stderr)
