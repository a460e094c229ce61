"""What the app cannot do in a project that this user may not write to."""

import os
from pathlib import Path

from curation_pipeline.core.config.answers import EXPORTS_FOLDER
from curation_pipeline.core.config.project import ProjectConfig


def why_answers_cannot_be_saved(config: ProjectConfig) -> str | None:
    """Returns a message for the user if the folder of answers is read-only, and otherwise None."""
    if _is_writable(config.answers_path):
        return None
    return (
        f"Answers and decisions cannot be saved, since {config.answers_path} is read-only. "
        "To label or review, open a copy of the project."
    )


def why_cannot_run(config: ProjectConfig) -> str | None:
    """Returns a message for the user if the work folder is read-only, and otherwise None."""
    if _is_writable(config.work_path):
        return None
    return f"The results cannot be updated, since {config.work_path} is read-only."


def why_cannot_export(config: ProjectConfig) -> str | None:
    """Returns a message for the user if the folder of the app's exports is read-only, and otherwise None."""
    folder = config.root / EXPORTS_FOLDER
    if _is_writable(folder):
        return None
    return f"Cannot export to {folder}, which is read-only. 'curation export' can write to another folder."


def _is_writable(folder: Path) -> bool:
    """Whether files can be made in this folder, which need not exist yet."""
    nearest_existing = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    return os.access(nearest_existing, os.W_OK)
