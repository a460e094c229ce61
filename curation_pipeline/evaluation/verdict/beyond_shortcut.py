"""The part of a verdict that says whether the model knows more than a shortcut.

A *shortcut* is a fact that predicts the labels without the picture, such as the generator that a file name gives away.
What the model knows beyond it shows among images that share the fact. Throughout, `main` is the model's main figure, as
a row of the table `evaluation`: a `metric` with its `value`, its 95% interval (`low` to `high`) and its count `n`.

Four metrics leave out the fact's help. `pairs_alike` is the share of pairs in the right order among those that share
their prompt and the fact, and `pairs_same_fact` among those that share the fact. `srcc_adjusted` (for ratings) and
`pairs_adjusted` (for votes) take the fact's effect out by calculation.
"""

import math
from typing import NamedTuple

import pyarrow as pa

from curation_pipeline.evaluation.headlines import (
    ENOUGH_PAIRS,
    PAIRS_ADJUSTED,
    PAIRS_ALIKE,
    PAIRS_IN_ORDER,
    PAIRS_SAME_FACT,
    SHORTCUT,
    SRCC_ADJUSTED,
    Row,
    head_of,
    matching_row,
)
from curation_pipeline.evaluation.verdict.grades import (
    GOOD,
    GRADE_IN_WORDS,
    GRADES,
    PAIRS_BY_CHANCE,
    UNTESTED,
    grade_of,
    grade_of_unproven,
)
from curation_pipeline.evaluation.verdict.phrases import GUESSING_GIVES_50, how_often, over_pairs, per_hundred
from curation_pipeline.feedback.kinds.base import CLASSES

# Both are shares of the model's lead over guessing.
_LEAD_EXPLAINED_BY_A_SHORTCUT = 0.5  # a fact that alone gets this much opens the verdict,
_LEAD_KEPT_WITHOUT_IT = 0.8  # unless the model keeps this much among images that share the fact

_WHY_A_FACT_CAN_MATTER = (
    "The model reads no file names, but such a fact often shows in the picture, as the look of a generator or a camera "
    "does."
)


class BeyondShortcut(NamedTuple):
    """How the model does where the shortcut's fact is of no help to it.

    Attributes:
        fact: The fact in words, such as "the folder".
        figure: The row of the table that shows it best. Its value is None if none can.
        too_few_pairs: A sentence for where `pairs_alike` has no pairs, or gives way to another row. Otherwise empty.
        condition: The start of a sentence, such as "Among images that share that fact".
        result: The figure in sentences.
    """

    fact: str
    figure: Row
    too_few_pairs: str
    condition: str = ""
    result: str = ""


def beyond_shortcut(table: pa.Table, main: Row) -> BeyondShortcut | None:
    """Returns how the model does without the shortcut's help, or None if no fact clearly predicts the labels."""
    fact = matching_row(table, main, SHORTCUT, PAIRS_IN_ORDER).get("fact")
    if not fact:
        return None
    alike = matching_row(table, main, "checkpoint", PAIRS_ALIKE)
    figure = _best_figure(table, main, alike)
    prompts_matter = bool(matching_row(table, main, "checkpoint", PAIRS_SAME_FACT))
    shared = "their prompt and that fact" if prompts_matter else "that fact"

    too_few_pairs = ""
    if not alike["n"]:
        too_few_pairs = f"No pairs of images with different labels share {shared}."
    elif figure is not alike:
        too_few_pairs = f"Too few pairs of images ({alike['n']:,}) share {shared} to tell how it does among those."
    if figure["value"] is None:
        return BeyondShortcut(fact, figure, too_few_pairs)

    if figure is alike:
        condition = f"Among images that share {shared}"
    elif figure["metric"] == PAIRS_SAME_FACT:
        condition = "Among images that share that fact"
    else:
        condition = "With the effects of the prompt and that fact removed"
    return BeyondShortcut(fact, figure, too_few_pairs, condition, _result_sentences(main, figure))


def explains_much(table: pa.Table, main: Row, beyond: BeyondShortcut) -> bool:
    """Whether the fact alone gets much of the model's lead over guessing, and the model is not shown to keep it."""
    by_fact = matching_row(table, main, SHORTCUT, PAIRS_IN_ORDER)["value"]
    if by_fact is None:
        return False
    by_model = matching_row(table, main, "checkpoint", PAIRS_IN_ORDER)["value"]
    if by_model is None:
        return False
    lead = by_model - PAIRS_BY_CHANCE
    figure = beyond.figure
    is_comparable = figure["metric"] in (PAIRS_ALIKE, PAIRS_SAME_FACT) and figure["n"] >= ENOUGH_PAIRS
    if is_comparable and figure["value"] - PAIRS_BY_CHANCE > _LEAD_KEPT_WITHOUT_IT * lead:
        return False
    return by_fact - PAIRS_BY_CHANCE >= _LEAD_EXPLAINED_BY_A_SHORTCUT * lead


def grade_beyond_shortcut(main: Row, figure: Row, overall_grade: str) -> str:
    """Grades the model by a `figure` on which the shortcut is of no help. `overall_grade` is that on all images."""
    if figure["low"] is None:
        return UNTESTED
    value, low, high = (figure[column] for column in ("value", "low", "high"))
    if figure["metric"] == SRCC_ADJUSTED:
        value, low, high = map(_as_share_of_pairs, (value, low, high))
    if low <= PAIRS_BY_CHANCE:
        return grade_of_unproven(low, high, PAIRS_BY_CHANCE)
    grade = grade_of(value, low, PAIRS_BY_CHANCE)
    # Telling two apart is easier than naming a class, or a vote's winner, outright.
    is_easier = head_of(main) == CLASSES or figure["metric"] == PAIRS_ADJUSTED
    return min(grade, overall_grade, key=GRADES.index) if is_easier else grade


def shortcut_as_main_finding(table: pa.Table, main: Row, beyond: BeyondShortcut, grade: str) -> list[str]:
    """Returns the sentences of a verdict that opens with the shortcut. Some may be empty."""
    if head_of(main) == CLASSES:
        success = f"The model gives the right class {per_hundred(main['value'])} times in 100"
        guess = matching_row(table, main, SHORTCUT)
    else:
        pairs = matching_row(table, main, "checkpoint", PAIRS_IN_ORDER)
        success = f"Shown two images, the model picks the better one {per_hundred(pairs['value'])} times in 100"
        guess = matching_row(table, main, SHORTCUT, PAIRS_IN_ORDER)
    if beyond.figure["value"] is None:
        conclusion = "So these labels cannot show whether the model knows any more than that."
    else:
        conclusion = f"{beyond.condition}, {GRADE_IN_WORDS[grade]}. {beyond.result}"
    return [
        f"a shortcut explains much of the model's success: {beyond.fact}.",
        f"{success}, but a guess from that fact alone gets {per_hundred(guess['value'])}, with no look at the picture.",
        _WHY_A_FACT_CAN_MATTER,
        beyond.too_few_pairs,
        conclusion,
    ]


def shortcut_as_remark(beyond: BeyondShortcut) -> list[str]:
    """Returns the sentences that mention a shortcut after the grade. Some may be empty."""
    result = beyond.result[0].lower() + beyond.result[1:]
    return [
        f"The labels can partly be guessed from {beyond.fact}.",
        beyond.too_few_pairs,
        f"{beyond.condition}, {result}",
    ]


def _best_figure(table: pa.Table, main: Row, alike: Row) -> Row:
    """Returns the first figure that can tell a useless model from a fair one, or failing that the first with a value.

    Pairs that share prompt and fact (`alike`) come first, then the adjusted figures, then pairs that share the fact.
    """
    candidates = [alike] if alike["n"] >= ENOUGH_PAIRS else []
    for metric in (SRCC_ADJUSTED, PAIRS_ADJUSTED, PAIRS_SAME_FACT):
        substitute = matching_row(table, main, "checkpoint", metric)
        if substitute.get("value") is not None:
            candidates.append(substitute)
    for candidate in candidates:
        if grade_beyond_shortcut(main, candidate, GOOD) != UNTESTED:
            return candidate
    return candidates[0] if candidates else alike


def _result_sentences(main: Row, figure: Row) -> str:
    """Puts into words a figure on which the shortcut is of no help."""
    if figure["metric"] == SRCC_ADJUSTED:
        return (
            f"Its rank correlation with the ratings goes from {main['value']:z.2f} to {figure['value']:z.2f}, where "
            "guessing gives 0 and a perfect model 1."
        )
    if figure["metric"] == PAIRS_ADJUSTED:
        return (
            "Given two votes between the same two sorts of image, each won by a different sort, it tells which vote "
            f"went which way {how_often(figure)}. {GUESSING_GIVES_50}"
        )
    success = "tells two of different classes apart" if head_of(main) == CLASSES else "picks the better one"
    return f"It {success} {how_often(figure)}, {over_pairs(figure)}. {GUESSING_GIVES_50}"


def _as_share_of_pairs(srcc: float) -> float:
    """Converts a rank correlation into the share of pairs in order, as it would be for normally distributed values."""
    pearson = 2 * math.sin(math.pi * srcc / 6)
    pearson = min(max(pearson, -1), 1)
    return PAIRS_BY_CHANCE + math.asin(pearson) / math.pi
