"""What each argument of `curation compare` stands for: a scorer, or a folder of one generator's images.

A *scorer* is a checkpoint, or a table of another tool's scores. A *generator* is whatever made some images, such as one
text-to-image model.
"""

from collections.abc import Callable
from pathlib import Path

from curation_pipeline.cli.compare.project_data import ProjectData
from curation_pipeline.cli.compare.score_files import TABLE_SUFFIXES, FileScorer
from curation_pipeline.cli.compare.scorers import CheckpointScorer, Scorer
from curation_pipeline.core.store.checkpoints import find_checkpoint, is_project
from curation_pipeline.core.store.held_back import announce_held_back
from curation_pipeline.core.store.history import CHECKPOINT_ASSET, History
from curation_pipeline.core.store.layout import MANIFEST_FILE
from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline.errors import ConfigError, StoreError


def is_image_folder(argument: str) -> bool:
    """Whether the argument names a folder that is neither a project nor a checkpoint."""
    path = Path(argument)
    return path.is_dir() and not is_project(path) and not (path / MANIFEST_FILE).exists()


def scorer_named(argument: str, open_project: Callable[[], ProjectData]) -> Scorer:
    """Returns the scorer that an argument names.

    Args:
        argument: A checkpoint folder, a project, a table of scores as `FILE` or `FILE:COLUMN`, or the start of a
            version in this project's history of checkpoints.
        open_project: Returns this project's data. It is called only for a table or a version.
    """
    path = Path(argument)
    if path.is_dir() or is_project(path):
        folder = find_checkpoint(path)
        announce_held_back(folder)
        return CheckpointScorer(argument, folder, home_project=path if is_project(path) else None)
    if path.is_file():
        return _file_scorer(argument, path, "", open_project)
    file_name, _, column = argument.rpartition(":")
    if Path(file_name).is_file():
        return _file_scorer(argument, Path(file_name), column, open_project)
    return _scorer_from_history(argument, open_project())


def scorer_in_use(project: ProjectData) -> CheckpointScorer | None:
    """Returns the project's checkpoint in use as a scorer, or None if it has not trained one."""
    in_use = WorkFolder(project.config.work_path).latest(CHECKPOINT_ASSET)
    if in_use is None or in_use.is_empty:
        return None
    return CheckpointScorer("the checkpoint in use", in_use.folder)


def _file_scorer(argument: str, file: Path, column: str, open_project: Callable[[], ProjectData]) -> FileScorer:
    if file.suffix.lower() not in TABLE_SUFFIXES:
        raise ConfigError(f"{file} is no table of scores. Those end with {', '.join(TABLE_SUFFIXES)}.")
    return FileScorer(argument, file, column, open_project())


def _scorer_from_history(argument: str, project: ProjectData) -> CheckpointScorer:
    """Returns the one checkpoint of the project whose version starts with the argument.

    It raises ConfigError if none or several do, and StoreError if its files have been removed.
    """
    work = WorkFolder(project.config.work_path)
    history = History.load(work)
    versions = {entry.version for entry in history.entries if argument and entry.version.startswith(argument)}
    if len(versions) != 1:
        raise ConfigError(
            f"'{argument}' is no file or folder, and starts {len(versions) or 'none'} of the versions in "
            "'curation history'."
        )
    version = versions.pop()
    output = history.output(work, version)
    if output is None:
        raise StoreError(f"The checkpoint {version} is no longer in {work.path}.")
    return CheckpointScorer(argument, output.folder)
