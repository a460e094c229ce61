"""Finding the demo's project, or making it the first time."""

from pathlib import Path

from curation_pipeline.core.config.loading import PROJECT_FILE
from curation_pipeline.core.store.atomic import atomic_path
from curation_pipeline.errors import ConfigError

DEMO_FOLDER = Path("curation-demo")


def demo_project(folder: Path = DEMO_FOLDER) -> Path:
    """Returns the path of the demo's project file. If the folder has none, the demo is written, whole or not at all."""
    project_file = folder.absolute() / PROJECT_FILE
    if project_file.exists():
        return project_file
    from curation_pipeline.starter.demo.data import write_demo

    try:
        with atomic_path(folder.absolute()) as temporary:
            write_demo(temporary)
    except OSError as error:
        another_process_was_quicker = project_file.exists()
        if not another_process_was_quicker:
            raise ConfigError(f"Cannot make the demo in {folder}: {error.strerror}. Choose a new folder.") from None
    return project_file
