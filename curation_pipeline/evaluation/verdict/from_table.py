"""The verdict: how good the model is and on what, for someone who knows no statistics.

It is worked out here alone, from the table `evaluation`. `reward.verdicts` stores it for everything that shows it.
"""

import math
from typing import NamedTuple

import pyarrow as pa

from curation_pipeline.evaluation.headlines import (
    BY_IMAGE,
    ENOUGH_PAIRS,
    PAIRS_ADJUSTED,
    PAIRS_ALIKE,
    PAIRS_IN_ORDER,
    PAIRS_SAME_FACT,
    SEEN_IMAGES,
    SHORTCUT,
    SRCC_ADJUSTED,
    Headline,
    Row,
    headlines,
    matching_row,
)
from curation_pipeline.evaluation.sentences import about_aspect, counted, head_of, is_at_ceiling, leading_headlines
from curation_pipeline.evaluation.verdict.stored import (
    CHANCE,
    FAIR,
    GOOD,
    GRADES,
    UNTESTED,
    WEAK,
    Verdict,
    grade_of,
    grade_of_accuracy,
)
from curation_pipeline.feedback.kinds import KINDS
from curation_pipeline.feedback.kinds.base import CLASSES
from curation_pipeline.feedback.splits.assignment import VAL
from curation_pipeline.reward.tasks.folds import ONE_PICTURE

_COIN = 0.5
_GUESSING = "Guessing gives 50."
_MUCH = 0.5  # of the model's lead over guessing, for a shortcut to head the verdict
_KEPT = 0.8  # of that lead, among alike images, for the model not to depend on the fact
_WORTH_A_REMARK = 0.03  # a gap between two shares of pairs
_GRADED = {
    GOOD: "the model is good",
    FAIR: "the model is fair: useful, but often wrong",
    WEAK: "the model is weak: better than guessing, but not to be relied on",
    CHANCE: "the model is no better than chance, as far as these labels can show",
    UNTESTED: "there are too few labels to tell whether the model works",
}
_STANDS_FOR_A_LOOK = (
    "The model reads no file names, but such a fact often shows in the picture, as the look of a generator or a camera "
    "does."
)


class _Shown(NamedTuple):
    """The row of the table that a verdict gives, and what guessing reaches in it."""

    figure: Row
    chance: float

    def progress(self, end: str) -> float:
        """Returns how far the figure's "value", "low" or "high" lies on the way from chance, 0, to perfect, 1."""
        return float(self.figure[end] - self.chance) / max(1 - self.chance, 1e-9)


class _Among(NamedTuple):
    """How the model does once a fact is of no help. `figure` is a row of the table, and may have no value."""

    figure: Row
    lacking: str  # a sentence, where too few pairs share prompt and fact
    setting: str  # the start of a sentence
    result: str


def verdicts_from_table(table: pa.Table) -> dict[str, Verdict]:
    """Returns a verdict for each aspect that the table `evaluation` has a figure for."""
    found = {}
    for leading in leading_headlines(table):
        aspect = leading.row["aspect"]
        others = [other for other in headlines(table) if other.row["aspect"] == aspect and other != leading]
        verdict = _verdict(table, leading, f" in {leading.row['source']}" if others else "")
        remarks = [_disagreement(table, leading, verdict.grade, other) for other in others]
        text = " ".join(filter(None, [verdict.text, *remarks]))
        found[aspect] = verdict._replace(text=about_aspect(table, aspect, text))
    return found


def _disagreement(table: pa.Table, leading: Headline, leading_grade: str, other: Headline) -> str:
    """Names another source if its grade differs, and its figure does too by more than chance would explain."""
    grade = _verdict(table, other, "").grade
    both = [_shown(table, leading), _shown(table, other)]
    if grade in (leading_grade, UNTESTED) or any(shown.figure["low"] is None for shown in both):
        return ""
    worse, better = sorted(both, key=lambda shown: shown.progress("value"))
    margin_above = worse.progress("high") - worse.progress("value")
    margin_below = better.progress("value") - better.progress("low")
    if better.progress("value") - worse.progress("value") <= math.hypot(margin_above, margin_below):
        return ""
    return f"The result on {other.row['source']} clearly differs: there {_GRADED[grade].partition(':')[0]}."


def _shown(table: pa.Table, headline: Headline) -> _Shown:
    pairs = matching_row(table, headline.row, "checkpoint", PAIRS_IN_ORDER)
    if pairs.get("value") is None or _is_of_classes(headline.row):
        return _Shown(headline.row, headline.chance or 0.0)
    return _Shown(pairs, _COIN)


def _verdict(table: pa.Table, headline: Headline, where: str) -> Verdict:
    """Its text starts in lower case, so that the aspect can be put in front."""
    row = headline.row
    pairs = matching_row(table, row, "checkpoint", PAIRS_IN_ORDER)
    shown, chance = _shown(table, headline)
    too_few = (
        _GRADED[UNTESTED] if row["split"] == "cv" else "too few images are held out to tell whether the model works"
    )
    if headline.beats_chance is None or (row["value"] is None and not pairs):
        return Verdict(UNTESTED, f"{too_few}.")
    if pairs.get("n") == 0:
        return Verdict(UNTESTED, f"the labels{where} cannot tell whether the model works: those that test it all tie.")
    if row["value"] is None:
        return Verdict(CHANCE, f"{_GRADED[CHANCE]}. It gives every image the same score.")
    grade = _grade(headline, shown, chance)
    if grade == UNTESTED:
        return Verdict(grade, f"{too_few}. {_performance(row, shown, chance)} {_basis(row, where)}")

    guess = matching_row(table, row, SHORTCUT, PAIRS_IN_ORDER)
    among = _among_alike(table, row) if guess.get("fact") else None
    if among and grade != CHANCE and _explains_much(guess, pairs, among.figure):
        grade = _grade_among(row, among.figure, grade)
        outcome = f"{among.setting}, {_GRADED[grade]}. {among.result}"
        if among.figure["value"] is None:
            outcome = "So these labels cannot show whether the model knows any more than that."
        sentences = [
            _shortcut(table, row, guess, pairs),
            _STANDS_FOR_A_LOOK,
            among.lacking,
            outcome,
            _basis(row, where),
        ]
        return Verdict(grade, " ".join(filter(None, sentences)), guess["fact"])

    sentences = [f"{_GRADED[grade]}.", _performance(row, shown, chance)]
    if headline.beats_chance and not headline.figure_beats_chance:
        sentences.append("Its class probabilities are better than guessing, though its first choice may not be.")
    if among and among.figure["value"] is not None:
        sentences += [f"The labels go partly with {guess['fact']}.", among.lacking]
        sentences.append(f"{among.setting}, {among.result[0].lower()}{among.result[1:]}")
    elif shown["metric"] == PAIRS_IN_ORDER and grade != CHANCE:
        sentences.append(_under_one_prompt(matching_row(table, row, "checkpoint", PAIRS_ALIKE), pairs))
    if grade in (WEAK, FAIR) and is_at_ceiling(headline):
        sentences.append("These labels could show little more of any model, since they disagree or tie so often.")
    return Verdict(grade, " ".join(filter(None, [*sentences, _basis(row, where)])))


def _under_one_prompt(alike: Row, pairs: Row) -> str:
    if alike.get("n", 0) < ENOUGH_PAIRS or abs(alike["value"] - pairs["value"]) < _WORTH_A_REMARK:
        return ""
    return f"Between images that share their prompt, it is {_in_100(alike['value'])} in 100, {_in_pairs(alike)}."


def _grade(headline: Headline, shown: Row, chance: float) -> str:
    """`shown` is the figure that the verdict gives, and `chance` what guessing reaches in it."""
    if not headline.beats_chance:
        return _grade_of_unproven(shown["low"], shown["high"], chance)
    graded = grade_of_accuracy if shown["metric"] == "accuracy" else grade_of
    return graded(shown["value"], chance if shown["low"] is None else shown["low"], chance)


def _grade_of_unproven(low: float | None, high: float | None, chance: float) -> str:
    """Grades a model that is not clearly better than chance. It is called useless only if a fair one is ruled out."""
    if low is None or high is None or grade_of(high, high, chance) != WEAK:
        return UNTESTED
    # The interval that is shown may clear chance where that of the main figure just fails to.
    return WEAK if _in_100(low) > _in_100(chance) else CHANCE


def _explains_much(guess: Row, pairs: Row, among: Row) -> bool:
    """Whether the fact alone gets much of the model's lead, unless pairs that share it show the model to keep that."""
    if guess["value"] is None or pairs["value"] is None:
        return False
    lead = pairs["value"] - _COIN
    is_comparable = among["metric"] in (PAIRS_ALIKE, PAIRS_SAME_FACT) and among["n"] >= ENOUGH_PAIRS
    keeps_lead = is_comparable and among["value"] - _COIN > _KEPT * lead
    return guess["value"] - _COIN >= _MUCH * lead and not keeps_lead


def _shortcut(table: pa.Table, row: Row, guess: Row, pairs: Row) -> str:
    if _is_of_classes(row):
        model = f"The model gives the right class {_in_100(row['value'])} times in 100"
        guessed = matching_row(table, row, SHORTCUT)["value"]
    else:
        model = f"Shown two images, the model picks the better one {_in_100(pairs['value'])} times in 100"
        guessed = guess["value"]
    return (
        f"a shortcut explains much of the model's success: {guess['fact']}. {model}, but a "
        f"guess from that fact alone gets {_in_100(guessed)}, with no look at the picture."
    )


def _among_alike(table: pa.Table, row: Row) -> _Among:
    """Goes by pairs that share prompt and fact. Where those cannot tell, by an adjusted figure or the fact alone."""
    alike = matching_row(table, row, "checkpoint", PAIRS_ALIKE)
    shared = "their prompt and that fact" if matching_row(table, row, "checkpoint", PAIRS_SAME_FACT) else "that fact"
    stand_ins = [
        matching_row(table, row, "checkpoint", name) for name in (SRCC_ADJUSTED, PAIRS_ADJUSTED, PAIRS_SAME_FACT)
    ]
    candidates = [alike] if alike["n"] >= ENOUGH_PAIRS else []
    candidates += [stand_in for stand_in in stand_ins if stand_in.get("value") is not None]
    telling = [candidate for candidate in candidates if _grade_among(row, candidate, GOOD) != UNTESTED]
    figure = (telling or candidates or [alike])[0]
    lacking = ""
    if not alike["n"]:
        lacking = f"No pairs of images with different labels share {shared}."
    elif figure is not alike:
        lacking = f"Too few pairs of images ({alike['n']:,}) share {shared} to tell how it does among those."
    if figure["value"] is None:
        return _Among(figure, lacking, "", "")

    setting = "With the effects of the prompt and that fact removed"
    if figure["metric"] == SRCC_ADJUSTED:
        result = (
            f"Its rank correlation with the ratings goes from {row['value']:z.2f} to {figure['value']:z.2f}, where "
            "guessing gives 0 and a perfect model 1."
        )
    elif figure["metric"] == PAIRS_ADJUSTED:
        result = f"Of two like votes that went opposite ways, it tells them apart {_about(figure)}. {_GUESSING}"
    else:
        setting = f"Among images that share {shared if figure is alike else 'that fact'}"
        does = "tells two of different classes apart" if _is_of_classes(row) else "picks the better one"
        result = f"It {does} {_about(figure)}, {_in_pairs(figure)}. {_GUESSING}"
    return _Among(figure, lacking, setting, result)


def _grade_among(row: Row, figure: Row, overall: str) -> str:
    if figure["low"] is None:
        return UNTESTED
    ends = [figure["value"], figure["low"], figure["high"]]
    value, low, high = map(_as_share_of_pairs, ends) if figure["metric"] == SRCC_ADJUSTED else ends
    if low <= _COIN:
        return _grade_of_unproven(low, high, _COIN)
    grade = grade_of(value, low, _COIN)
    # Telling two apart is easier than naming a class, or a vote's winner, outright.
    is_easier = _is_of_classes(row) or figure["metric"] == PAIRS_ADJUSTED
    return min(grade, overall, key=GRADES.index) if is_easier else grade


def _as_share_of_pairs(srcc: float) -> float:
    """Returns the share of pairs in order that goes with a rank correlation, as for normal values."""
    pearson = min(max(2 * math.sin(math.pi * srcc / 6), -1), 1)
    return _COIN + math.asin(pearson) / math.pi


def _performance(row: Row, shown: Row, chance: float) -> str:
    if shown["metric"] == PAIRS_IN_ORDER:
        better = "was preferred" if KINDS[row["kind"]].compares else "was rated higher"
        return f"Shown two images, it picks the one that {better} {_about(shown)}. {_GUESSING}"
    if _is_of_classes(row):
        return f"It gives the right class {_about(row)}. Always naming the commonest class gives {_in_100(chance)}."
    if row["metric"] == "iou":
        return (
            f"Of the area that it or the labels mark, both mark about {row['value']:.0%}. Marking everything gives "
            f"{chance:.0%}."
        )
    return f"Its {row['metric']} is {row['value']:z.2f}. Guessing gives {chance:z.2f}."


def _basis(row: Row, where: str) -> str:
    images = counted(row["images"], "image")
    if row["groups"] and 2 * row["groups"] <= row["images"] and BY_IMAGE not in row["protocol"]:
        images += f" from {counted(row['groups'], 'group')} (by prompt or scene)"
    text = f"This was measured on {images}{where}, each one new to the model when it was scored."
    if SEEN_IMAGES in row["protocol"]:
        text = f"This was measured on new votes{where} about {images} that it learned from. Expect less on others."
    if row["split"] == VAL:
        text += " These validation labels also helped to choose the model, so expect a little less on others."
    if ONE_PICTURE in row["protocol"]:
        text += " Nearly all are versions of one picture, so it holds only for more versions of that picture."
    return text


def _is_of_classes(row: Row) -> bool:
    return head_of(row) == CLASSES


def _in_100(share: float) -> int:
    return round(100 * share)


def _in_pairs(figure: Row) -> str:
    return f"over {counted(figure['n'], 'such pair')}"


def _about(figure: Row) -> str:
    likely = "" if figure["low"] is None else f" (likely {_in_100(figure['low'])} to {_in_100(figure['high'])})"
    return f"about {_in_100(figure['value'])} times in 100{likely}"
