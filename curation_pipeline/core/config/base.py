"""The base of all settings, and validation errors put into plain words."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from curation_pipeline.core.errors import ConfigError, did_you_mean
from curation_pipeline.core.urls import without_secrets

_PROBLEMS_SHOWN = 5
_LONGEST_QUOTE = 100


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        serialize_by_alias=True,
        hide_input_in_errors=True,  # it may be a URL with a password
    )

    removed_keys: ClassVar[dict[str, str]] = {}

    @classmethod
    def attributes_by_key(cls) -> dict[str, str]:
        """Each key as users write it, with its attribute. They differ where the key is a Python keyword."""
        return {field.alias or name: name for name, field in cls.model_fields.items()}

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, given: Any) -> Any:
        if given is None:
            return {}
        if isinstance(given, Mapping):
            for key in given:
                if key in cls.removed_keys:
                    raise ValueError(f"'{key}' has been removed. {cls.removed_keys[key]}")
                if key not in cls.attributes_by_key():
                    raise ValueError(f"unknown key '{key}'. {did_you_mean(str(key), cls.attributes_by_key())}")
        return given

    @classmethod
    def parse(cls, given: Any, where: str) -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            problems = error.errors()
        shown = [_explain(problem) for problem in problems[:_PROBLEMS_SHOWN]]
        if len(problems) > len(shown):
            shown.append(f"and {len(problems) - len(shown):,} more")
        raise ConfigError(f"{where}: {'; '.join(shown)}")

    def override(self, changes: Mapping[str, Any]) -> Self:
        """A validated copy with the changes. None unsets a setting, as `null` does in the project file."""
        return self.parse(merged(self.model_dump(exclude_unset=True), changes), "Run configuration")


def merged(settings: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A section is changed key by key."""
    sections = {
        k: merged(settings[k], v)
        for k, v in changes.items()
        if isinstance(v, dict) and isinstance(settings.get(k), dict)
    }
    return {**settings, **changes, **sections}


def _brief(value: Any) -> str:
    text = without_secrets(repr(value))  # first, since half a URL would keep its password
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..."


def _explain(problem: Mapping[str, Any]) -> str:
    place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"]).lstrip(".")
    if problem["type"] == "missing":
        return f"'{place}' is required. Add it."
    if problem["type"] == "value_error":
        message = problem["msg"].removeprefix("Value error, ")
    else:
        wanted = problem["msg"].replace("Input should", "should").partition(" or instance of ")[0]
        message = f"{wanted}, not {_brief(problem['input'])}"
    return f"{place}: {message}" if place else message
