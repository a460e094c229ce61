"""Finding and reading project files."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from curation_pipeline.core.config.answers import with_answers
from curation_pipeline.core.config.base import merge_settings
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.config.yaml_files import SettingsLoader, parse_yaml, read_yaml_text
from curation_pipeline.core.hashing.digests import file_digest
from curation_pipeline.core.user_code import load_plugin
from curation_pipeline.errors import ConfigError

PROJECT_FILE = "curation.yaml"
_INDENTATION = re.compile(r"^[ \t]+", re.MULTILINE)


def project_files() -> list[Path]:
    """Returns the project files that CURATION_PROJECT names, or else ./curation.yaml if it exists, or else none."""
    named = [Path(part) for part in os.environ.get("CURATION_PROJECT", "").split(os.pathsep) if part]
    if named:
        return named
    default = Path(PROJECT_FILE)
    return [default] if default.exists() else []


def load_config(path: str | os.PathLike[str], changes: Mapping[str, Any] | None = None) -> ProjectConfig:
    """Returns a project's settings, after running the Python files that it lists under `plugins`.

    Args:
        path: The project file, or the folder that holds `curation.yaml`.
        changes: Settings that replace the file's. Those of a section do so key by key.
    """
    config = read_config(path, changes)
    for plugin in config.plugins:
        load_plugin(config.resolve(plugin))
    return config


def read_config(path: str | os.PathLike[str], changes: Mapping[str, Any] | None = None) -> ProjectConfig:
    """Returns a project's settings without running any of its code.

    The files in which the web app has saved answers are added to the setting `feedback`.

    Args:
        path: The project file, or the folder that holds `curation.yaml`.
        changes: Settings that replace the file's. Those of a section do so key by key.

    Raises:
        ConfigError: The file cannot be read, or a setting is wrong.
    """
    return with_answers(read_project_file(path, changes))


def read_project_file(path: str | os.PathLike[str], changes: Mapping[str, Any] | None = None) -> ProjectConfig:
    """Returns the settings as `read_config` does, but with only the `feedback` that the project file itself lists."""
    file = Path(path).expanduser().absolute()
    if file.is_dir():
        file /= PROJECT_FILE
    text = _indented_with_spaces(read_yaml_text(file, "the project file"))
    given = parse_yaml(text, file, SettingsLoader)
    if not isinstance(given, dict):
        raise ConfigError(f"{file}: expected settings such as 'images: [photos]', one to a line.")
    config = ProjectConfig.parse(merge_settings(given, changes or {}), str(file))
    overridden_file_version = project_file_version(file) if changes else None
    return config.located_at(file, overridden_file_version)


def project_file_version(file: Path) -> str:
    """Returns a short hash of the file's bytes, which changes with every edit."""
    return file_digest(file)[:16]


def _indented_with_spaces(text: str) -> str:
    """Turns each tab in a line's indentation into two spaces. YAML forbids tabs there, but Notepad types them."""
    return _INDENTATION.sub(lambda indent: indent[0].replace("\t", "  "), text)
