"""Writing an export so that it appears whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from curation_pipeline.core.errors import ConfigError
from curation_pipeline.core.store.atomic import atomic_path
from curation_pipeline.images.export_marks import mark_export


@contextmanager
def new_destination(destination: Path) -> Iterator[Path]:
    """Yields where to write, and moves the result into place, marked so that no project reads it back."""
    if destination.exists() and not (destination.is_dir() and not any(destination.iterdir())):
        raise ConfigError(f"{destination} already exists. Choose a new name, or remove it first.")
    with atomic_path(destination) as temporary:
        yield temporary
        mark_export(temporary, destination)
        if destination.is_dir():
            destination.rmdir()
