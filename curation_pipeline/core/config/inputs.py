"""Settings for what a project reads."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from curation_pipeline.core.config.base import Settings
from curation_pipeline.core.urls import without_secrets


class ImageSourceSettings(Settings):
    """One entry of `images`. A plain string stands for `{path: ...}`."""

    path: str = Field(min_length=1)
    image_column: str | None = None
    caption_column: str | None = None
    limit: int | None = Field(None, ge=1)
    config: str | None = None
    split: str | None = None
    revision: str | None = None
    streaming: bool = True

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, given: Any) -> Any:
        return {"path": given} if isinstance(given, str | int) else given


class FeedbackSettings(Settings):
    """One entry of `feedback`."""

    path: str | None = None
    kind: str | None = None
    format: str | None = None
    aspect: str = Field("reward", min_length=1)
    columns: dict[str, str] = {}
    ratio: float | None = Field(None, ge=0)
    loss: str | None = None
    scale: str | None = None
    class_map: str | None = None
    tags: dict[str, float] | None = None
    default_rating: float | None = None
    function: str | None = None
    range: tuple[float, float] | None = None
    lower_is_better: bool = False
    scores: dict[str, float] | None = None
    where: dict[str, list[str]] = {}
    exclude_raters: list[str] | Literal["unreliable"] = []
    rater_columns: list[str] = []
    encoding: str | None = None
    split_by_name: bool = True
    split_by_folder: bool | None = None

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, given: str | None) -> str | None:
        try:
            "".encode(given or "utf-8")
        except LookupError:
            raise ValueError(f"there is no encoding '{given}'. Some are utf-8, cp1252, gbk and shift_jis") from None
        return given

    @field_validator("rater_columns", mode="before")
    @classmethod
    def _columns_as_list(cls, given: Any) -> Any:
        return _texts(given)

    @field_validator("where", mode="before")
    @classmethod
    def _values_as_lists(cls, given: Any) -> Any:
        return {column: _texts(value) for column, value in given.items()} if isinstance(given, dict) else given

    @field_validator("exclude_raters", mode="before")
    @classmethod
    def _names_as_list(cls, given: Any) -> Any:
        return given if given == "unreliable" else [] if given is None else _texts(given)

    @field_validator("scores", mode="before")
    @classmethod
    def _classes_are_text(cls, given: Any) -> Any:
        if isinstance(given, dict) and any(isinstance(name, bool) for name in given):
            raise ValueError("YAML reads yes, no, on, off, true and false as switches. Put such class names in quotes")
        return given

    @model_validator(mode="after")
    def _scale_has_two_ends(self) -> Self:
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("give 'range' as [lowest, highest]. If low ratings are good, add 'lower_is_better: true'")
        if self.scores is not None and len(set(self.scores.values())) < 2:
            raise ValueError("'scores' needs classes with at least two different scores, as in {bad: 0, good: 1}")
        return self

    @model_validator(mode="after")
    def _says_what_it_is(self) -> Self:
        if not (self.kind or self.format or self.function):
            raise ValueError("give a 'kind' (such as rating) or a 'format' (such as pickapic)")
        return self

    def dump_without_secrets(self, mode: str = "python") -> dict[str, Any]:
        """The settings that were given, fit to be stored and shown."""
        return self.model_dump(mode=mode, exclude_defaults=True) | ({"path": self.source} if self.path else {})

    @property
    def source(self) -> str:
        """The name under which this entry's judgements show in tables."""
        return without_secrets(self.path or self.function or self.format or "images")


def _texts(given: Any) -> list[str]:
    return ["" if value is None else str(value) for value in (given if isinstance(given, list) else [given])]


class SplitSettings(Settings):
    val: float = Field(0.1, ge=0, lt=1)
    test: float = Field(0.1, ge=0, lt=1)

    @model_validator(mode="after")
    def _leaves_training_rows(self) -> Self:
        if self.val + self.test >= 1:
            raise ValueError("val and test must add up to less than 1, or nothing is left to train on")
        return self


class CheckSettings(Settings):
    max_rejected: float = Field(0.3, ge=0, le=1)
