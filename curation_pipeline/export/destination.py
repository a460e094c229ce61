"""Writing an export so that it appears whole or not at all, and overwrites nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from curation_pipeline.core.store.atomic import atomic_path
from curation_pipeline.errors import ConfigError
from curation_pipeline.images.export_marks import mark_export


@contextmanager
def new_destination(destination: Path) -> Iterator[Path]:
    """Yields a temporary path at which to make a file or folder, and afterwards moves that to `destination`.

    The result is marked as an export, so that no project takes it for input. If the block raises, nothing is left.

    Raises:
        ConfigError: If the destination exists, and is not an empty folder.
    """
    is_empty_folder = destination.is_dir() and not any(destination.iterdir())
    if destination.exists() and not is_empty_folder:
        raise ConfigError(f"{destination} already exists. Choose a new name, or remove it first.")
    with atomic_path(destination) as temporary:
        yield temporary
        mark_export(temporary, destination)
        if destination.is_dir():
            destination.rmdir()  # a file cannot replace even an empty one
