"""Settings for what a project reads: its images and feedback, their splits, and how much of them may be unusable.

*Feedback* is the labels that a project learns from, and a *judgement* is one of them. An *entry* is one item of a list
in the project file. A *split* is the part that is for training, for validation or for the test.
"""

from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from curation_pipeline.core.config.base import Settings
from curation_pipeline.urls import without_secrets


class ImageSourceSettings(Settings):
    """One entry of `images`. A plain string stands for `{path: ...}`.

    Attributes:
        path: A folder, a file, a glob or a URL.
        image_column: Where the images are rows of a table, the column that holds or names them.
        caption_column: Likewise for their captions.
        limit: The most images, or rows, to take from this source.
        config: For a data set on the Hugging Face Hub, as are `split`, `revision` and `streaming`.
    """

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
    def _accept_plain_path(cls, given: Any) -> Any:
        is_path = isinstance(given, str | int)  # YAML reads a folder such as 2024 as a number
        return {"path": given} if is_path else given


class FeedbackSettings(Settings):
    """One entry of `feedback`: where some judgements are, and how to read them.

    Attributes:
        path: A file, a glob or a URL. Unset, the rows of the image sources are the feedback.
        kind: The form of a judgement, such as `rating` or `pair`.
        format: A known layout of file, such as `pickapic`.
        aspect: What is judged. Each aspect gets a score of its own.
        columns: The file's column for each role, such as `{image: name, rating: score}`.
        ratio: This source's share of the training steps. With 0 it is only evaluated on.
        loss: One of the kind's losses, in place of its default.
        scale: A name that all rating sources on one scale share.
        class_map: A file with the names of numbered classes.
        tags: For the format `quality_tags`, the rating that each tag in a caption stands for.
        default_rating: For that format, the rating of an image with no tag.
        function: `file.py:name` of a user's function that rates each image.
        range: The lowest and the highest rating. Any other is rejected.
        lower_is_better: Whether low ratings are the good ones.
        scores: A number for each class, which makes the classes into ratings.
        where: Only records that have one of these values in each of these columns are used.
        exclude_raters: Raters whose judgements are set aside, or `unreliable` for those whom the others contradict.
        rater_columns: For a file with a column for each rater, their names or patterns.
        encoding: The file's text encoding. Unset, it is detected.
        split_by_name: Whether a file such as `test.json` gives its rows that split.
        split_by_folder: Whether an image's folder, such as `val/`, gives its split. Unset, the folders decide.
    """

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

    @property
    def source(self) -> str:
        """The name under which this entry's judgements show in tables: usually its path, without any URL secrets."""
        return without_secrets(self.path or self.function or self.format or "images")

    def dump_without_secrets(self, mode: str = "python") -> dict[str, Any]:
        """Returns the settings that differ from their defaults, fit to be stored and shown. `mode` is pydantic's."""
        settings = self.model_dump(mode=mode, exclude_defaults=True)
        if self.path:
            settings["path"] = self.source
        return settings

    @field_validator("encoding")
    @classmethod
    def _require_known_encoding(cls, given: str | None) -> str | None:
        """Refuses a name that is no text encoding to Python, which rules out codecs such as base64 too."""
        try:
            "".encode(given or "utf-8")
        except LookupError:
            raise ValueError(f"there is no encoding '{given}'. Some are utf-8, cp1252, gbk and shift_jis") from None
        return given

    @field_validator("rater_columns", mode="before")
    @classmethod
    def _accept_one_column(cls, given: Any) -> Any:
        return _as_list_of_texts(given)

    @field_validator("where", mode="before")
    @classmethod
    def _accept_one_value_for_a_column(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {column: _as_list_of_texts(values) for column, values in given.items()}

    @field_validator("exclude_raters", mode="before")
    @classmethod
    def _accept_one_rater(cls, given: Any) -> Any:
        if given == "unreliable":
            return given
        return [] if given is None else _as_list_of_texts(given)

    @field_validator("scores", mode="before")
    @classmethod
    def _refuse_booleans_as_classes(cls, given: Any) -> Any:
        if isinstance(given, dict) and any(isinstance(name, bool) for name in given):
            raise ValueError("YAML reads yes, no, on, off, true and false as switches. Put such class names in quotes")
        return given

    @model_validator(mode="after")
    def _require_two_ends_of_a_scale(self) -> Self:
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("give 'range' as [lowest, highest]. If low ratings are good, add 'lower_is_better: true'")
        if self.scores is not None and len(set(self.scores.values())) < 2:
            raise ValueError("'scores' needs classes with at least two different scores, as in {bad: 0, good: 1}")
        return self

    @model_validator(mode="after")
    def _require_kind_or_format(self) -> Self:
        if not (self.kind or self.format or self.function):
            raise ValueError("give a 'kind' (such as rating) or a 'format' (such as pickapic)")
        return self


class SplitSettings(Settings):
    """The section `split`: the shares held out for validation and for testing, of the rows that state no split."""

    val: float = Field(0.1, ge=0, lt=1)
    test: float = Field(0.1, ge=0, lt=1)

    @model_validator(mode="after")
    def _require_training_rows(self) -> Self:
        if self.val + self.test >= 1:
            raise ValueError("val and test must add up to less than 1, or nothing is left to train on")
        return self


class CheckSettings(Settings):
    """The section `checks`. A run stops if more than the share `max_rejected` of its images or records is unusable."""

    max_rejected: float = Field(0.3, ge=0, le=1)


def _as_list_of_texts(given: Any) -> list[str]:
    """Returns one YAML value, or a list of them, as a list of texts. None stands for an empty cell."""
    values = given if isinstance(given, list) else [given]
    return ["" if value is None else str(value) for value in values]
