"""Which head a feedback entry will teach, as far as that can be told without reading its files."""

from collections.abc import Sequence

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.errors import ConfigError, did_you_mean
from curation_pipeline.core.urls import without_secrets
from curation_pipeline.feedback.formats import FORMATS
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import SCORE, Kind


def expected_head(entry: FeedbackSettings) -> str:
    """Returns the head of the entry's kind, or of its format's first kind. Classes with `scores` teach a score."""
    kind = entry.kind
    if kind is None and entry.format and entry.format in FORMATS:
        kind = next((layout.kind for layout in FORMATS[entry.format].layouts), None)
    if kind is None or kind not in KINDS or entry.scores:
        return SCORE
    return KINDS[kind].head


def loss_name(kind: Kind, settings: FeedbackSettings) -> str:
    if settings.loss is not None and settings.loss not in kind.losses:
        raise ConfigError(
            f"feedback '{settings.source}': unknown loss '{settings.loss}'. {did_you_mean(settings.loss, kind.losses)}"
        )
    return settings.loss or kind.losses[0]


def find_entry(feedback: Sequence[FeedbackSettings], aspect: str, source: str, kind: str) -> FeedbackSettings:
    """Returns the entry that a judgement came from. One file may be listed once for each aspect and kind."""
    own = [entry for entry in feedback if (entry.aspect, entry.source) == (aspect, without_secrets(source))]
    named = [entry for entry in own if entry.kind == kind] or [entry for entry in own if entry.kind is None]
    return named[0] if named else FeedbackSettings(kind=kind)
