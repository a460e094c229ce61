"""Which head a feedback entry will teach, as far as that can be told without reading its files."""

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.feedback.formats import FORMATS
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import SCORE


def expected_head(entry: FeedbackSettings) -> str:
    """Returns the head of the entry's kind, or of its format's first kind. Classes with `scores` teach a score."""
    kind = entry.kind
    if kind is None and entry.format and entry.format in FORMATS:
        kind = next((layout.kind for layout in FORMATS[entry.format].layouts), None)
    if kind is None or kind not in KINDS or entry.scores:
        return SCORE
    return KINDS[kind].head
