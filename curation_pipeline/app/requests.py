"""What the page may send. Anything else is refused, with its reason."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints

from curation_pipeline.feedback.texts import as_text

ImageId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
Way = Literal["stars", "likes", "pairs", "choices", "classes"]
# Spelled as the pipeline will read it back.
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=80), AfterValidator(as_text)]


class Named(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    aspect: Name = "reward"


class AboutImage(Named):
    image: ImageId


class AboutAnswer(Named):
    way: Way
    id: Name  # from the page, so that sending it again is safe


class NewAnswer(AboutAnswer):
    rater: Name
    images: list[ImageId] = Field(min_length=1, max_length=9)
    answer: int | Name


class NewSettings(Named):
    like: str | None = Field(None, max_length=300)
    dislike: str | None = Field(None, max_length=300)
    classes: list[Name] | None = None


class NewDecision(Named):
    sample_id: str
    action: Literal["keep", "fix", "drop", "undo"]
    was: str | None = None
    label: str | None = None
