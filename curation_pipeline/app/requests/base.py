"""What all requests have in common."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, StringConstraints

from curation_pipeline.feedback.texts import as_text
from curation_pipeline.images.catalog import IMAGE_ID_PATTERN

ImageId = Annotated[str, StringConstraints(pattern=f"^{IMAGE_ID_PATTERN}$")]
Way = Literal["stars", "likes", "pairs", "choices", "classes"]  # the ways of labelling
# A short text that the user typed, such as a class. It is normalised as the pipeline will when it reads it back.
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=80), AfterValidator(as_text)]


class AspectRequest(BaseModel):
    """What every request says: its `aspect`, which is what is being judged of the images, such as quality."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    # It has no limit to its length, since the name may come from one of the project's own label files.
    aspect: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1), AfterValidator(as_text)] = "reward"
