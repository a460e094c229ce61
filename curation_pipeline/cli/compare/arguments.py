"""What each argument of `curation compare` stands for."""

from collections.abc import Callable
from pathlib import Path

from curation_pipeline.cli.compare.project_data import ProjectData
from curation_pipeline.cli.compare.score_files import SUFFIXES, ScoreFile
from curation_pipeline.cli.compare.scorers import Model, Scorer
from curation_pipeline.core.errors import ConfigError, StoreError
from curation_pipeline.core.store.checkpoints import find_checkpoint, is_project
from curation_pipeline.core.store.held_back import announce_held_back
from curation_pipeline.core.store.history import CHECKPOINT_ASSET, History
from curation_pipeline.core.store.layout import MANIFEST_FILE
from curation_pipeline.core.store.workdir import WorkFolder

IN_USE = "the checkpoint in use"


def is_image_folder(argument: str) -> bool:
    return (path := Path(argument)).is_dir() and not (is_project(path) or (path / MANIFEST_FILE).exists())


def scorer_named(argument: str, study: Callable[[], ProjectData]) -> Scorer:
    """A checkpoint folder, a project, a file of scores with an optional `:COLUMN`, or a version from the history."""
    path, (before, _, column) = Path(argument), argument.rpartition(":")
    if path.is_dir() or is_project(path):
        folder = find_checkpoint(path)
        announce_held_back(folder)
        return Model(argument, folder, path if is_project(path) else None)
    if path.is_file() or Path(before).is_file():
        file, column = (path, "") if path.is_file() else (Path(before), column)
        if file.suffix.lower() not in SUFFIXES:
            raise ConfigError(f"{file} is no table of scores. Those end with {', '.join(SUFFIXES)}.")
        return ScoreFile(argument, file, column, study())
    work = WorkFolder(study().config.work_path)
    history = History.load(work)
    versions = {entry.version for entry in history.entries if argument and entry.version.startswith(argument)}
    if len(versions) != 1:
        raise ConfigError(
            f"'{argument}' is no file or folder, and starts {len(versions) or 'none'} of the versions in "
            "'curation history'."
        )
    if (output := history.output(work, version := versions.pop())) is None:
        raise StoreError(f"The checkpoint {version} is no longer in {work.path}.")
    return Model(argument, output.folder)


def model_in_use(study: ProjectData) -> Model | None:
    current = WorkFolder(study.config.work_path).latest(CHECKPOINT_ASSET)
    return Model(IN_USE, current.folder) if current and not current.is_empty else None
