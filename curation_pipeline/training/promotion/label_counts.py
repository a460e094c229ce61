"""What has become of the labels that a checkpoint was trained with: still there, taken back, or missing."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pyarrow.compute as pc

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.store.checkpoints import find_training_judgements, read_manifest
from curation_pipeline.core.store.history import LabelCounts, SourceLabelCounts
from curation_pipeline.core.store.tables import read_table
from curation_pipeline.feedback.judgements import OK, SET_ASIDE

# Losing fewer labels than this, as a share and as a number, is ordinary editing.
_ORDINARY_SHARE = 0.2
_FEWEST_MISSING = 5
_SETTINGS_THAT_CHOOSE_ROWS = {"aspect", "kind", "where", "rater_columns"}


class Shortfall(NamedTuple):
    """A source that has lost many labels of one aspect, which were not taken back."""

    source: str
    aspect: str
    had: int
    missing: int


@dataclass(frozen=True)
class LabelChanges:
    shortfalls: Sequence[Shortfall] = ()
    taken_back_aspects: frozenset[str] = frozenset()  # those of which many answers were taken back


def count_labels(
    table_file: Path, feedback: Sequence[FeedbackSettings], config: ProjectConfig, taken_back: Mapping[str, int]
) -> LabelCounts:
    """Counts the labels in a stored `judgements` table, which was read from the entries `feedback`.

    Labels that a review or a setting has set aside count, since that was meant. Those whose images are gone do not.
    `taken_back` has the app's count for each file of answers.
    """
    table = read_table(table_file, ["source", "aspect", "status"])
    present = table.filter(pc.field("status").isin([OK, SET_ASIDE]))
    counts = present.group_by(["source", "aspect"]).aggregate([([], "count_all")]).sort_by("aspect").to_pylist()
    sources = {}
    for source in dict.fromkeys(entry.source for entry in feedback):
        by_aspect = {row["aspect"]: row["count_all"] for row in counts if row["source"] == source}
        path = config.resolve(source)
        if path.parent == config.resolve(config.answers):
            sources[path.name] = SourceLabelCounts(by_aspect=by_aspect, from_app=True)
            continue
        entries = [entry for entry in feedback if entry.source == source]
        settings = [entry.model_dump(include=_SETTINGS_THAT_CHOOSE_ROWS) for entry in entries]
        sources[source] = SourceLabelCounts(by_aspect=by_aspect, selection=json_digest(settings)[:16])
    return LabelCounts(sources=sources, taken_back=dict(taken_back))


def count_labels_from_lineage(checkpoint: Path, config: ProjectConfig) -> LabelCounts | None:
    """Counts them for a checkpoint of a history of format 1. None once its `judgements` table has been cleaned away."""
    table_file = find_training_judgements(checkpoint)
    if table_file is None:
        return None
    entries = read_manifest(checkpoint)["lineage"]["feedback"]
    feedback = [FeedbackSettings.model_construct(**entry) for entry in entries]
    return count_labels(table_file, feedback, config, {})


def label_changes(then: LabelCounts | None, now: LabelCounts) -> LabelChanges:
    """Sets the labels that a checkpoint was trained with, if they are known, against today's."""
    if then is None:
        return LabelChanges()
    shortfalls = []
    had_by_aspect = Counter[str]()
    taken_back_by_aspect = Counter[str]()
    for name, earlier in then.sources.items():
        current = now.sources.get(name)
        if not earlier.from_app and (current is None or current.selection != earlier.selection):
            continue  # the project file was changed to leave those labels out
        taken_back = max(now.taken_back.get(name, 0) - then.taken_back.get(name, 0), 0)
        for aspect, had in earlier.by_aspect.items():
            had_by_aspect[aspect] += had
            taken_back_by_aspect[aspect] += taken_back
            left = current.by_aspect.get(aspect, 0) if current else 0
            missing = had - left - taken_back
            if missing >= _FEWEST_MISSING and missing > _ORDINARY_SHARE * had:
                shortfalls.append(Shortfall(name, aspect, had, missing))
    taken_back_aspects = frozenset(
        aspect for aspect, had in had_by_aspect.items() if taken_back_by_aspect[aspect] > _ORDINARY_SHARE * had
    )
    return LabelChanges(shortfalls, taken_back_aspects)
