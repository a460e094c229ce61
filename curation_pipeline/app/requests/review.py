"""Requests about the labels that a run has flagged as likely mistakes."""

from typing import Literal

from curation_pipeline.app.requests.base import AspectRequest


class NewDecision(AspectRequest):
    """A reviewer's decision about a label that a run has flagged as a likely mistake.

    Attributes:
        sample_id: The label's id in the table `judgements`.
        action: "undo" takes back the last decision about it.
        was: The label that the reviewer saw.
        label: For "fix", the right label.
    """

    sample_id: str
    action: Literal["keep", "fix", "drop", "undo"]
    was: str | None = None
    label: str | None = None
