"""Reading the `evaluation` table: the figure to lead with, what it is held against, and paired leads."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.splits.assignment import TEST, VAL

Row = dict[str, Any]
UNSEEN = "unseen"  # in place of a split, for another project's checkpoint: every row that it was not trained on
SPLITS_BY_PREFERENCE = (UNSEEN, "cv", TEST, VAL)  # there is a `cv` only where the test split cannot speak for itself
SEEN_IMAGES = "tests unseen votes on seen images"
BY_IMAGE = "folds by image"
SHORTCUT = "shortcut"  # the arm that guesses from one fact which is not the picture
PAIRS_IN_ORDER, PAIRS_ALIKE, PAIRS_SAME_FACT = "pairs_in_order", "pairs_alike", "pairs_same_fact"
SRCC_ADJUSTED, PAIRS_ADJUSTED = "srcc_adjusted", "pairs_adjusted"  # without the effects of prompt and fact
ENOUGH_PAIRS = 50  # that share prompt and fact, for their figure to stand by itself
METRIC_NAMES = {
    "srcc": "rank correlation (SRCC)",
    "srcc_means": "rank correlation (SRCC) with the images' mean ratings",
    "iou": "overlap (IoU)",
}
SPLIT_NAMES = {"cv": "cross-validation", TEST: "the test split", VAL: "the validation split", UNSEEN: "all splits"}
_FEWEST_TO_TELL = 10
_WIDE = 0.3  # an interval
source_of = itemgetter("aspect", "source", "kind")


class Headline(NamedTuple):
    """The model's figure for one source, with the same metric's bounds on the same rows."""

    row: Row
    chance: float | None
    ceiling: float | None
    beats_base_rates: bool = False  # for classes: whether its probabilities are clearly better than those

    @property
    def figure_beats_chance(self) -> bool | None:
        """None where there is too little to tell by."""
        row = self.row
        if self.chance is None or (row["low"] is None and (row["value"] is not None or row["n"] < _FEWEST_TO_TELL)):
            return None
        return row["value"] is not None and row["low"] > self.chance

    @property
    def beats_chance(self) -> bool | None:
        return self.beats_base_rates or self.figure_beats_chance

    @property
    def is_unsure(self) -> bool:
        return self.row["low"] is not None and self.row["high"] - self.row["low"] > _WIDE

    @property
    def too_few_held_out(self) -> bool:
        """Whether only a small split speaks for the model, as where cross-validation cannot stand for it."""
        return not self.beats_chance and self.row["split"] != "cv" and (self.is_unsure or self.beats_chance is None)


def main_figures(
    table: pa.Table, arm: str, splits: Sequence[str] = SPLITS_BY_PREFERENCE, *, undefined: bool = False
) -> list[Row]:
    """An arm's leading figure for each source, from the first of the splits that has one."""
    ranked = [
        (row["value"] is None, splits.index(row["split"]), _metrics(row).index(row["metric"]), position, row)
        for position, row in enumerate(_whole(table, arm))
        if row["split"] in splits and row["metric"] in _metrics(row) and (undefined or row["value"] is not None)
    ]
    best = {source_of(row): row for *_, row in sorted(ranked, reverse=True)}
    return [best[source] for source in dict.fromkeys(source_of(row) for *_, row in ranked)]


def headlines(table: pa.Table) -> list[Headline]:
    rows = [_of_stored_split(table, row) for row in main_figures(table, "checkpoint", undefined=True)]
    return [
        Headline(
            row,
            matching_row(table, row, "chance").get("value"),
            matching_row(table, row, "ceiling").get("value"),
            (matching_row(table, row, "checkpoint", "lead_over_base_rates").get("low") or 0) > 0,
        )
        for row in rows
    ]


def _of_stored_split(table: pa.Table, row: Row) -> Row:
    """For a test or validation file, returns the checkpoint's own figure in place of the cross-validated one.

    Cross-validation adds no rows to a source that lies wholly in one held-out split. Other rows come back unchanged.
    """
    for split in (TEST, VAL):
        stored = matching_row(table, row | {"split": split}, "checkpoint")
        if row["split"] != "cv" or stored.get("value") is None:
            continue
        has_same_rows = stored["n"] + stored["leaked"] == row["n"] + row["leaked"]
        is_flattering_test = split == TEST and SEEN_IMAGES in stored["protocol"]
        if has_same_rows and not is_flattering_test:
            return stored
    return row


def matching_row(table: pa.Table, row: Row, arm: str, metric: str | None = None) -> Row:
    """Another arm's row, or another metric's, for the same source and split. Empty if there is none."""
    wanted = source_of(row), row["split"], metric or row["metric"]
    return next((own for own in _whole(table, arm) if (source_of(own), own["split"], own["metric"]) == wanted), {})


def arm_figures(table: pa.Table) -> list[Row]:
    """For each source, every arm's figure on the rows that the comparison leads with."""
    arms = [arm for arm in pc.unique(table["arm"]).to_pylist() if arm not in ("raters", "encoder")]
    leading = {source_of(row): row for arm in ("checkpoint", "all") for row in main_figures(table, arm)}
    found = (matching_row(table, row, arm) for row in leading.values() for arm in arms)
    return [row for row in found if row.get("value") is not None]


class SubsetComparison(NamedTuple):
    subset: Row
    random: float
    lead: Row

    @property
    def sign(self) -> int:
        """1 or -1 where the whole paired interval lies on that side of zero, to the digits that are shown."""
        low, high = self.lead.get("low"), self.lead.get("high")
        return 0 if low is None or high is None else (round(low, 3) > 0) - (round(high, 3) < 0)

    def __str__(self) -> str:
        row, lead = self.subset, self.lead
        text = f"{row['aspect']} ({row['source']}): {row['metric']} {row['value']:z.3f} against {self.random:z.3f}"
        if lead.get("low") is None:
            return f"{text}, with no interval"
        return f"{text}, a lead of {lead['value']:+z.3f} (95% interval {lead['low']:+z.3f} to {lead['high']:+z.3f})"


def subset_comparisons(table: pa.Table) -> list[SubsetComparison]:
    """Each main figure of the subset, with that of random subsets of its size."""
    pairs = ((row, matching_row(table, row, "random").get("value")) for row in main_figures(table, "subset"))
    return [
        SubsetComparison(row, random, matching_row(table, row, "subset", "lead_over_random"))
        for row, random in pairs
        if random is not None
    ]


def _whole(table: pa.Table, arm: str) -> list[Row]:
    return table.filter((pc.field("arm") == arm) & pc.field("by").is_null()).to_pylist()


def _metrics(row: Row) -> list[str]:
    """In order of preference. Classes that have scores are measured as ratings are."""
    if row["kind"] not in KINDS:
        return []
    kind = KINDS[row["kind"]]
    return [kind.main_metric] if kind.compares else ["srcc_means", kind.main_metric, "srcc"]
