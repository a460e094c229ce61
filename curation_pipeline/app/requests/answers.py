"""Requests that save, change or take back what a rater has said.

The page makes up the `id` of each change, so that sending it again is safe.
"""

from typing import Literal

from pydantic import Field

from curation_pipeline.app.requests.base import AspectRequest, ImageId, Name, Way


class ChangeRequest(AspectRequest):
    """A change that `rater` makes, and may undo."""

    id: Name
    rater: Name = Field(title="Your name")


class NewAnswer(ChangeRequest):
    """An answer to save: the stars, 1 for a like, "a", "b" or "tie", the index of the chosen image, or the class."""

    way: Way
    images: list[ImageId] = Field(min_length=1, max_length=9)
    answer: int | Name


class NewStars(ChangeRequest):
    """The same stars for any number of images. With 0, the rater's stars for them are taken back."""

    images: list[ImageId] = Field(min_length=1)
    stars: int = Field(ge=0, le=5)


class NewFlags(AspectRequest):
    """A pick or a reject for any number of `images`, or None for neither. Those in `rejected` are rejected besides."""

    id: Name
    rater: Name = Field("me", title="Your name")
    images: list[ImageId] = Field(min_length=1)
    flag: Literal["pick", "reject"] | None
    rejected: list[ImageId] = []


class MarksRequest(AspectRequest):
    """Asks for the flags of some images, and for the stars that one rater has given them."""

    rater: Name | None = None
    images: list[ImageId]


class UndoRequest(ChangeRequest):
    """Undoes the rater's last change, or the step of the history with the number `step`, whoever made it."""

    step: int | None = None


class AnswerFilter(AspectRequest):
    """Chooses among an aspect's answers: those of one rater, those in one way, and of these only the `last` so many."""

    of_rater: Name | None = None
    way: Way | None = None
    last: int | None = Field(None, ge=1, title="The number of answers")


class AnswerListRequest(AnswerFilter):
    """Asks for the newest `limit` of the answers that the filter chooses."""

    limit: int = Field(50, ge=1)


class TakeBackRequest(AnswerFilter, ChangeRequest):
    """Takes back the `answers` with these ids, or else all that the filter chooses among those given `until` a time.

    That time is of the newest answer that the user saw, so one that has arrived since is not taken back unseen.
    """

    answers: list[str] | None = None
    until: str | None = None


class NewSettings(AspectRequest):
    """Changes the words for what the user likes and dislikes, or adds classes. None leaves a setting as it is.

    With a `rater`, it can be undone.
    """

    id: Name | None = None
    rater: Name | None = None
    like: str | None = Field(None, max_length=300, title="What you like")
    dislike: str | None = Field(None, max_length=300, title="What you dislike")
    classes: list[Name] | None = Field(None, title="A class")
