"""Run configuration: a section of the project file, for one run."""

from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import dagster as dg

from curation_pipeline.core.config.base import Settings
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.mining.strategies import STRATEGIES


def override_schema(config: ProjectConfig, section: str) -> dict[str, dg.Field]:
    """Every field is optional. Its values are checked by the settings' own rules when the asset runs.

    The help names no present value, since the code location outlives edits to the project file.
    """
    return _fields(type(getattr(config, section)), section)


def _fields(settings: type[Settings], path: str) -> dict[str, dg.Field]:
    fields = {}
    for key, attribute in settings.attributes_by_key().items():
        field = settings.model_fields[attribute]
        parts = get_args(field.annotation) if get_origin(field.annotation) in (Union, UnionType) else [field.annotation]
        kind = next(part for part in parts if part is not NoneType)
        choices = list(STRATEGIES) if key == "strategy" else get_args(kind) if get_origin(kind) is Literal else []
        sentences = [
            field.description,
            f"One of: {', '.join(choices)}." if choices else None,
            f"Left out, the project file's `{path}.{key}` applies"
            + ("; null unsets it." if NoneType in parts else "."),
        ]
        kind = _config_type(kind, f"{path}.{key}")
        fields[key] = dg.Field(
            dg.Noneable(kind) if NoneType in parts else kind,
            is_required=False,
            description=" ".join(filter(None, sentences)),
        )
    return fields


def _config_type(annotation: Any, path: str) -> Any:
    origin = get_origin(annotation)
    if origin is None and issubclass(annotation, Settings):
        return dg.Shape(_fields(annotation, path))
    return str if origin is Literal else dict if origin is dict else [str] if origin is list else annotation


def run_config(config: ProjectConfig, overrides: dict[str, Any]) -> dict[str, Any]:
    """From each asset's overrides."""
    return (
        {"ops": {f"{config.key_prefix}__{name}": {"config": own} for name, own in overrides.items()}}
        if overrides
        else {}
    )
