"""Requests about the labels that a run has flagged as likely mistakes."""

from typing import Literal

from pydantic import Field

from curation_pipeline.app.requests.base import AspectRequest


class ReviewRequest(AspectRequest):
    """Asks for the labels to review. `on_show` is the `sample_id` of the one that the reviewer is looking at."""

    on_show: str | None = None


class NewDecision(AspectRequest):
    """A reviewer's decision about a label that a run has flagged as a likely mistake.

    Attributes:
        sample_id: The label's id in the table `judgements`.
        action: "undo" takes back the last decision about it.
        was: The label that the reviewer saw.
        label: For "fix", the right label.
        id: Is made by the page, so that a decision which arrives twice counts once.
    """

    sample_id: str
    action: Literal["keep", "fix", "drop", "undo"]
    was: str | None = None
    label: str | None = None
    id: str | None = Field(None, max_length=64)
