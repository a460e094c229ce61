"""Picking figures out of the table `evaluation`: the one to lead with, and those to hold it against.

Each row of that table is one figure: a `metric` with its `value` and 95% interval (`low` to `high`), measured on one
`split` of one `source` of feedback, for one `aspect` (what is judged, such as quality). `n` is how many judgements or
pairs it rests on, and `leaked` how many judgements were left out because their images had been trained on. The row's
`arm` says whose figure it is: that of the model in use (`checkpoint`), a bound (`chance`, `ceiling`), or that of a head
trained on part of the data (`all`, `subset`, `random` and others).
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import SCORE
from curation_pipeline.feedback.splits.assignment import TEST, VAL
from curation_pipeline.reward.aspects import default_first, score_meanings

Row = dict[str, Any]

# In the column `split`, for another project's checkpoint: every judgement that it was not trained on.
UNSEEN = "unseen"
# The table has cross-validated figures (`cv`) only where the test split is too small to be relied on.
SPLITS_BY_PREFERENCE = (UNSEEN, "cv", TEST, VAL)
SPLIT_NAMES = {"cv": "cross-validation", TEST: "the test split", VAL: "the validation split", UNSEEN: "all splits"}

# Phrases in the column `protocol`, which readers of a stored table look for.
SEEN_IMAGES = "tests unseen votes on seen images"
BY_IMAGE = "folds by image"

# The arm that guesses the labels from one fact that is not the picture, such as the folder.
SHORTCUT = "shortcut"

# Metrics. The first three are the share of pairs of images that are put in the labels' order.
PAIRS_IN_ORDER = "pairs_in_order"  # among all pairs
PAIRS_ALIKE = "pairs_alike"  # among pairs that share their prompt and the shortcut's fact
PAIRS_SAME_FACT = "pairs_same_fact"  # among pairs that share that fact
SRCC_ADJUSTED = "srcc_adjusted"  # for ratings: the rank correlation without the effects of prompt and fact
PAIRS_ADJUSTED = "pairs_adjusted"  # for votes: a share of pairs without the effect of the fact
LOG_BAYES_FACTOR = "log_bayes_factor"  # how strongly the labels depend on the images, as a decimal logarithm
METRIC_NAMES = {
    "srcc": "rank correlation (SRCC)",
    "srcc_means": "rank correlation (SRCC) with the images' mean ratings",
    "iou": "overlap (IoU)",
}

ENOUGH_PAIRS = 50  # with fewer pairs, `pairs_alike` is not relied on
_MIN_ROWS_TO_JUDGE = 10
_WIDE_INTERVAL = 0.3
_NEAR_CEILING = 0.02
_ENOUGH_TEST_IMAGES = 100  # for a test file to lead in place of a larger, cross-validated source

# These two decide on a cross-validated figure. benchmarks/random_answers.py measures how often luck passes them.
_MIN_BAYES_FACTOR = 200
_BEYOND_DOUBT = 3  # a lead over chance, in lengths of the lower side of the figure's interval


def is_more_than_luck(value: float, low: float, chance: float, log_bayes_factor: float | None) -> bool:
    """Whether a figure, whose 95% interval reaches down to `low`, shows that a model is better than `chance`.

    The interval must lie above chance. But whoever labels sees a cross-validated figure after every answer, which gives
    luck many tries. So if the labels' `log_bayes_factor` is given, either it or the lead must also be very large.
    """
    if low <= chance:
        return False
    if log_bayes_factor is None or log_bayes_factor >= math.log10(_MIN_BAYES_FACTOR):
        return True
    return value - chance >= _BEYOND_DOUBT * (value - low)


class Headline(NamedTuple):
    """The checkpoint's main figure for one source of feedback, with its bounds on the same judgements.

    Attributes:
        row: The figure, as a row of the table `evaluation`.
        chance: What the best guess that ignores the images reaches.
        ceiling: The most that a model could reach, given the raters' disagreement. None if that is not known.
        beats_base_rates: For classes, whether the model's probabilities are clearly better than the classes' shares.
        log_bayes_factor: For a cross-validated figure, how strongly its labels depend on the images.
    """

    row: Row
    chance: float | None
    ceiling: float | None
    beats_base_rates: bool = False
    log_bayes_factor: float | None = None

    @property
    def figure_beats_chance(self) -> bool | None:
        """Whether the figure lies further above chance than luck could put it. None with too little data to tell."""
        if self.chance is None:
            return None
        if self.row["value"] is None:
            # With enough judgements, an undefined figure is a result in itself: all scores or all labels tie.
            is_too_small = self.row["low"] is None and self.row["n"] < _MIN_ROWS_TO_JUDGE
            return None if is_too_small else False
        if self.row["low"] is None:
            return None
        return is_more_than_luck(self.row["value"], self.row["low"], self.chance, self.log_bayes_factor)

    @property
    def beats_chance(self) -> bool | None:
        """Whether the figure, or for classes the probabilities, clearly beat chance. None if that cannot be told."""
        return self.beats_base_rates or self.figure_beats_chance

    @property
    def has_wide_interval(self) -> bool:
        """Whether the figure's interval is too wide to say how good the model is."""
        return self.row["low"] is not None and self.row["high"] - self.row["low"] > _WIDE_INTERVAL

    @property
    def has_too_few_held_out(self) -> bool:
        """Whether the figure is from a validation or test split that is too small to show that the model works."""
        if self.beats_chance or self.row["split"] == "cv":
            return False
        return self.has_wide_interval or self.beats_chance is None

    @property
    def is_at_ceiling(self) -> bool:
        """Whether the model beats chance, and comes about as high as these labels allow."""
        return bool(self.beats_chance and self.ceiling and self.row["value"] > self.ceiling - _NEAR_CEILING)


class SubsetComparison(NamedTuple):
    """A head trained on the hard subset, against heads trained on random subsets of the same size, for one source.

    The *hard subset* is the judgements that were selected as most worth training on.

    Attributes:
        subset: The row with the main figure of the hard subset's head.
        random: The mean of the same figure over the random subsets.
        lead: The row with the difference between the two, and its paired interval. Empty if there is none.
    """

    subset: Row
    random: float
    lead: Row

    @property
    def sign(self) -> int:
        """1 if the subset is clearly ahead, -1 if it is clearly behind, and otherwise 0.

        The interval is rounded as it is shown, so that "clearly" never stands beside an end of 0.000.
        """
        low = self.lead.get("low")
        high = self.lead.get("high")
        if low is None or high is None:
            return 0
        if round(low, 3) > 0:
            return 1
        return -1 if round(high, 3) < 0 else 0


def source_key(row: Row) -> tuple[str, str, str]:
    """Returns what identifies the feedback that a row was measured on: its aspect, source and kind."""
    return row["aspect"], row["source"], row["kind"]


def head_of(row: Row) -> str:
    """Returns which type of head (score, classes or regions) a main figure measures.

    Classes that were given scores are learned and measured as ratings are.
    """
    return SCORE if row["metric"].startswith("srcc") else KINDS[row["kind"]].head


def matching_row(table: pa.Table, row: Row, arm: str, metric: str | None = None) -> Row:
    """Returns the row of `arm` with the same source and split as `row`, or an empty dict if there is none.

    Its metric is `metric`, by default that of `row`.
    """
    wanted = (source_key(row), row["split"], metric or row["metric"])
    for other in _unsliced_rows(table, arm):
        if (source_key(other), other["split"], other["metric"]) == wanted:
            return other
    return {}


def main_figures(
    table: pa.Table, arm: str, splits: Sequence[str] = SPLITS_BY_PREFERENCE, *, include_undefined: bool = False
) -> list[Row]:
    """Returns one row of `arm` for each source: its main metric, on the first of the `splits` that has a value.

    With `include_undefined`, a source whose figures are all undefined gets a row too.
    """

    def preference(row: Row) -> tuple[bool, int, int]:
        return row["value"] is None, splits.index(row["split"]), _main_metrics(row).index(row["metric"])

    rows_by_source: dict[tuple[str, str, str], list[Row]] = {}
    for row in _unsliced_rows(table, arm):
        is_main = row["split"] in splits and row["metric"] in _main_metrics(row)
        if is_main and (include_undefined or row["value"] is not None):
            rows_by_source.setdefault(source_key(row), []).append(row)
    return [min(rows, key=preference) for rows in rows_by_source.values()]


def headlines(table: pa.Table) -> list[Headline]:
    """Returns the checkpoint's main figure for each source, with chance and the ceiling."""
    return [
        _headline(table, _prefer_stored_split(table, row))
        for row in main_figures(table, "checkpoint", include_undefined=True)
    ]


def leading_headlines(table: pa.Table) -> list[Headline]:
    """Returns one headline for each aspect, that of its most informative source.

    The default aspect comes first: the first whose score says how good an image is.
    """
    all_headlines = headlines(table)
    meanings = score_meanings((headline.row["aspect"], head_of(headline.row)) for headline in all_headlines)
    leading = []
    for aspect in default_first(meanings):
        of_aspect = [headline for headline in all_headlines if headline.row["aspect"] == aspect]
        leading.append(max(of_aspect, key=_informativeness))
    return leading


def other_headlines(table: pa.Table, leading: Headline) -> list[Headline]:
    """Returns the headlines of the other sources of the same aspect."""
    return [other for other in headlines(table) if other.row["aspect"] == leading.row["aspect"] and other != leading]


def arm_figures(table: pa.Table) -> list[Row]:
    """Returns every arm's main figure for each source, all on one split, so that they can be plotted together.

    The split is that of the arm `all`, or failing that the checkpoint's.
    """
    arms = [arm for arm in pc.unique(table["arm"]).to_pylist() if arm not in ("raters", "encoder")]
    references = {source_key(row): row for row in main_figures(table, "checkpoint")}
    references |= {source_key(row): row for row in main_figures(table, "all")}
    rows = [matching_row(table, reference, arm) for reference in references.values() for arm in arms]
    return [row for row in rows if row.get("value") is not None]


def subset_comparisons(table: pa.Table) -> list[SubsetComparison]:
    """Returns the hard subset against random subsets, for each source on which both were measured."""
    comparisons = []
    for row in main_figures(table, "subset"):
        random = matching_row(table, row, "random").get("value")
        if random is not None:
            lead = matching_row(table, row, "subset", "lead_over_random")
            comparisons.append(SubsetComparison(row, random, lead))
    return comparisons


def _headline(table: pa.Table, row: Row) -> Headline:
    """Looks up the bounds that belong to one of the checkpoint's figures."""
    lead = matching_row(table, row, "checkpoint", "lead_over_base_rates")
    log_bayes_factor = matching_row(table, row, "checkpoint", LOG_BAYES_FACTOR).get("value")
    has_interval = lead.get("low") is not None
    return Headline(
        row,
        chance=matching_row(table, row, "chance").get("value"),
        ceiling=matching_row(table, row, "ceiling").get("value"),
        beats_base_rates=has_interval and is_more_than_luck(lead["value"], lead["low"], 0.0, log_bayes_factor),
        log_bayes_factor=log_bayes_factor,
    )


def _prefer_stored_split(table: pa.Table, row: Row) -> Row:
    """Returns the checkpoint's test or validation figure in place of a cross-validated `row` on the same judgements.

    They are the same for a source that lies wholly in one held-out split. Any other row comes back unchanged, as it
    does where the test split has images that were trained on.
    """
    if row["split"] != "cv":
        return row
    for split in (TEST, VAL):
        stored = matching_row(table, row | {"split": split}, "checkpoint")
        if stored.get("value") is None:
            continue
        has_same_rows = stored["n"] + stored["leaked"] == row["n"] + row["leaked"]
        is_flattering_test = split == TEST and SEEN_IMAGES in stored["protocol"]
        if has_same_rows and not is_flattering_test:
            return stored
    return row


def _informativeness(headline: Headline) -> tuple[float, ...]:
    """Returns a sort key, by which the greatest of an aspect's headlines leads.

    How well the model does plays no part, or a small source that flatters it would hide a large one. Validation rows
    helped to choose the model, so they lead only where nothing else has a figure.
    """
    row = headline.row
    has_figure = row["value"] is not None
    image_count = row.get("images") or row["n"]
    # A vote tells about half as much as a rating, however many images it shows.
    information = min(image_count, row["n"] / 2) if KINDS[row["kind"]].compares else image_count
    is_test = row["split"] == TEST
    return (
        head_of(row) == SCORE,
        has_figure,
        row["split"] != VAL,
        is_test and image_count >= _ENOUGH_TEST_IMAGES,
        not headline.has_too_few_held_out,
        information,
        is_test,
        headline.ceiling is not None,
    )


def _unsliced_rows(table: pa.Table, arm: str) -> list[Row]:
    """Returns an arm's rows, without those that break a figure down by a column of the feedback."""
    return table.filter((pc.field("arm") == arm) & pc.field("by").is_null()).to_pylist()


def _main_metrics(row: Row) -> list[str]:
    """Returns the metrics that can be the main one for the row's kind of feedback, the preferred one first."""
    if row["kind"] not in KINDS:
        return []
    kind = KINDS[row["kind"]]
    if kind.compares:
        return [kind.main_metric]
    return ["srcc_means", kind.main_metric, "srcc"]  # classes that have scores are measured as ratings are
