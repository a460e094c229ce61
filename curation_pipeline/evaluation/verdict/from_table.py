"""Working out the verdict from the table `evaluation`: a grade, the figure behind it, and what that was measured on.

A *figure* is a row of that table: a `metric` with its `value` and 95% interval (`low` to `high`). A `Headline` is the
model's main figure for one source of feedback, with what chance reaches, and `main` is its row. An *aspect* is what is
judged, such as quality. The grades are untested, chance, weak, fair and good. A *shortcut* is a fact that predicts the
labels without the picture, such as the folder.
"""

import math
from typing import NamedTuple

import pyarrow as pa

from curation_pipeline.evaluation.headlines import (
    BY_IMAGE,
    ENOUGH_PAIRS,
    PAIRS_ALIKE,
    PAIRS_IN_ORDER,
    SEEN_IMAGES,
    Headline,
    Row,
    head_of,
    leading_headlines,
    matching_row,
    other_headlines,
)
from curation_pipeline.evaluation.sentences import counted, sentence_about_aspect
from curation_pipeline.evaluation.verdict.beyond_shortcut import (
    beyond_shortcut,
    explains_much,
    grade_beyond_shortcut,
    shortcut_as_main_finding,
    shortcut_as_remark,
)
from curation_pipeline.evaluation.verdict.grades import (
    CHANCE,
    FAIR,
    GRADE_IN_WORDS,
    PAIRS_BY_CHANCE,
    UNTESTED,
    WEAK,
    grade_of,
    grade_of_accuracy,
    grade_of_unproven,
    progress,
)
from curation_pipeline.evaluation.verdict.phrases import (
    GUESSING_GIVES_50,
    how_often,
    over_pairs,
    per_hundred,
    source_in_words,
)
from curation_pipeline.evaluation.verdict.stored import Verdict
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import CLASSES
from curation_pipeline.feedback.splits.assignment import VAL
from curation_pipeline.reward.tasks.folds import ONE_PICTURE_REMARK

_MIN_GAP_TO_MENTION = 0.03  # between two shares of pairs
_LARGE_PROGRESS = 0.4  # on the way from chance to perfect


class _QuotedFigure(NamedTuple):
    """The row of the table that a verdict quotes and grades, and what guessing reaches in its metric."""

    row: Row
    chance: float

    def progress(self, column: str) -> float:
        """Returns how far the row's "value", "low" or "high" lies on the way from chance, 0, to perfect, 1."""
        return progress(self.row[column], self.chance)


def verdicts_from_table(table: pa.Table) -> dict[str, Verdict]:
    """Returns a verdict for each aspect that the table `evaluation` has a figure for, the default aspect first.

    Where an aspect has several sources of feedback, the most informative one decides.
    """
    verdicts = {}
    for leading in leading_headlines(table):
        aspect = leading.row["aspect"]
        others = other_headlines(table, leading)
        verdict = _verdict_on_source(table, leading, name_source=bool(others))
        disagreements = [_disagreement_sentence(table, leading, verdict.grade, other) for other in others]
        text = _joined(verdict.text, *disagreements)
        verdicts[aspect] = verdict._replace(text=sentence_about_aspect(table, aspect, text))
    return verdicts


def _verdict_on_source(table: pa.Table, headline: Headline, *, name_source: bool = False) -> Verdict:
    """Returns the verdict that one source gives. Its text starts in lower case, for the aspect to be put in front."""
    main = headline.row
    in_source = f" in {source_in_words(main['source'])}" if name_source else ""
    pairs = matching_row(table, main, "checkpoint", PAIRS_IN_ORDER)
    if headline.beats_chance is None or (main["value"] is None and not pairs):
        return Verdict(UNTESTED, _too_few_sentence(main))
    if pairs.get("n") == 0:
        text = f"the labels{in_source} cannot tell whether the model works: those that test it all tie."
        return Verdict(UNTESTED, text)
    if main["value"] is None:
        return Verdict(CHANCE, f"{GRADE_IN_WORDS[CHANCE]}. It gives every image the same score.")

    quoted = _quoted_figure(table, headline)
    grade = _grade(headline, quoted)
    performance = _performance_sentences(main, quoted)
    measured_on = _measured_on_sentences(main, in_source)
    if grade == UNTESTED and (quoted.row["low"], quoted.row["high"]) == (0, 1):  # the figure could be anything
        return Verdict(grade, _too_few_sentence(main))
    if grade == UNTESTED:
        return Verdict(grade, _joined(_too_few_sentence(main), performance, _luck_sentence(quoted), measured_on))

    beyond = beyond_shortcut(table, main)
    if beyond and grade != CHANCE and explains_much(table, main, beyond):
        grade = grade_beyond_shortcut(main, beyond.figure, grade)
        sentences = shortcut_as_main_finding(table, main, beyond, grade)
        return Verdict(grade, _joined(*sentences, measured_on), shortcut=beyond.fact)

    sentences = [f"{GRADE_IN_WORDS[grade]}.", performance]
    if headline.beats_chance and not headline.figure_beats_chance:
        sentences.append("Its class probabilities are better than guessing, though its first choice may not be.")
    if beyond and beyond.figure["value"] is not None:
        sentences += shortcut_as_remark(beyond)
    elif quoted.row["metric"] == PAIRS_IN_ORDER and grade != CHANCE:
        sentences.append(_same_prompt_sentence(matching_row(table, main, "checkpoint", PAIRS_ALIKE), pairs))
    if grade in (WEAK, FAIR) and headline.is_at_ceiling:
        sentences.append("These labels disagree or tie so often that even a better model would gain little on them.")
    return Verdict(grade, _joined(*sentences, measured_on))


def _quoted_figure(table: pa.Table, headline: Headline) -> _QuotedFigure:
    """Picks the figure that is easiest to understand: the share of pairs in order, or else the main one.

    For classes it is always the main one, their accuracy.
    """
    pairs = matching_row(table, headline.row, "checkpoint", PAIRS_IN_ORDER)
    if pairs.get("value") is None or head_of(headline.row) == CLASSES:
        return _QuotedFigure(headline.row, headline.chance or 0.0)
    return _QuotedFigure(pairs, PAIRS_BY_CHANCE)


def _grade(headline: Headline, quoted: _QuotedFigure) -> str:
    """Grades the quoted figure. Whether the model beats chance at all is decided by the main one."""
    row, chance = quoted
    if not headline.beats_chance:
        return _grade_without_proof(quoted, headline.log_bayes_factor)
    low = chance if row["low"] is None else row["low"]
    if row["metric"] == "accuracy":
        return grade_of_accuracy(row["value"], low, chance)
    return grade_of(row["value"], low, chance)


def _grade_without_proof(quoted: _QuotedFigure, log_bayes_factor: float | None) -> str:
    """Grades a model that is not shown to be better than chance."""
    row, chance = quoted
    if row["split"] != "cv" or row["high"] is None:
        return grade_of_unproven(row["low"], row["high"], chance)
    # On few labels, cross-validation often falls below chance. That rules out no more than a figure at chance would.
    high = row["high"] + max(chance - row["value"], 0)
    if (log_bayes_factor or 0) > 0:  # the labels look more like a taste than like noise, so it takes more
        high += row["high"] - row["value"]
    grade = grade_of_unproven(row["low"], high, chance)
    return UNTESTED if grade == WEAK else grade  # an interval above chance is not enough here


def _too_few_sentence(main: Row) -> str:
    """Says that the labels are too few, or for a validation or test split that too few of them are held out."""
    if main["split"] == "cv":
        return f"{GRADE_IN_WORDS[UNTESTED]}."
    return "too few images are held out to tell whether the model works."


def _luck_sentence(quoted: _QuotedFigure) -> str:
    """For a figure that has earned no grade, says why if it looks as though it should have. Otherwise it is empty."""
    is_interval_above_chance = quoted.row["low"] is not None and quoted.row["low"] > quoted.chance
    if is_interval_above_chance or quoted.progress("value") >= _LARGE_PROGRESS:
        return "Such a lead could still be luck."
    return ""


def _performance_sentences(main: Row, quoted: _QuotedFigure) -> str:
    """Says how often the model is right, and how often guessing would be."""
    chance = quoted.chance
    if quoted.row["metric"] == PAIRS_IN_ORDER:
        better = "was preferred" if KINDS[main["kind"]].compares else "was rated higher"
        return f"Shown two images, it picks the one that {better} {how_often(quoted.row)}. {GUESSING_GIVES_50}"
    if head_of(main) == CLASSES:
        return (
            f"It gives the right class {how_often(main)}. "
            f"Always naming the commonest class gives {per_hundred(chance)}."
        )
    if main["metric"] == "iou":
        return (
            f"The areas that it marks overlap with the labelled ones by about {main['value']:.0%} (the part that both "
            f"mark, out of all that either marks). Marking everything gives {chance:.0%}."
        )
    return f"Its {main['metric']} is {main['value']:z.2f}. Guessing gives {chance:z.2f}."


def _same_prompt_sentence(alike: Row, pairs: Row) -> str:
    """Gives the figure for pairs that share their prompt (`alike`), if it differs from that for all `pairs`."""
    if alike.get("n", 0) < ENOUGH_PAIRS or abs(alike["value"] - pairs["value"]) < _MIN_GAP_TO_MENTION:
        return ""
    times = per_hundred(alike["value"])
    return f"Between images that share their prompt, it is right {times} times in 100, {over_pairs(alike)}."


def _measured_on_sentences(main: Row, in_source: str) -> str:
    """Says how many images the figure is from, and gives any reason to expect less on other images."""
    protocol = main["protocol"]
    images = counted(main["images"], "image")
    has_large_groups = main["groups"] and 2 * main["groups"] <= min(main["images"], main["n"])
    if has_large_groups and BY_IMAGE not in protocol:
        images += f" from {counted(main['groups'], 'group')} (by prompt or scene)"
    if SEEN_IMAGES in protocol:
        text = f"This was measured on new votes{in_source} about {images} that it learned from. Expect less on others."
    else:
        text = f"This was measured on {images}{in_source}, each one new to the model when it was scored."
    if main["split"] == VAL:
        text += " These validation labels also helped to choose the model, so expect a little less on others."
    if ONE_PICTURE_REMARK in protocol:
        text += " Nearly all are versions of one picture, so it holds only for more versions of that picture."
    return text


def _disagreement_sentence(table: pa.Table, leading: Headline, leading_grade: str, other: Headline) -> str:
    """Returns a sentence on the `other` source if it clearly contradicts the `leading` one, or else an empty text.

    It must earn another grade, and the two figures must lie further apart than their intervals would explain.
    """
    grade = _verdict_on_source(table, other).grade
    figures = [_quoted_figure(table, leading), _quoted_figure(table, other)]
    if grade in (leading_grade, UNTESTED) or any(figure.row["low"] is None for figure in figures):
        return ""
    worse, better = sorted(figures, key=lambda figure: figure.progress("value"))
    gap = better.progress("value") - worse.progress("value")
    margin_above = worse.progress("high") - worse.progress("value")
    margin_below = better.progress("value") - better.progress("low")
    if gap <= math.hypot(margin_above, margin_below):
        return ""
    short_grade = GRADE_IN_WORDS[grade].partition(":")[0]
    return f"The result on {source_in_words(other.row['source'])} clearly differs: there {short_grade}."


def _joined(*sentences: str) -> str:
    """Joins the sentences that are not empty."""
    return " ".join(filter(None, sentences))
