"""Settings for what a project reads."""

from typing import Any, Self

from pydantic import Field, model_validator

from curation_pipeline.config.base import Settings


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

    @model_validator(mode="after")
    def _says_what_it_is(self) -> Self:
        if not (self.kind or self.format or self.function):
            raise ValueError("give a 'kind' (such as rating) or a 'format' (such as pickapic)")
        return self

    @property
    def source(self) -> str:
        """The name under which this entry's judgements show in tables."""
        return self.path or self.function or self.format or "images"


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
