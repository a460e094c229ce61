"""The statistics of the table `evaluation`, in sentences. Each claims only what its interval supports.

A `row` here is one *figure* of that table: a `metric` with its `value` and 95% interval (`low` to `high`), for one
`aspect` (what is judged, such as quality), `source` of feedback and `split`. A `Headline` is the checkpoint's main
figure for one source, with what chance reaches and the *ceiling*: the most that the raters' disagreement allows. The
*hard subset* is the judgements that were selected as most worth training on.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from curation_pipeline.evaluation.headlines import (
    BY_IMAGE,
    METRIC_NAMES,
    SEEN_IMAGES,
    SHORTCUT,
    SPLIT_NAMES,
    UNSEEN,
    Headline,
    Row,
    SubsetComparison,
    leading_headlines,
    main_figures,
    matching_row,
    other_headlines,
    source_key,
)
from curation_pipeline.reward.aspects import sentence_for_aspect

_NEGLIGIBLE_GAIN = 0.01
_MAX_OTHER_SOURCES_SHOWN = 4
_ADVICE = {
    True: "labelling more images is likely to help",
    False: "labelling more images like these would add little",
    None: "it is not clear whether labelling more images would help",
}


class MoreLabelsAdvice(NamedTuple):
    """Whether labelling more images would improve the model for one aspect, and a sentence that says why."""

    aspect: str
    helps: bool | None  # None where it cannot be told
    sentence: str


def counted(count: int, noun: str) -> str:
    """Returns the count with its noun, in the plural where needed: "1 image", "1,200 images"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def figure_text(row: Row) -> str:
    """Returns a figure on one line, as in "quality: srcc 0.812 (0.750 to 0.860), on 300 images in the test split"."""
    value = "undefined" if row["value"] is None else f"{row['value']:z.3f}"
    interval = "" if row["low"] is None else f" ({row['low']:z.3f} to {row['high']:z.3f})"
    measured_on = f"{counted(row['images'], 'image')} in {SPLIT_NAMES[row['split']]}"
    return f"{row['aspect']}: {row['metric']} {value}{interval}, on {measured_on}"


def sentence_about_aspect(table: pa.Table, aspect: str, text: str) -> str:
    """Makes a sentence of a `text` that starts in lower case, by putting "For <aspect>," in front.

    If the table has only one aspect, and the user gave it no name, the text is just capitalised.
    """
    aspects = {row["aspect"] for row in main_figures(table, "checkpoint", include_undefined=True)}
    return sentence_for_aspect(aspect, aspects, text)


def statistics_sentences(table: pa.Table) -> Iterator[str]:
    """Yields a paragraph for each aspect: the main figure, its bounds, and what it was measured on.

    The figure is that of the aspect's most informative source. No grade, such as "good", is given here.
    """
    for headline in leading_headlines(table):
        row = headline.row
        others = other_headlines(table, headline)
        sentences = [
            _main_figure_sentence(headline, name_source=bool(others)),
            _ceiling_sentence(headline),
            _measured_on_sentence(row),
            _second_figure_sentence(table, row),
            _shortcut_sentence(table, row),
            _other_sources_sentence(others),
        ]
        yield sentence_about_aspect(table, row["aspect"], " ".join(filter(None, sentences)))


def more_labels_advice(table: pa.Table, curve: pa.Table) -> Iterator[MoreLabelsAdvice]:
    """Yields for each aspect whether more labels would help, going by `curve`, the table `learning_curve`.

    It yields nothing if no learning curve was measured.
    """
    if not len(curve):
        return
    for headline in leading_headlines(table):
        aspect = headline.row["aspect"]
        points = [point for point in curve.to_pylist() if source_key(point) == source_key(headline.row)]
        helps, text = _read_learning_curve(headline, points)
        yield MoreLabelsAdvice(aspect, helps, sentence_about_aspect(table, aspect, text))


def subset_sentence(comparisons: Sequence[SubsetComparison]) -> str:
    """Says whether training on the hard subset beat training on a random one. There is a comparison for each source."""
    ahead = [comparison for comparison in comparisons if comparison.sign > 0]
    behind = [comparison for comparison in comparisons if comparison.sign < 0]
    if ahead and behind:
        outcome = "the results are mixed"
    elif ahead:
        outcome = "it helped"
    elif behind:
        outcome = "it did not help"
    else:
        outcome = "there is no clear difference"
    if len(comparisons) > 1 and (ahead or behind):
        outcome += (
            f" (clearly ahead on {len(ahead)} of {len(comparisons)} sources, and clearly behind on {len(behind)})"
        )
    # Bad news comes first, and among equals the largest source.
    example = max(behind or ahead or comparisons, key=lambda comparison: comparison.subset["n"])
    return f"Compared with the same number of judgements drawn at random, {outcome}. For {_subset_figures(example)}."


def _subset_figures(comparison: SubsetComparison) -> str:
    """Returns the figures of the hard subset and of the random ones, and the difference between them."""
    row, random, lead = comparison
    text = f"{row['aspect']} ({row['source']}): {row['metric']} {row['value']:z.3f} against {random:z.3f}"
    if lead.get("low") is None:
        return f"{text}, with no interval"
    return f"{text}, a lead of {lead['value']:+z.3f} (95% interval {lead['low']:+z.3f} to {lead['high']:+z.3f})"


def _read_learning_curve(headline: Headline, points: Sequence[Row]) -> tuple[bool | None, str]:
    """Returns whether more labels would help (None if unclear), and why, from what their last doubling gained.

    `points` are one source's rows of `learning_curve`, the least data first. Each has its `gain` over the one before.
    """
    if len(points) < 2 or points[-1]["gain_low"] is None:
        return None, "there are too few labels to tell whether more would help."
    if headline.row["metric"] == "srcc_means" and headline.is_at_ceiling:
        return False, (
            "the model is about at the ceiling, so these ratings could show little further gain. "
            "More ratings of each image would raise the ceiling."
        )
    if headline.beats_chance and 1 - headline.row["value"] < _NEGLIGIBLE_GAIN:
        return False, f"{_ADVICE[False]}: the model is already all but perfect on these."
    half, whole = points[-2:]
    helps = None
    if headline.beats_chance and whole["gain_high"] < _NEGLIGIBLE_GAIN:
        helps = False
    elif round(whole["gain_low"], 3) > 0:
        helps = True
    interval = f"{whole['gain_low']:+z.3f} to {whole['gain_high']:+z.3f}"
    return helps, (
        f"{_ADVICE[helps]}: training on {whole['images']:,} images in place of {half['images']:,} changed "
        f"the model's main figure by {whole['gain']:+z.3f} (95% interval {interval})."
    )


def _value_and_interval(row: Row) -> str:
    interval = "" if row["low"] is None else f" (95% interval {row['low']:z.2f} to {row['high']:z.2f})"
    return f"{row['value']:z.2f}{interval}"


def _main_figure_sentence(headline: Headline, *, name_source: bool) -> str:
    """Gives the figure and what chance reaches. It starts in lower case, so that the aspect can be put in front."""
    row = headline.row
    subject = f"the model's {METRIC_NAMES.get(row['metric'], row['metric'])}"
    if name_source:
        subject += f" in {row['source']}"
    if row["value"] is None:
        return f"{subject} is undefined."
    chance = "" if headline.chance is None else f", where chance gives {headline.chance:z.2f}"
    return f"{subject} is {_value_and_interval(row)}{chance}."


def _ceiling_sentence(headline: Headline) -> str:
    """Says how high the figure could go at best. Empty if that is not known."""
    ceiling = headline.ceiling
    if ceiling is None:
        return ""
    if headline.row["metric"] == "srcc_means":
        return f"The raters' own disagreement puts the ceiling at about {ceiling:z.2f}."
    if headline.row["metric"] == "srcc":
        return f"So many labels tie that a perfect model would reach only {ceiling:z.2f}."
    sentence = f"The human ceiling, from predicting each answer by the other raters' answers, is {ceiling:z.2f}."
    if (headline.row["value"] or 0) > ceiling:
        sentence += " A model can pass it where the raters are few."
    return sentence


def _measured_on_sentence(row: Row) -> str:
    """Says which split and how many images a figure is from, and which judgements were left out."""
    text = f"That is from {SPLIT_NAMES[row['split']]}"
    if image_count := row.get("images"):
        is_by_image = BY_IMAGE in row["protocol"]
        if is_by_image:
            text += " by image"
        text += f", on {counted(image_count, 'image')}"
        if not is_by_image and row["groups"] != image_count:
            text += f" in {counted(row['groups'], 'group')}"
    if SEEN_IMAGES in row["protocol"]:
        text += ", with new votes on images that the model was trained on"
    if row["leaked"]:
        why = "with a version of their image in training"
        if row["split"] == UNSEEN:
            why = "on images that it was trained on"
        text += f", leaving out {counted(row['leaked'], 'judgement')} {why}"
    return f"{text}."


def _second_figure_sentence(table: pa.Table, row: Row) -> str:
    """Gives a figure that supports the main one. Empty if there is none.

    Beside a figure that is not cross-validated, it is that of a linear head under cross-validation. Beside the
    cross-validated accuracy on votes, it is the correlation with the scores that the votes imply.
    """
    if row["split"] != "cv":
        for cross_validated in main_figures(table, "all", ["cv"]):
            if source_key(cross_validated) == source_key(row):
                figure = _value_and_interval(cross_validated)
                return f"A new linear head reaches {figure} on unseen images, under cross-validation."
    elif row["metric"] == "accuracy":
        pearson = matching_row(table, row, "checkpoint", "plcc_means")
        if pearson.get("value") is not None:
            return f"Its Pearson correlation with the images' Bradley-Terry scores is {_value_and_interval(pearson)}."
    return ""


def _shortcut_sentence(table: pa.Table, row: Row) -> str:
    """Says what a guess from one fact, such as the folder, reaches. Empty unless that clearly predicts the labels."""
    guess = matching_row(table, row, SHORTCUT)
    if not guess.get("fact") or guess["value"] is None:
        return ""
    return f"A guess from {guess['fact']} alone reaches {_value_and_interval(guess)}."


def _other_sources_sentence(others: Sequence[Headline]) -> str:
    """Lists the figures on the aspect's other sources of feedback. Empty if they have none."""
    rows = [other.row for other in others if other.row["value"] is not None][:_MAX_OTHER_SOURCES_SHOWN]
    if not rows:
        return ""
    figures = ", ".join(f"{row['metric']} {row['value']:z.2f} on {row['source']}" for row in rows)
    return f"It also has {figures}."
