"""The two files with which `dagster dev`, started in a project's folder, finds the project and its history of runs."""

from pathlib import Path

HISTORY_FOLDER = ".dagster"
DAGSTER_FILES = {
    "workspace.yaml": "load_from:\n  - python_module: curation_pipeline.definitions\n",
    "dagster.yaml": (
        "# Dagster reads this file from the current folder while DAGSTER_HOME is unset.\n"
        f"storage:\n  sqlite:\n    base_dir: {HISTORY_FOLDER}\ntelemetry:\n  enabled: false\n"
        "python_logs:\n  python_log_level: INFO\n"
    ),
}


def write_missing_dagster_files(project_folder: Path) -> None:
    """Writes those of the files that the folder lacks, unless it holds a Python project.

    Dagster also finds definitions through a `pyproject.toml`, and a new `workspace.yaml` would hide those.
    """
    if (project_folder / "pyproject.toml").exists():
        return
    for name, text in DAGSTER_FILES.items():
        if not (project_folder / name).exists():
            (project_folder / name).write_text(text, encoding="utf-8")
