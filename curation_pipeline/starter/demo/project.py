"""The built-in demo: a project that is made at run time, with generated labels."""

from pathlib import Path

from curation_pipeline.core.config.loading import PROJECT_FILE
from curation_pipeline.core.errors import ConfigError
from curation_pipeline.core.store.atomic import atomic_path

DEMO_FOLDER = Path("curation-demo")


def demo_project(folder: Path = DEMO_FOLDER) -> Path:
    """The demo's project file. Its data is written the first time, whole or not at all."""
    file = folder.absolute() / PROJECT_FILE
    if not file.exists():
        from curation_pipeline.starter.demo.data import write_demo

        try:
            with atomic_path(folder.absolute()) as temporary:
                write_demo(temporary)
        except OSError as error:
            if not file.exists():  # else another process was quicker
                raise ConfigError(f"Cannot make the demo in {folder}: {error.strerror}. Choose a new folder.") from None
    return file
