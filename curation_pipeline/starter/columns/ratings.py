"""Guessing which of a table's columns of numbers are ratings, and what numbers ratings in words stand for.

A table's *profile* holds the cells of a few hundred of its rows. An *aspect* is what is rated, such as quality. A
*question* is what several raters' columns are about: "quality" for "rater1_quality" and "rater2_quality".
"""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from curation_pipeline.feedback.readers.header import is_named_by_position
from curation_pipeline.starter.columns.profile import TableProfile, without_gaps
from curation_pipeline.starter.columns.vocabulary import (
    MEAN_WORDS,
    WORD_SCALES,
    could_name_one_rater,
    has_word,
    is_non_rating_name,
    is_rank_name,
    is_rating_name,
    question_of_numbered_rater,
    snake_case,
)
from curation_pipeline.starter.entries import quote_names

_MAX_ASPECTS = 4
_MIN_CORRELATION_OF_COPIES = 0.98  # as of a mean and its z-score
_MIN_ROWS_TO_TELL_COPIES = 20
_NUMBERED_RATING = re.compile(r"(rating|score|vote|answer)_\d+")
_NUMBER_BEFORE_WORD = re.compile(r"\d+(?=\s*[-=:(]?\s*[^\W\d])")  # the 2 of "2 - Poor"


class RatingColumns(NamedTuple):
    """The columns that hold ratings. At most one of the first two is filled.

    Attributes:
        by_aspect: Columns that each rate another thing, such as quality and alignment.
        by_rater: Columns that each hold one rater's ratings, under the question that they answer, which may be "".
        notes: Sentences for the user, on what was unsure and what was passed over.
    """

    by_aspect: Sequence[str] = ()
    by_rater: Mapping[str, Sequence[str]] = {}
    notes: Sequence[str] = ()


def find_rating_columns(
    profile: TableProfile,
    taken: Collection[str],
    words_for_other_images: Collection[str],
    proven_columns: Collection[str],
    *,
    accept_any_name: bool,
) -> RatingColumns:
    """Returns the columns of numbers that hold ratings: one for each rater, or else those that are named as ratings.

    Args:
        profile: What the table's columns hold.
        taken: Columns that have another role.
        words_for_other_images: A column with one of these words rates other images than the judged ones.
        proven_columns: These hold ratings in another file. They do here too, even if a later batch of labels has one
            value throughout.
        accept_any_name: Whether to take the only column that fits, if none is named as a rating.
    """
    free = [column for column in profile.numbers if column not in taken and not is_non_rating_name(column)]
    of_other_images = [column for column in free if has_word(column, words_for_other_images)]
    notes = _passed_over(list(filter(is_rating_name, of_other_images)), "it seems to rate another column's images")
    free = [column for column in free if column not in of_other_images]
    varying = [column for column in free if column in proven_columns or _varies(profile, column)]

    numbered = [column for column in free if _NUMBERED_RATING.fullmatch(snake_case(column))]
    # With zeros among them, rating_1 to rating_5 may as well count how often each rating was given.
    may_be_counts = len(numbered) > 1 and any(0 in profile.numbers[column] for column in numbered)
    named = [column for column in free if is_rating_name(column) and not (may_be_counts and column in numbered)]

    if by_rater := _rater_columns(profile, free, () if may_be_counts else numbered, named, varying):
        used = [column for columns in by_rater.values() for column in columns]
        like_ratings = [column for column in free if column in named or question_of_numbered_rater(column) is not None]
        unused = [column for column in like_ratings if column not in used]
        notes.append(f"{quote_names(used)} are each taken for one rater's ratings.")
        notes += _passed_over(unused, "the single raters' columns are used instead")
        return RatingColumns(by_rater=by_rater, notes=notes)

    notes += _passed_over([column for column in named if column not in varying], "the value never changes")
    if named_and_varying := [column for column in named if column in varying]:
        ratings = _choose_among_named(profile, named_and_varying)
    elif accept_any_name:
        ratings = _choose_among_unnamed(profile, varying, may_be_counts=may_be_counts)
    else:
        ratings = RatingColumns()
    return ratings._replace(notes=[*notes, *ratings.notes])


def scores_for_words(labels: Collection[str]) -> dict[str, float] | None:
    """Returns a number for each rating in words, higher for better, or None if their order is not known.

    It is known if all start with a number, as "2 - Poor" does, or all are words of one usual scale, as "Poor" is.
    """
    leading_numbers = {label: _NUMBER_BEFORE_WORD.match(label) for label in sorted(labels)}
    if all(leading_numbers.values()):
        return {label: int(match[0]) for label, match in leading_numbers.items() if match}
    for scale in WORD_SCALES:
        if {label.casefold() for label in labels} <= set(scale):
            worst_first = sorted((scale.index(label.casefold()) + 1, label) for label in labels)
            return {label: score for score, label in worst_first}
    return None


def _varies(profile: TableProfile, column: str) -> bool:
    """Returns whether a column holds at least two different numbers. It is always true in a table of one row."""
    return profile.row_count == 1 or len(set(without_gaps(profile.numbers[column]))) > 1


def _rater_columns(
    profile: TableProfile, free: Sequence[str], numbered: Sequence[str], named: Sequence[str], varying: Collection[str]
) -> dict[str, list[str]]:
    """Returns the columns that each hold one rater's ratings, by the question that they answer.

    There are none if the table has a column that names the rater. A question needs two columns or more, of which one
    must vary. If some questions are named as ratings, or are "", the others are left out.

    Args:
        profile: What the table's columns hold.
        free: The columns of numbers that could be ratings.
        numbered: Those such as "rating_1" and "rating_2".
        named: Those that are named as ratings.
        varying: Those that have different numbers.
    """
    if profile.column_for("rater"):
        return {}
    by_question: dict[str, list[str]] = {}
    for column in free:
        question = "" if column in numbered else question_of_numbered_rater(column)
        if question is not None:
            by_question.setdefault(question, []).append(column)
    # Names such as "rater_kim" are trusted only if any other rating is a mean, since "user_level" looks the same.
    if not by_question and all(has_word(column, MEAN_WORDS) for column in named):
        by_question[""] = list(filter(could_name_one_rater, free))
    usable = [question for question, columns in by_question.items() if len(columns) > 1 and set(columns) & set(varying)]
    about_ratings = [question for question in usable if not question or is_rating_name(question)]
    return {question: by_question[question] for question in about_ratings or usable}


def _choose_among_named(profile: TableProfile, named: Sequence[str]) -> RatingColumns:
    """Proposes the first few columns that are named as ratings, without any that only repeats an earlier one."""
    notes = []
    distinct: list[str] = []
    for column in named:
        originals = [earlier for earlier in distinct if _are_copies(profile.numbers[earlier], profile.numbers[column])]
        if originals:
            notes += _passed_over([column], f"it says nearly the same as {originals[0]!r}")
        else:
            distinct.append(column)
    proposed = distinct[:_MAX_ASPECTS]
    notes += _passed_over(distinct[_MAX_ASPECTS:], f"only the first {_MAX_ASPECTS} ratings are proposed")
    notes += [
        f"{column!r} is read so that higher is better, but a DMOS often runs the other way. If this one does, add "
        "'lower_is_better: true'."
        for column in proposed
        if has_word(column, {"dmos"})
    ]
    notes += [f"{column!r} is a rank, so a lower one counts as better." for column in filter(is_rank_name, proposed)]
    return RatingColumns(proposed, notes=notes)


def _choose_among_unnamed(profile: TableProfile, varying: Sequence[str], *, may_be_counts: bool) -> RatingColumns:
    """Proposes the one column that could be the rating whatever its name, or asks which of several it is."""
    likely = [column for column in varying if column.startswith("Answer.")] or varying  # as Mechanical Turk has it
    likely = [column for column in likely if not _is_row_counter(profile.numbers[column])] or likely
    if not likely:
        return RatingColumns()
    if len(likely) > 1:
        return RatingColumns(notes=[_ask_which_is_the_rating(profile, likely, may_be_counts=may_be_counts)])
    (column,) = likely
    direction = "Lower" if is_rank_name(column) else "Higher"
    note = f"{column!r} is taken for the rating, as no other column of numbers fits. {direction} counts as better."
    return RatingColumns([column], notes=[note])


def _ask_which_is_the_rating(profile: TableProfile, columns: Sequence[str], *, may_be_counts: bool) -> str:
    """Returns a note on what to do with several columns of numbers, none of which is named as the rating."""
    values = np.array([profile.numbers[column] for column in columns], float)  # [columns, rows]
    is_one_hot = np.isin(values, (0, 1)).all() and (values.sum(axis=0) == 1).all()
    if is_one_hot:
        return f"{quote_names(columns)} seem to mark each image's class. Add one column 'class' that holds its name."
    if may_be_counts:
        return (
            f"If {quote_names(columns)} count how often each rating was given, add a column 'rating' with the mean. If "
            "each is one rater's, list them under 'rater_columns'."
        )
    example = "column_N" if is_named_by_position(columns[0]) else "COLUMN"
    return (
        f"Which of {quote_names(columns)} is the rating? Name it with 'columns: {{rating: {example}}}', or if each is "
        "one rater's, list them under 'rater_columns'."
    )


def _passed_over(columns: Sequence[str], why: str) -> list[str]:
    """Returns a note that these columns are not taken for ratings, or no note if there are none."""
    return [f"No rating is taken from {quote_names(columns)}: {why}."] if columns else []


def _is_row_counter(numbers: Sequence[float | None]) -> bool:
    """Returns whether the numbers are whole, and rise from each row to the next."""
    values = np.array(without_gaps(numbers))
    return bool((values % 1 == 0).all() and (np.diff(values) > 0).all())


def _are_copies(first: Sequence[float | None], second: Sequence[float | None]) -> bool:
    """Returns whether two columns say the same but for their scale, as far as the rows that have both can show."""
    both = np.array([pair for pair in zip(first, second, strict=True) if None not in pair], float)  # [rows, 2]
    if len(both) < _MIN_ROWS_TO_TELL_COPIES or not both.std(axis=0).all():
        return False
    return bool(np.corrcoef(both.T)[0, 1] > _MIN_CORRELATION_OF_COPIES)
