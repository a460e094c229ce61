"""The code that a run of a project would execute, found without executing any of it."""

from curation_pipeline.core.compute.ray_connection import cluster_code
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.consent import RunnableCode
from curation_pipeline.core.user_code import code_loaded_by


def project_code(config: ProjectConfig) -> list[RunnableCode]:
    """Returns all of it, so that the app can ask once, at its start. A file that is missing is left to the run."""
    names = [*config.plugins, *(entry.function.rpartition(":")[0] for entry in config.feedback if entry.function)]
    if config.losses.score_file:
        names.append(config.losses.score_file)
    files = [file for file in map(config.resolve, names) if file.is_file()]
    return [*(item for file in files for item in code_loaded_by(file)), *cluster_code(config.compute)]
