"""Requests for questions to put to a rater."""

from typing import Literal

from pydantic import Field

from curation_pipeline.app.requests.base import AspectRequest, ImageId, Name, Way


class QuestionRequest(AspectRequest):
    """Asks which images to show a rater next.

    Attributes:
        way: How the rater will answer.
        rater: Who will answer. Nobody is asked twice about one image on its own, in the same way.
        goal: "learn" asks what teaches the model most, and "best" looks for the best images.
        size: How many images a choice is among.
        skipped: Images to leave out: those that the rater skipped, and those that are on the screen.
    """

    way: Way
    rater: Name | None = None
    goal: Literal["learn", "best"] = "learn"
    size: int = Field(4, ge=3, le=9)
    skipped: list[ImageId] = []
