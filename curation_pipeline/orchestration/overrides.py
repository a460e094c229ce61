"""Run configuration: the project file's `select` and `train` settings, for one run."""

from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import dagster as dg

from curation_pipeline.config.base import Settings


def override_schema(settings: Settings) -> dict[str, dg.Field]:
    """Every field is optional. Its values are checked by the settings' own rules when the asset runs."""
    return {
        field.alias or name: dg.Field(
            _config_type(field.annotation), is_required=False, description=f"Now: {getattr(settings, name)}"
        )
        for name, field in type(settings).model_fields.items()
    }


def _config_type(annotation: Any) -> Any:
    origin = get_origin(annotation)
    if isinstance(annotation, type) and origin is None and issubclass(annotation, Settings):
        return dict
    if origin in (Union, UnionType):
        return dg.Noneable(_config_type(next(part for part in get_args(annotation) if part is not NoneType)))
    return str if origin is Literal else dict if origin is dict else annotation
