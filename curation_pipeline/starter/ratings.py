"""Which of a table's columns of numbers are ratings."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from curation_pipeline.feedback.readers.header import is_named_by_position
from curation_pipeline.starter.sample import Sample, known
from curation_pipeline.starter.vocabulary import (
    MEANS,
    RANKS,
    SCALES,
    has_word,
    names_no_rating,
    names_one_rater,
    names_rating,
    plain_name,
    question_of_rater,
)

_MOST_ASPECTS, _NAMES_SHOWN = 4, 8
_CORRELATION_OF_COPIES = 0.98  # as of a mean and its z-score
_ROWS_THAT_SHOW_COPIES = 20
_NUMBERED_RATING = re.compile(r"(rating|score|vote|answer)_\d+")


class Ratings(NamedTuple):
    """Either a column for each aspect, or one for each rater."""

    aspects: Sequence[str] = ()
    raters: Mapping[str, Sequence[str]] = {}  # by the question that they answer
    notes: Sequence[str] = ()


def find_ratings(
    sample: Sample, taken: Collection[str], other_subjects: Collection[str], proven: Collection[str], *, guess: bool
) -> Ratings:
    """`other_subjects` are words for images that are not the rated ones. With `guess`, any name will do.

    `proven` columns hold ratings in another file. They do here too, even if a later batch has one value throughout.
    """
    free = [column for column in sample.numbers if column not in taken and not names_no_rating(column)]
    foreign = [column for column in free if has_word(column, other_subjects)]
    notes = _passed_over([*filter(names_rating, foreign)], "that seems to be about another column's images")
    free = [column for column in free if column not in foreign]
    varied = [
        column for column in free if len(set(known(sample.numbers[column]))) > 1 or sample.size == 1 or column in proven
    ]
    numbered = [column for column in free if _NUMBERED_RATING.fullmatch(plain_name(column))]
    # With zeros among them, rating_1 to rating_5 may as well count how often each was given.
    counts = len(numbered) > 1 and any(0 in sample.numbers[column] for column in numbered)
    named = [column for column in free if names_rating(column) and not (counts and column in numbered)]
    if raters := _by_question(sample, free, () if counts else numbered, named, varied):
        used = [column for columns in raters.values() for column in columns]
        unused = [c for c in free if c not in used and (c in named or question_of_rater(c) is not None)]
        notes += [f"{listed(used)} are each taken for one rater's ratings."]
        return Ratings(raters=raters, notes=notes + _passed_over(unused, "each rater's own ratings are used"))
    notes += _passed_over([column for column in named if column not in varied], "the value never changes")
    if named := [column for column in named if column in varied]:
        return _named_ratings(sample, named, notes)
    likely = [column for column in varied if column.startswith("Answer.")] or varied
    likely = [column for column in likely if not _counts_rows(sample.numbers[column])] or likely
    if not (guess and likely):
        return Ratings(notes=notes)
    if len(likely) > 1:
        return Ratings(notes=[*notes, _question(sample, likely, may_be_counts=counts)])
    way = "lower" if is_rank(likely[0]) else "higher"
    guessed = f"{likely[0]!r} is taken for the rating, with {way} for better, as no other column of numbers fits."
    return Ratings(likely, notes=[*notes, guessed])


def is_rank(column: str) -> bool:
    return has_word(column, RANKS) and not has_word(column, {"score", "percentile", "pct"})


def scores_of(labels: Collection[str]) -> dict[str, float] | None:
    """For ratings in words, such as "Poor" or "2 - Poor"."""
    leading = {label: re.match(r"\d+(?=\s*[-=:(]?\s*[^\W\d])", label) for label in sorted(labels)}
    if all(leading.values()):
        return {label: int(found[0]) for label, found in leading.items() if found}
    for scale in SCALES:
        if {label.casefold() for label in labels} <= set(scale):
            scores: dict[str, float] = {label: scale.index(label.casefold()) + 1 for label in labels}
            return dict(sorted(scores.items(), key=lambda own: own[::-1]))
    return None


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(map(repr, names[:_NAMES_SHOWN])) + more


def _by_question(
    sample: Sample, free: Sequence[str], numbered: Sequence[str], named: Sequence[str], varied: Collection[str]
) -> dict[str, list[str]]:
    """The columns that are one rater's each. There are none where a row has a rater of its own."""
    if sample.named("rater"):
        return {}
    found: dict[str, list[str]] = {}
    for column in free:
        if (question := "" if column in numbered else question_of_rater(column)) is not None:
            found.setdefault(question, []).append(column)
    if not found and all(has_word(column, MEANS) for column in named):
        found[""] = list(filter(names_one_rater, free))
    found = {question: own for question, own in found.items() if len(own) > 1 and set(own) & set(varied)}
    return {question: own for question, own in found.items() if not question or names_rating(question)} or found


def _named_ratings(sample: Sample, named: Sequence[str], notes: list[str]) -> Ratings:
    kept: list[str] = []
    for column in named:
        if original := next((own for own in kept if _are_copies(sample.numbers[own], sample.numbers[column])), None):
            notes += _passed_over([column], f"it says nearly the same as {original!r}")
        else:
            kept.append(column)
    proposed = kept[:_MOST_ASPECTS]
    notes += _passed_over(kept[_MOST_ASPECTS:], f"only the first {_MOST_ASPECTS} ratings are proposed")
    notes += [
        f"{column!r} is read with higher for better, but a DMOS often runs the other way. If this one does, add "
        "'lower_is_better: true'."
        for column in proposed
        if has_word(column, {"dmos"})
    ]
    notes += [f"{column!r} is a rank, so it is read with lower for better." for column in filter(is_rank, proposed)]
    return Ratings(proposed, notes=notes)


def _question(sample: Sample, columns: Sequence[str], *, may_be_counts: bool) -> str:
    cells = np.array([sample.numbers[column] for column in columns], float)
    if np.isin(cells, (0, 1)).all() and (cells.sum(0) == 1).all():
        return f"{listed(columns)} seem to mark each image's class. Add one column 'class' that holds its name."
    if may_be_counts:
        return (
            f"If {listed(columns)} count how often each rating was given, add a column 'rating' with the mean. If "
            "each is one rater's, list them under 'rater_columns'."
        )
    example = "column_N" if is_named_by_position(columns[0]) else "COLUMN"
    return (
        f"Which of {listed(columns)} is the rating? Name it with 'columns: {{rating: {example}}}', or if each is one "
        "rater's, list them under 'rater_columns'."
    )


def _passed_over(columns: Sequence[str], why: str) -> list[str]:
    return [f"No rating is taken from {listed(columns)}: {why}."] if columns else []


def _counts_rows(numbers: Sequence[float | None]) -> bool:
    values = np.array(known(numbers))
    return bool((values % 1 == 0).all() and (np.diff(values) > 0).all())


def _are_copies(first: Sequence[float | None], second: Sequence[float | None]) -> bool:
    both = np.array([pair for pair in zip(first, second, strict=True) if None not in pair], float)
    if len(both) < _ROWS_THAT_SHOW_COPIES or not both.std(0).all():
        return False
    return bool(np.corrcoef(both.T)[0, 1] > _CORRELATION_OF_COPIES)
