"""Questions about the entries of `feedback` in the project file, which need none of their files to be read.

An *entry* names a file of labels and says how to read it: by its *kind* (rating, pair, ...) or its *format* (a known
layout, such as Pick-a-Pic's). Its *aspect* is what is judged, such as quality, and its *source* is usually its path.
"""

from collections.abc import Sequence

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.errors import ConfigError, did_you_mean
from curation_pipeline.feedback.formats import FORMATS
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import SCORE, Kind
from curation_pipeline.urls import without_secrets


def expected_head(entry: FeedbackSettings) -> str:
    """Returns which output of the model an entry will train: "score", "classes" or "regions".

    That follows from the entry's kind, or its format's first kind. It is "score" for classes that have `scores`, and
    where the kind is not known.
    """
    kind = entry.kind
    if kind is None and entry.format and entry.format in FORMATS:
        kind = next((layout.kind for layout in FORMATS[entry.format].layouts), None)
    if kind is None or kind not in KINDS or entry.scores:
        return SCORE
    return KINDS[kind].head


def loss_name(kind: Kind, settings: FeedbackSettings) -> str:
    """Returns the loss that an entry asks for, or else its kind's default. Raises ConfigError for an unknown one."""
    if settings.loss is not None and settings.loss not in kind.losses:
        raise ConfigError(
            f"feedback '{settings.source}': unknown loss '{settings.loss}'. {did_you_mean(settings.loss, kind.losses)}"
        )
    return settings.loss or kind.losses[0]


def find_entry(feedback: Sequence[FeedbackSettings], aspect: str, source: str, kind: str) -> FeedbackSettings:
    """Returns the entry that a judgement with this aspect, source and kind came from, or else default settings.

    One file may be listed once for each aspect and kind. An entry that names the kind comes before one that leaves it
    to its format.
    """
    candidates = [entry for entry in feedback if entry.aspect == aspect and entry.source == without_secrets(source)]
    for stated_kind in (kind, None):
        for entry in candidates:
            if entry.kind == stated_kind:
                return entry
    return FeedbackSettings(kind=kind)
