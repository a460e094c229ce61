"""Which corrections of a label make sense, beyond its form: a class that exists, and a rating on the scale."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.config.project import resolve_path
from curation_pipeline.core.errors import Rejected, did_you_mean
from curation_pipeline.feedback.cells import Cells
from curation_pipeline.feedback.entries import find_entry
from curation_pipeline.feedback.judgements import OK, SET_ASIDE
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import CLASSES, Kind, Label, ReadContext
from curation_pipeline.feedback.kinds.classes import read_class_map
from curation_pipeline.feedback.kinds.rating import Rating
from curation_pipeline.feedback.raters.outliers import outlier_bounds

CORRECTION_COLUMNS = [
    "aspect",
    "source",
    "kind",
    "status",
    "label",
    "decision",
]  # that `Corrections` reads of the judgements
_MOST_STEPS, _FEWEST_FOR_SCALE, _FEWEST_TO_SHOW_ENDS = 11, 8, 100


class AllowedCorrections(NamedTuple):
    """What one source's labels may be corrected to."""

    kind: Kind
    classes: Sequence[str] = ()
    class_map: Mapping[str, str] | None = None
    ends: tuple[float, float] | None = None
    steps: Sequence[str] = ()  # all the values of a short scale of whole numbers


class Corrections:
    def __init__(self, judgements: pa.Table, feedback: Sequence[FeedbackSettings], root: Path) -> None:
        self._judgements, self._feedback, self._root = judgements.select(CORRECTION_COLUMNS), feedback, root
        self._offers: dict[tuple[str, str, str], AllowedCorrections] = {}

    def allowed_for(self, judgement: Mapping[str, Any]) -> AllowedCorrections:
        if (key := (judgement["aspect"], judgement["source"], judgement["kind"])) not in self._offers:
            self._offers[key] = self._find_offer(*key)
        return self._offers[key]

    def parse_label(self, judgement: Mapping[str, Any], typed: str | None) -> Label:
        """`judgement` has its images' `paths` too. Raises Rejected."""
        allowed_for, images = self.allowed_for(judgement), judgement["paths"]
        if (kind := allowed_for.kind).label_role is None:
            raise Rejected(f"a {kind.name} can be kept or dropped, but not typed in")
        values = {"images": images, "image_a": images[0], "image_b": images[-1], kind.label_role: typed}
        label = kind.label(Cells(values), ReadContext("", allowed_for.class_map))
        if allowed_for.classes and label.text not in allowed_for.classes:
            hint = did_you_mean(label.text, allowed_for.classes)
            raise Rejected(f"no label has the class {label.text[:60]!r}. {hint} A new class needs a 'class_map'")
        if allowed_for.ends and not allowed_for.ends[0] <= float(label.text) <= allowed_for.ends[1]:
            raise Rejected(
                f"the rating {label.text} is far from the other ratings of {judgement['source']}. Give one from "
                f"{allowed_for.ends[0]:g} to {allowed_for.ends[1]:g}, or state the scale as 'range'"
            )
        return label

    def _find_offer(self, aspect: str, source: str, name: str) -> AllowedCorrections:
        entry = find_entry(self._feedback, aspect, source, name)
        kind = KINDS[name].for_source(entry)
        # Earlier corrections are left out, or each could stretch the scale for the next.
        used = pc.field("status").isin([OK, SET_ASIDE]) & ~pc.field("decision").isin(["fix"])
        alike = self._judgements.filter(used & (pc.field("aspect") == aspect) & (pc.field("kind") == name))
        if entry.scores:
            return AllowedCorrections(kind, sorted(entry.scores, key=entry.scores.__getitem__))
        if kind.head == CLASSES and entry.class_map:
            class_map = read_class_map(resolve_path(self._root, entry.class_map))
            return AllowedCorrections(kind, sorted(set(class_map.values())), class_map)
        if kind.head == CLASSES:
            return AllowedCorrections(kind, sorted(alike["label"].unique().to_pylist()))
        if isinstance(kind, Rating):
            ratings = alike.filter(pc.field("source") == source)["label"].cast(pa.float64()).to_numpy()
            return _scale(kind, ratings, entry.range)
        return AllowedCorrections(kind)


def _scale(kind: Kind, ratings: np.ndarray, stated: tuple[float, float] | None) -> AllowedCorrections:
    if not stated:
        low, high = outlier_bounds(ratings)
        ratings = ratings[(low <= ratings) & (ratings <= high)]
        if len(ratings) < _FEWEST_FOR_SCALE or not np.ptp(ratings):
            return AllowedCorrections(kind)
    low, high = stated or (float(ratings.min()), float(ratings.max()))
    is_short = not np.any(np.r_[ratings, low, high] % 1) and high - low < _MOST_STEPS
    steps = list(map(str, range(int(low), int(high) + 1))) if is_short else []
    # Means, and a few whole stars, may not reach the ends of their scale.
    if not (stated or (is_short and len(ratings) >= _FEWEST_TO_SHOW_ENDS)):
        margin, digits = (high - low) / 2, 1 - int(np.floor(np.log10(high - low)))
        low, high = round(low - margin, digits), round(high + margin, digits)
    return AllowedCorrections(kind, ends=(low, high), steps=steps)
