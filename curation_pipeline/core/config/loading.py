"""Finding and reading project files."""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from curation_pipeline.core.config.answers import with_answers
from curation_pipeline.core.config.base import merged
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.config.yaml_files import SettingsLoader, parse_yaml, read_yaml_text
from curation_pipeline.core.errors import ConfigError
from curation_pipeline.core.user_code import load_plugin

PROJECT_FILE = "curation.yaml"


def project_files() -> list[Path]:
    """The files that CURATION_PROJECT names, else ./curation.yaml, else none."""
    named = [Path(part) for part in os.environ.get("CURATION_PROJECT", "").split(os.pathsep) if part]
    return named or [path for path in [Path(PROJECT_FILE)] if path.exists()]


def load_config(path: str | os.PathLike[str], changes: Mapping[str, Any] | None = None) -> ProjectConfig:
    """`changes` replace the file's settings; those of a section do so key by key. Runs the files under `plugins`."""
    config = read_config(path, changes)
    for plugin in config.plugins:
        load_plugin(config.resolve(plugin))
    return config


def read_config(path: str | os.PathLike[str], changes: Mapping[str, Any] | None = None) -> ProjectConfig:
    """The settings alone: none of the project's code is run."""
    file = Path(path).expanduser().absolute()
    if file.is_dir():
        file /= PROJECT_FILE
    text = read_yaml_text(file, "the project file")
    # YAML forbids tabs as indentation, but Notepad's Tab key types them.
    text = re.sub(r"(?m)^[ \t]+", lambda indent: indent[0].replace("\t", "  "), text)
    given = parse_yaml(text, file, SettingsLoader)
    if not isinstance(given, dict):
        raise ConfigError(f"{file}: expected settings such as 'images: [photos]', one to a line.")
    config = ProjectConfig.parse(merged(given, changes or {}), str(file))
    return with_answers(
        config.located_at(file, overridden_file_version=project_file_version(file) if changes else None)
    )


def project_file_version(file: Path) -> str:
    """Changes with every edit."""
    return hashlib.sha256(file.read_bytes()).hexdigest()[:16]
