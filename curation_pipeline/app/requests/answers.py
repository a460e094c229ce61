"""Requests that save, change or take back what a rater has said."""

from pydantic import Field

from curation_pipeline.app.requests.base import AspectRequest, ImageId, Name, Way


class AnswerReference(AspectRequest):
    """Names one answer. The page makes up the `id`, so that sending an answer again is safe."""

    way: Way
    id: Name


class NewAnswer(AnswerReference):
    """An answer to save: the stars, 1 for a like, "a", "b" or "tie", the index of the chosen image, or the class."""

    rater: Name
    images: list[ImageId] = Field(min_length=1, max_length=9)
    answer: int | Name


class NewSettings(AspectRequest):
    """Changes the words for what the user likes and dislikes, or the classes. None leaves a setting as it is."""

    like: str | None = Field(None, max_length=300)
    dislike: str | None = Field(None, max_length=300)
    classes: list[Name] | None = None
