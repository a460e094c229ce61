"""Checks that a reviewer's corrected label makes sense: a class must exist, and a rating must be on the scale.

An *entry* is one item of `feedback` in the project file. A judgement's *source* names its entry's file, its *kind* is
its type (rating, pair, ...), and its *aspect* is what is judged, such as quality.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.config.project import resolve_path
from curation_pipeline.errors import Rejected, did_you_mean
from curation_pipeline.feedback.app_answers import is_from_app
from curation_pipeline.feedback.cells import Cells
from curation_pipeline.feedback.entries import find_entry
from curation_pipeline.feedback.judgements import OK, SET_ASIDE
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import CLASSES, Kind, Label, ReadContext
from curation_pipeline.feedback.kinds.classes import read_class_map
from curation_pipeline.feedback.kinds.rating import Rating
from curation_pipeline.feedback.raters.outliers import outlier_bounds

CORRECTION_COLUMNS = ["aspect", "source", "kind", "status", "label", "decision"]  # that `Corrections` reads
_MAX_STEPS_OFFERED = 11  # as from 0 to 10
_MIN_RATINGS_TO_GUESS_SCALE = 8
_MIN_RATINGS_TO_TRUST_ENDS = 100


class AllowedCorrections(NamedTuple):
    """What the labels of one feedback file may be corrected to. An empty attribute sets no limit.

    Attributes:
        kind: The kind of feedback, which reads a typed label.
        classes: The classes to choose from.
        class_map: The entry's map from what a file says to those classes.
        ends: The lowest and the highest rating that is accepted.
        steps: All the values of a short scale of whole numbers, to offer as buttons.
        takes_any_class: Whether `classes` are only those to offer.
    """

    kind: Kind
    classes: Sequence[str] = ()
    class_map: Mapping[str, str] | None = None
    ends: tuple[float, float] | None = None
    steps: Sequence[str] = ()
    takes_any_class: bool = False


class Corrections:
    """Says what each judgement's label may be corrected to, going by its entry and by the other labels.

    Args:
        judgements: The project's judgements, with at least `CORRECTION_COLUMNS`.
        feedback: The entries of `feedback` in the project file.
        root: The project's folder, in which a `class_map` is looked for.
    """

    def __init__(self, judgements: pa.Table, feedback: Sequence[FeedbackSettings], root: Path) -> None:
        self._judgements = judgements.select(CORRECTION_COLUMNS)
        self._entries = feedback
        self._root = root
        self._allowed: dict[tuple[str, str, str], AllowedCorrections] = {}

    def allowed_for(self, judgement: Mapping[str, Any]) -> AllowedCorrections:
        """Returns what a judgement may be corrected to. That depends only on its `aspect`, `source` and `kind`."""
        key = (judgement["aspect"], judgement["source"], judgement["kind"])
        if key not in self._allowed:
            self._allowed[key] = self._work_out_allowed(*key)
        return self._allowed[key]

    def parse_label(self, judgement: Mapping[str, Any], typed: str | None) -> Label:
        """Reads what a reviewer typed as the new label of a judgement, which must have its images' `paths`.

        Raises:
            Rejected: It is no label of that kind, or not one that is allowed.
        """
        allowed = self.allowed_for(judgement)
        kind = allowed.kind
        if kind.label_role is None:
            raise Rejected(f"a {kind.name} can be kept or dropped, but not typed in")
        paths = judgement["paths"]
        cells = Cells({"images": paths, "image_a": paths[0], "image_b": paths[-1], kind.label_role: typed})
        label = kind.label(cells, ReadContext("", allowed.class_map))
        if allowed.classes and not allowed.takes_any_class and label.text not in allowed.classes:
            hint = did_you_mean(label.text, allowed.classes)
            raise Rejected(f"no label has the class {label.text[:60]!r}. {hint} A new class needs a 'class_map'")
        if allowed.ends:
            low, high = allowed.ends
            if not low <= float(label.text) <= high:
                raise Rejected(
                    f"the rating {label.text} is far from the other ratings of {judgement['source']}. Give one from "
                    f"{low:g} to {high:g}, or state the scale as 'range'"
                )
        return label

    def _work_out_allowed(self, aspect: str, source: str, kind_name: str) -> AllowedCorrections:
        """Takes the classes or the scale from the entry, or else from the labels that the aspect already has."""
        entry = find_entry(self._entries, aspect, source, kind_name)
        kind = KINDS[kind_name].for_source(entry)
        if scores := entry.scores:
            return AllowedCorrections(kind, sorted(scores, key=lambda name: scores[name]))
        if kind.head == CLASSES and entry.class_map:
            class_map = read_class_map(resolve_path(self._root, entry.class_map))
            return AllowedCorrections(kind, sorted(set(class_map.values())), class_map)

        # Earlier corrections are left out, or each could stretch the scale for the next.
        is_as_written = pc.field("status").isin([OK, SET_ASIDE]) & ~pc.field("decision").isin(["fix"])
        peers = self._judgements.filter(
            is_as_written & (pc.field("aspect") == aspect) & (pc.field("kind") == kind_name)
        )
        if kind.head == CLASSES:
            # In the app, the last answer with a class can be taken back after another has been corrected to it.
            classes = sorted(peers["label"].unique().to_pylist())
            return AllowedCorrections(kind, classes, takes_any_class=is_from_app(entry))
        if isinstance(kind, Rating):
            ratings = peers.filter(pc.field("source") == source)["label"].cast(pa.float64()).to_numpy()
            return _allowed_ratings(kind, ratings, entry.range)
        return AllowedCorrections(kind)


def _allowed_ratings(kind: Kind, ratings: np.ndarray, stated_range: tuple[float, float] | None) -> AllowedCorrections:
    """Returns the ratings that a correction may give: the stated range, or else a guess from a file's ratings [n].

    The guess is their range without wild outliers, widened by half of its length at each end unless there are many
    ratings on a short scale of whole numbers. With too few ratings, or all alike, there is no limit.
    """
    if stated_range:
        low, high = stated_range
    else:
        lowest_sound, highest_sound = outlier_bounds(ratings)
        ratings = ratings[(lowest_sound <= ratings) & (ratings <= highest_sound)]
        if len(ratings) < _MIN_RATINGS_TO_GUESS_SCALE or not np.ptp(ratings):
            return AllowedCorrections(kind)
        low = float(ratings.min())
        high = float(ratings.max())

    are_whole_numbers = not np.any(np.append(ratings, [low, high]) % 1)
    has_few_steps = are_whole_numbers and high - low < _MAX_STEPS_OFFERED
    steps = [str(step) for step in range(int(low), int(high) + 1)] if has_few_steps else []
    are_ends_known = stated_range or (has_few_steps and len(ratings) >= _MIN_RATINGS_TO_TRUST_ENDS)
    if not are_ends_known:
        # Means, and a few whole stars, may not reach the ends of their scale.
        margin = (high - low) / 2
        decimals = 1 - int(np.floor(np.log10(high - low)))  # two significant digits of the span
        low = round(low - margin, decimals)
        high = round(high + margin, decimals)
    return AllowedCorrections(kind, ends=(low, high), steps=steps)
