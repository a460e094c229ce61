"""Overrides: settings that a user changes for one run, in Dagster's Launchpad and not in the project file.

Some *assets*, or steps of the pipeline, offer a section of the project file as their run configuration for this.
"""

from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import dagster as dg
from pydantic.fields import FieldInfo

from curation_pipeline.core.config.base import Settings
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.mining.strategies import STRATEGIES


def override_schema(config: ProjectConfig, section: str) -> dict[str, dg.Field]:
    """Returns Dagster's configuration schema for a section of the settings, such as "select".

    Every field is optional, and its value is checked by the settings' own rules when the asset runs. The help names no
    present value, since Dagster does not build the schema again when the project file is edited.
    """
    return _dagster_fields(type(getattr(config, section)), section)


def run_config(config: ProjectConfig, overrides: dict[str, Any]) -> dict[str, Any]:
    """Returns Dagster's run configuration for `overrides`, which has the changed settings by the asset's name."""
    if not overrides:
        return {}
    return {"ops": {f"{config.key_prefix}__{asset}": {"config": settings} for asset, settings in overrides.items()}}


def _dagster_fields(settings_class: type[Settings], section_path: str) -> dict[str, dg.Field]:
    """Returns a field for each key of the section at this dotted path."""
    return {
        key: _dagster_field(settings_class.model_fields[attribute], f"{section_path}.{key}")
        for key, attribute in settings_class.attributes_by_key().items()
    }


def _dagster_field(field: FieldInfo, path: str) -> dg.Field:
    """Returns an optional Dagster field, with its help, for the pydantic field of the setting at this dotted path."""
    is_union = get_origin(field.annotation) in (Union, UnionType)
    allowed_types = get_args(field.annotation) if is_union else (field.annotation,)
    value_type = next(allowed for allowed in allowed_types if allowed is not NoneType)
    can_be_unset = NoneType in allowed_types

    sentences = [field.description] if field.description else []
    choices = _choices(value_type, path)
    if choices:
        sentences.append(f"One of: {', '.join(choices)}.")
    ending = "; null unsets it." if can_be_unset else "."
    sentences.append(f"Left out, the project file's `{path}` applies{ending}")

    dagster_type = _dagster_type(value_type, path)
    if can_be_unset:
        dagster_type = dg.Noneable(dagster_type)
    return dg.Field(dagster_type, is_required=False, description=" ".join(sentences))


def _choices(value_type: Any, path: str) -> list[str]:
    """Returns the values that a setting can take, if they can be listed."""
    if path == "select.strategy":
        return list(STRATEGIES)
    return list(get_args(value_type)) if get_origin(value_type) is Literal else []


def _dagster_type(annotation: Any, path: str) -> Any:
    """Returns the configuration type that stands for a setting's annotation. Every list of settings holds strings."""
    origin = get_origin(annotation)
    if origin is Literal:
        return str
    if origin is dict:
        return dict
    if origin is list:
        return [str]
    if origin is None and issubclass(annotation, Settings):
        return dg.Shape(_dagster_fields(annotation, path))
    return annotation
