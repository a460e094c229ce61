"""What has become of the labels that a checkpoint was trained with: still there, taken back, or missing.

An answer is *taken back* when it leaves its file by the user's act in the app, which keeps a count: it is withdrawn,
replaced, or moved to another aspect. Labels that are gone in any other way are *missing*, which may be an accident. An
*aspect* is what is judged, such as quality, and a *source* is one origin of labels, such as a file.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.store.checkpoints import find_training_judgements, read_manifest
from curation_pipeline.core.store.history import LabelCounts, SourceLabelCounts
from curation_pipeline.core.store.tables import read_table
from curation_pipeline.feedback.judgements import OK, SET_ASIDE, UNLABELLED

# Losing a smaller share of the labels than this, or a smaller number, is ordinary editing.
_MAX_ORDINARY_SHARE = 0.2
_MIN_LABELS_IN_A_SHORTFALL = 5
_SETTINGS_THAT_CHOOSE_ROWS = {"aspect", "kind", "where", "rater_columns"}


class Shortfall(NamedTuple):
    """A source of feedback that `had` so many labels for an aspect, of which many are now `missing`."""

    source: str
    aspect: str
    had: int
    missing: int


@dataclass(frozen=True)
class LabelChanges:
    """How today's labels fall short of those that a checkpoint was trained with.

    Attributes:
        shortfalls: Where many labels are missing.
        taken_back_aspects: The aspects of which the user has taken back or replaced many answers.
        merged_aspects: The aspects into which the user has moved many answers of another.
    """

    shortfalls: Sequence[Shortfall] = ()
    taken_back_aspects: frozenset[str] = frozenset()
    merged_aspects: frozenset[str] = frozenset()

    @property
    def deliberate_aspects(self) -> frozenset[str]:
        """The aspects whose answers the user has changed so much that a very different model is no accident."""
        return self.taken_back_aspects | self.merged_aspects


def count_labels(
    table_file: Path, feedback: Sequence[FeedbackSettings], config: ProjectConfig, taken_back: Mapping[str, int]
) -> LabelCounts:
    """Counts the labels of each source and aspect in a stored table `judgements`.

    Labels that a review or a setting has set aside count, since that was meant. Those whose images are gone do not.

    Args:
        table_file: The table.
        feedback: The settings of each source that the table was read from.
        config: The project's settings, which say where the app keeps its answers.
        taken_back: For each of the app's files, how many answers have ever been taken back.
    """
    table = read_table(table_file, ["source", "aspect", "status"])
    answers_folder = config.resolve(config.answers)
    app_sources = [entry.source for entry in feedback if config.resolve(entry.source).parent == answers_folder]
    # In the app's files, that status marks an answer that a later one has replaced.
    is_replaced = (pc.field("status") == UNLABELLED) & pc.field("source").isin(pa.array(app_sources, pa.string()))
    present = table.filter(pc.field("status").isin([OK, SET_ASIDE]) | is_replaced)
    counts = present.group_by(["source", "aspect"]).aggregate([([], "count_all")]).sort_by("aspect").to_pylist()
    sources = {}
    for source in dict.fromkeys(entry.source for entry in feedback):
        by_aspect = {row["aspect"]: row["count_all"] for row in counts if row["source"] == source}
        if source in app_sources:
            sources[config.resolve(source).name] = SourceLabelCounts(by_aspect=by_aspect, from_app=True)
        else:
            entries = [entry for entry in feedback if entry.source == source]
            row_choices = [entry.model_dump(include=_SETTINGS_THAT_CHOOSE_ROWS) for entry in entries]
            sources[source] = SourceLabelCounts(by_aspect=by_aspect, selection=json_digest(row_choices)[:16])
    return LabelCounts(sources=sources, taken_back=dict(taken_back))


def count_labels_from_lineage(checkpoint: Path, config: ProjectConfig) -> LabelCounts | None:
    """Counts the labels that the checkpoint in this folder was trained with, for a history that did not store them.

    Returns None once the table `judgements` of that time has been cleaned away.
    """
    table_file = find_training_judgements(checkpoint)
    if table_file is None:
        return None
    entries = read_manifest(checkpoint)["lineage"]["feedback"]
    feedback = [FeedbackSettings.model_construct(**entry) for entry in entries]
    return count_labels(table_file, feedback, config, taken_back={})


def label_changes(then: LabelCounts | None, now: LabelCounts) -> LabelChanges:
    """Returns where many labels have gone missing, or were taken back, between two counts.

    Many is over a fifth, and for missing labels also at least five. A source that the project file has since dropped,
    or whose rows it chooses differently, is passed over. If `then` is None, nothing counts as changed.
    """
    if then is None:
        return LabelChanges()
    shortfalls = []
    had_by_aspect = Counter[str]()
    taken_back_by_aspect = Counter[str]()
    for source, earlier in then.sources.items():
        current = now.sources.get(source)
        is_read_as_before = current is not None and current.selection == earlier.selection
        if not earlier.from_app and not is_read_as_before:
            continue  # the project file was changed to leave those labels out
        taken_back = max(now.taken_back.get(source, 0) - then.taken_back.get(source, 0), 0)
        for aspect, had in earlier.by_aspect.items():
            had_by_aspect[aspect] += had
            taken_back_by_aspect[aspect] += taken_back
            remaining = current.by_aspect.get(aspect, 0) if current else 0
            missing = had - remaining - taken_back
            if missing >= _MIN_LABELS_IN_A_SHORTFALL and missing > _MAX_ORDINARY_SHARE * had:
                shortfalls.append(Shortfall(source, aspect, had, missing))
    taken_back_aspects = frozenset(
        aspect for aspect, had in had_by_aspect.items() if taken_back_by_aspect[aspect] > _MAX_ORDINARY_SHARE * had
    )
    merged_aspects = frozenset(
        aspect for aspect, had in had_by_aspect.items() if _moved_into(aspect, then, now) > _MAX_ORDINARY_SHARE * had
    )
    return LabelChanges(shortfalls, taken_back_aspects, merged_aspects)


def _moved_into(aspect: str, then: LabelCounts, now: LabelCounts) -> int:
    """Returns how many of the answers that the aspect has gained in the app may have left other aspects on purpose."""
    files_of_aspect = {name for name, source in now.sources.items() if source.from_app and aspect in source.by_aspect}
    gained = 0
    for name in files_of_aspect:
        had = then.sources[name].by_aspect.get(aspect, 0) if name in then.sources else 0
        gained += now.sources[name].by_aspect[aspect] - had
    other_files = now.taken_back.keys() - files_of_aspect
    left_other_files = sum(max(now.taken_back[name] - then.taken_back.get(name, 0), 0) for name in other_files)
    return min(gained, left_other_files)
