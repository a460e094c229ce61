"""Requests for questions to put to a rater."""

from typing import Literal

from pydantic import Field

from curation_pipeline.app.requests.base import AspectRequest, ImageId, Name, Way
from curation_pipeline.app.requests.selection import SelectionQuery


class LabellingSetup(AspectRequest):
    """What to ask, and whom.

    Attributes:
        way: How the rater will answer.
        rater: Who will answer. Nobody is asked the same question twice.
        goal: "learn" asks what teaches the model most, and "best" looks for the best images.
        size: How many images a choice is among.
        within: Ask only about the images that the grid shows for this query.
        among: Ask only about these images.
    """

    way: Way
    rater: Name | None = Field(None, title="Your name")
    goal: Literal["learn", "best"] = "learn"
    size: int = Field(4, ge=3, le=9)
    within: SelectionQuery | None = None
    among: list[ImageId] | None = None

    @property
    def images_per_question(self) -> int:
        """How many images a question has, if the project has enough."""
        return {"pairs": 2, "choices": self.size}.get(self.way, 1)


class QuestionRequest(LabellingSetup):
    """Asks which images to show a rater next.

    Attributes:
        skipped: Images to leave out.
        pending: The images of each question that the page holds, and whose answer is not on disk yet.
    """

    skipped: list[ImageId] = []
    pending: list[tuple[ImageId, ...]] = []


class ProgressRequest(LabellingSetup):
    """Asks how much is left to answer, and whether the page's `images` are still worth asking about."""

    images: list[ImageId] = []
