"""The base class of all settings, and validation errors put into plain words."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from curation_pipeline.errors import ConfigError, did_you_mean
from curation_pipeline.urls import without_secrets

_MAX_PROBLEMS_SHOWN = 5
_MAX_QUOTE_LENGTH = 100


class Settings(BaseModel):
    """An immutable section of the project file. An unknown key is an error that suggests the nearest known one.

    Attributes:
        removed_keys: Keys that an earlier release took, each with a sentence on what to write instead.
    """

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
        """Returns the attribute for each key as users write it. They differ where the key is a Python keyword."""
        return {field.alias or name: name for name, field in cls.model_fields.items()}

    @classmethod
    def parse(cls, given: Any, where: str) -> Self:
        """Returns the settings from plain values, such as those of a YAML file.

        Raises:
            ConfigError: Something is wrong. The message begins with `where`, and names the first few problems.
        """
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            problems = error.errors()
        # Raised outside the handler, since Dagster would also show pydantic's error.
        explanations = [_explain(problem) for problem in problems[:_MAX_PROBLEMS_SHOWN]]
        if len(problems) > _MAX_PROBLEMS_SHOWN:
            explanations.append(f"and {len(problems) - _MAX_PROBLEMS_SHOWN:,} more")
        raise ConfigError(f"{where}: {'; '.join(explanations)}")

    def override(self, changes: Mapping[str, Any]) -> Self:
        """Returns a validated copy with the changes. None unsets a setting, as `null` does in the project file."""
        return self.parse(merge_settings(self.model_dump(exclude_unset=True), changes), "Run configuration")

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        """Raises an error for a key that is unknown or removed. A section that YAML reads as None counts as empty."""
        if given is None:
            return {}
        if isinstance(given, Mapping):
            for key in given:
                if key in cls.removed_keys:
                    raise ValueError(f"'{key}' has been removed. {cls.removed_keys[key]}")
                if key not in cls.attributes_by_key():
                    raise ValueError(f"unknown key '{key}'. {did_you_mean(str(key), cls.attributes_by_key())}")
        return given


def merge_settings(settings: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings with the changes laid over them. A section that both have is merged key by key."""
    merged = dict(settings)
    for key, change in changes.items():
        if isinstance(change, dict) and isinstance(settings.get(key), dict):
            merged[key] = merge_settings(settings[key], change)
        else:
            merged[key] = change
    return merged


def _explain(problem: Mapping[str, Any]) -> str:
    """Returns one of pydantic's errors in plain words, after its place, such as `feedback[0].ratio`."""
    place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"]).lstrip(".")
    if problem["type"] == "missing":
        return f"'{place}' is required. Add it."
    if problem["type"] == "value_error":  # from a validator of ours, and so in plain words already
        message = problem["msg"].removeprefix("Value error, ")
    else:
        expectation = problem["msg"].replace("Input should", "should").partition(" or instance of ")[0]
        message = f"{expectation}, not {_quote(problem['input'])}"
    return f"{place}: {message}" if place else message


def _quote(value: Any) -> str:
    """Returns a value as an error shows it: without URL secrets, and cut if it is long."""
    text = without_secrets(repr(value))  # before it is cut, since half a URL would keep its password
    return text if len(text) <= _MAX_QUOTE_LENGTH else f"{text[:_MAX_QUOTE_LENGTH]}..."
