"""The user's code that a run of a project would execute, found without executing any of it."""

from curation_pipeline.core.compute.ray_connection import cluster_code
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.consent import RunnableCode
from curation_pipeline.core.user_code import code_loaded_by


def project_code(config: ProjectConfig) -> list[RunnableCode]:
    """Lists all code that the project names, with what that imports, so that the app can ask for consent once.

    That is its plug-ins, the functions that read its feedback, the Python file that computes its losses (`score_file`),
    and its Ray cluster. A missing file is left for the run to report.
    """
    file_names = list(config.plugins)
    for entry in config.feedback:
        if entry.function:
            file_names.append(entry.function.rpartition(":")[0])  # it is written as file.py:function
    if config.losses.score_file:
        file_names.append(config.losses.score_file)
    code: list[RunnableCode] = []
    for file in map(config.resolve, file_names):
        if file.is_file():
            code += code_loaded_by(file)
    return [*code, *cluster_code(config.compute)]
