"""The statistics behind the verdict, in sentences. Each claims only what an interval supports."""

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
    headlines,
    main_figures,
    matching_row,
    source_of,
)
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import SCORE
from curation_pipeline.feedback.splits.assignment import TEST, VAL
from curation_pipeline.reward.aspects import default_first, score_meanings, sentence_for_aspect

_SMALL_GAIN = 0.01
_NEAR_CEILING = 0.02
_OTHERS_SHOWN = 4
_ENOUGH_TEST_IMAGES = 100  # for a test file to speak in place of a larger, cross-validated source


class Advice(NamedTuple):
    aspect: str
    helps: bool | None  # None where it cannot be told
    sentence: str


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def figure_text(row: Row) -> str:
    """A row of the table `evaluation`, on one line."""
    value = "undefined" if row["value"] is None else f"{row['value']:z.3f}"
    interval = "" if row["low"] is None else f" ({row['low']:z.3f} to {row['high']:z.3f})"
    basis = f"{counted(row['images'], 'image')} in {SPLIT_NAMES[row['split']]}"
    return f"{row['aspect']}: {row['metric']} {value}{interval}, on {basis}"


def leading_headlines(table: pa.Table) -> list[Headline]:
    """Returns one for each aspect, the default aspect first. Of several sources, the one that can tell most leads."""
    found = headlines(table)
    meanings = score_meanings((headline.row["aspect"], head_of(headline.row)) for headline in found)
    return [
        max((headline for headline in found if headline.row["aspect"] == aspect), key=_weight)
        for aspect in default_first(meanings)
    ]


def about_aspect(table: pa.Table, aspect: str, text: str) -> str:
    """Makes a sentence of a `text` that starts in lower case, and names the aspect where that says something."""
    aspects = {row["aspect"] for row in main_figures(table, "checkpoint", undefined=True)}
    return sentence_for_aspect(aspect, aspects, text)


def head_of(row: Row) -> str:
    """Returns the head that a main figure is of. Classes that have scores are measured, and learned, as ratings."""
    return SCORE if row["metric"].startswith("srcc") else KINDS[row["kind"]].head


def statistics_sentences(table: pa.Table) -> Iterator[str]:
    """Yields a paragraph of figures for each aspect. What they amount to is for the verdict to say."""
    for headline in leading_headlines(table):
        row = headline.row
        others = [own for own in headlines(table) if own.row["aspect"] == row["aspect"] and own != headline]
        parts = [_main_figure(headline, f" in {row['source']}" if others else ""), _ceiling(headline)]
        parts += [_basis(table, row), _shortcut(table, row)]
        measured = [own.row for own in others if own.row["value"] is not None][:_OTHERS_SHOWN]
        if measured:
            listed = ", ".join(f"{own['metric']} {own['value']:z.2f} on {own['source']}" for own in measured)
            parts.append(f"It also has {listed}.")
        yield about_aspect(table, row["aspect"], " ".join(filter(None, parts)))


def more_labels_advice(table: pa.Table, curve: pa.Table) -> Iterator[Advice]:
    for headline in leading_headlines(table):
        aspect = headline.row["aspect"]
        points = [point for point in curve.to_pylist() if source_of(point) == source_of(headline.row)]
        if len(points) < 2 or points[-1]["gain_low"] is None:
            if len(curve):
                text = "there are too few labels to tell whether more would help."
                yield Advice(aspect, None, about_aspect(table, aspect, text))
            continue
        if headline.row["metric"] == "srcc_means" and is_at_ceiling(headline):
            text = (
                "the model is about at the ceiling, so these ratings could show little further gain. "
                "More ratings of each image would raise the ceiling."
            )
            yield Advice(aspect, False, about_aspect(table, aspect, text))
            continue
        half, whole = points[-2:]
        helps = True if round(whole["gain_low"], 3) > 0 else None
        if headline.beats_chance and min(whole["gain_high"], 1 - headline.row["value"]) < _SMALL_GAIN:
            helps = False
        verdict = {
            True: "labelling more images is likely to help",
            False: "labelling more images like these would add little",
            None: "it is not clear whether labelling more images would help",
        }[helps]
        interval = f"{whole['gain_low']:+z.3f} to {whole['gain_high']:+z.3f}"
        text = (
            f"{verdict}: training on {whole['images']:,} images in place of {half['images']:,} changed "
            f"the figure by {whole['gain']:+z.3f} (95% interval {interval})."
        )
        yield Advice(aspect, helps, about_aspect(table, aspect, text))


def subset_sentence(compared: Sequence[SubsetComparison]) -> str:
    ahead, behind = ([own for own in compared if own.sign == sign] for sign in (1, -1))
    if ahead and behind:
        verdict = "the results are mixed"
    else:
        verdict = "it helped" if ahead else "it did not help" if behind else "there is no clear difference"
    if len(compared) > 1 and (ahead or behind):
        verdict += f" (clearly ahead on {len(ahead)} of {len(compared)} sources, and clearly behind on {len(behind)})"
    telling = max(behind or ahead or compared, key=lambda own: own.subset["n"])
    return f"Against as many judgements drawn at random, {verdict}. For {telling}."


def is_at_ceiling(headline: Headline) -> bool:
    return bool(headline.beats_chance and headline.ceiling and headline.row["value"] > headline.ceiling - _NEAR_CEILING)


def _weight(headline: Headline) -> tuple[int, ...]:
    """How well the model does plays no part, or a small source that flatters it would hide a large one.

    Validation rows helped to choose the model, so they speak only where nothing else has a figure.
    """
    row = headline.row
    has_figure = row["value"] is not None
    images = row.get("images") or row["n"]
    is_test = row["split"] == TEST
    return (
        head_of(row) == SCORE,
        has_figure,
        row["split"] != VAL,
        is_test and images >= _ENOUGH_TEST_IMAGES,
        not headline.too_few_held_out,
        images,
        is_test,
        headline.ceiling is not None,
    )


def _figure(row: Row) -> str:
    interval = "" if row["low"] is None else f" (95% interval {row['low']:z.2f} to {row['high']:z.2f})"
    return f"{row['value']:z.2f}{interval}"


def _main_figure(headline: Headline, where: str) -> str:
    row = headline.row
    opening = f"the model's {METRIC_NAMES.get(row['metric'], row['metric'])}{where}"
    if row["value"] is None:
        return f"{opening} is undefined."
    chance = "" if headline.chance is None else f", where chance gives {headline.chance:z.2f}"
    return f"{opening} is {_figure(row)}{chance}."


def _shortcut(table: pa.Table, row: Row) -> str:
    guess = matching_row(table, row, SHORTCUT)
    if not guess.get("fact") or guess["value"] is None:
        return ""
    return f"A guess from {guess['fact']} alone reaches {_figure(guess)}."


def _ceiling(headline: Headline) -> str:
    if headline.ceiling is None:
        return ""
    if headline.row["metric"] == "srcc_means":
        return f"The raters' own disagreement puts the ceiling at about {headline.ceiling:z.2f}."
    if headline.row["metric"] == "srcc":
        return f"So many labels tie that a perfect model would reach only {headline.ceiling:z.2f}."
    passed = "; that runs low where the raters are few" if (headline.row["value"] or 0) > headline.ceiling else ""
    return f"The human ceiling, each answer predicted from the other raters', is {headline.ceiling:z.2f}{passed}."


def _basis(table: pa.Table, row: Row) -> str:
    """What lies behind a figure, and for one on seen images, the nearest thing on unseen ones."""
    seen, images = SEEN_IMAGES in row["protocol"], row.get("images")
    text = f"That is from {SPLIT_NAMES[row['split']]}"
    if images:
        text += f"{' by image' if BY_IMAGE in row['protocol'] else ''}, on {counted(images, 'image')}"
        text += (
            "" if row["groups"] == images or BY_IMAGE in row["protocol"] else f" in {counted(row['groups'], 'group')}"
        )
    text += ", with new votes on images that the model was trained on" if seen else ""
    if row["leaked"]:
        why = "with a version of their image in training"
        if row["split"] == UNSEEN:
            why = "on images that it was trained on"
        text += f", leaving out {counted(row['leaked'], 'judgement')} {why}"
    text += "."
    if row["split"] == "cv" and row["metric"] == "accuracy":
        pearson = matching_row(table, row, "checkpoint", "plcc_means")
        if pearson.get("value") is not None:
            text += f" Its Pearson correlation with the images' Bradley-Terry scores is {_figure(pearson)}."
    elif row["split"] != "cv":
        for own in (own for own in main_figures(table, "all", ["cv"]) if source_of(own) == source_of(row)):
            text += f" A new linear head reaches {_figure(own)} on unseen images, under cross-validation."
    return text
