"""Guessing what a table with one judged image in each row says of it: masks, ranks, classes or ratings.

A table's *profile* holds the cells of a few hundred of its rows. An *entry* is the dict that would stand under
`feedback` in the project file to read a table, such as `{"kind": "rating"}`. `image_roles` holds the column of the
judged image under "image", and under "group" any column by which images are kept in one split. A *reference* is the
picture that a judged image was made from.
"""

import re
from collections.abc import Collection, Mapping, Sequence

from curation_pipeline.feedback.cells import normalise_name
from curation_pipeline.feedback.readers.header import is_image_name
from curation_pipeline.starter.columns.profile import TableProfile, is_list
from curation_pipeline.starter.columns.ratings import RatingColumns, find_rating_columns, scores_for_words
from curation_pipeline.starter.columns.vocabulary import (
    REFERENCE_WORDS,
    has_word,
    is_non_rating_name,
    is_rank_name,
    is_rating_name,
    snake_case,
    words_in,
)
from curation_pipeline.starter.entries import Entry, FeedbackGuess

_MAX_CLASSES = 1000
_MAX_WORDS_OF_A_SCALE = 11
_DECIMAL_NUMBER = re.compile(r"-?\d+[.,]\d+")
_AFFIX_OF_A_RATING = re.compile(r"^(mos|mean|avg)_|_(mos|score|rating)$")


def guess_single_image_feedback(
    profile: TableProfile,
    judged: str,
    image_columns: Sequence[str],
    mask_columns: Sequence[str],
    proven_rating_columns: Collection[str],
) -> FeedbackGuess:
    """Returns an entry for each thing that the table says of its images.

    A table that ranks its images within a group or a prompt gives no classes or ratings.

    Args:
        profile: What the table's columns hold.
        judged: The column of the judged image.
        image_columns: All that match the project's images, apart from masks. The judged one is among them.
        mask_columns: Those that name masks.
        proven_rating_columns: The names under which other files hold ratings.
    """
    guess = FeedbackGuess()
    # A column can be about images that the project does not have, such as references or patches.
    about_images = dict.fromkeys([*image_columns, *profile.columns_where_most(is_image_name)])
    other_image_columns = [column for column in about_images if column != judged]
    image_roles = {"image": judged}
    if reference := _reference_column(profile, judged, other_image_columns):
        image_roles["group"] = reference
        guess.notes.append(f"Images with the same {reference!r} are kept in one split.")
    guess.entries += [profile.entry("mask", image_roles | {"mask": column}) for column in mask_columns]

    rank = profile.column_for("rank")
    ranked_within = profile.column_for("group") or profile.column_for("prompt")
    if rank and ranked_within:
        guess.entries.append(profile.entry("ranking", {"image": judged, "group": ranked_within, "rank": rank}))
        return guess

    common_columns = profile.common_roles.values()
    class_column = _class_column(profile, {judged, *other_image_columns, *common_columns}, guess.notes)
    if class_column:
        guess.entries.append(profile.entry("class", image_roles | {"class": class_column}))

    taken = {*image_columns, *image_roles.values(), *common_columns}
    taken |= {class_column or "", profile.column_for("group") or ""}
    worded_ratings = [column for column in profile.columns if column not in taken and _rates_in_words(profile, column)]
    ratings = find_rating_columns(
        profile,
        taken,
        _words_for_other_images(judged, [column for column in other_image_columns if column not in mask_columns]),
        proven_rating_columns,
        accept_any_name=not (class_column or mask_columns or worded_ratings),
    )
    guess.notes += ratings.notes
    if worded_ratings and not (ratings.by_rater or ratings.by_aspect or class_column):
        guess.extend(_guess_worded_rating(profile, image_roles, worded_ratings[0]))
    guess.entries += _rating_entries(profile, image_roles, ratings)
    return guess


def _reference_column(profile: TableProfile, judged: str, other_image_columns: Sequence[str]) -> str | None:
    """Returns the column that names each image's reference, as "ref_img" does, or None.

    It must be named like a reference, and have several values but fewer than there are images. If the table has a
    column "group", that already keeps images together, and the result is None.
    """
    if "group" in map(normalise_name, profile.columns):
        return None
    image_count = len(profile.distinct_texts(judged))
    for column in profile.columns:
        if column == judged or not has_word(column, REFERENCE_WORDS):
            continue
        says_nothing_else = set(words_in(column)) <= {*REFERENCE_WORDS, "id", "name", "image", "img"}
        is_shared = 1 < len(profile.distinct_texts(column)) < image_count
        if is_shared and (column in other_image_columns or says_nothing_else):
            return column
    return None


def _class_column(profile: TableProfile, taken: Collection[str], notes: list[str]) -> str | None:
    """Returns the column of classes, or None. If it holds lists of labels, it adds a note to `notes`.

    That is a column named for classes; or, without a header, the only one not `taken`, if it has words that repeat.
    """
    column = profile.column_for("class")
    remaining = [name for name in profile.columns if name not in taken]
    if not profile.has_header and len(remaining) == 1:
        (only,) = remaining
        if only in profile.columns_where_all(is_list):
            notes.append("Each image has a list of labels. Save it with a row for each label.")
            return None
        values_repeat = len(profile.distinct_texts(only)) < profile.row_count
        if not column and values_repeat and only not in profile.numbers:
            column = only
    values = profile.distinct_texts(column)
    has_fractions = any(map(_DECIMAL_NUMBER.fullmatch, values))
    return column if 1 < len(values) <= _MAX_CLASSES and not has_fractions else None


def _rates_in_words(profile: TableProfile, column: str) -> bool:
    """Returns whether a column is named as a rating, but holds something other than numbers."""
    has_rating_name = is_rating_name(column) and not is_non_rating_name(column)
    return has_rating_name and column not in profile.numbers and bool(profile.filled_cells(column))


def _words_for_other_images(judged: str, other_image_columns: Sequence[str]) -> set[str]:
    """Returns the words that tell other columns of images from the judged one: "patch" for "name_patch", say."""
    words = {word for column in other_image_columns for word in words_in(column) if not word.isdigit()}
    return words - {*words_in(judged), "column"}  # without a header, every name starts with "column"


def _guess_worded_rating(profile: TableProfile, image_roles: Mapping[str, str], column: str) -> FeedbackGuess:
    """Proposes ratings such as "Poor" and "Good" as classes, with `scores` if the words' order is known."""
    labels = profile.distinct_texts(column)
    holds_lists = any(label.startswith("[") for label in labels)
    if holds_lists or not 1 < len(labels) <= _MAX_WORDS_OF_A_SCALE:
        return FeedbackGuess(notes=[f"No rating is taken from {column!r}: it does not hold one number in each row."])
    entry = profile.entry("class", {**image_roles, "class": column})
    if scores := scores_for_words(labels):
        note = f"The words in {column!r} are read as the numbers under 'scores', where higher is better."
        return FeedbackGuess([entry | {"scores": scores}], [note])
    return FeedbackGuess([entry], [f"The words in {column!r} are taken for classes. To rank by them, give 'scores'."])


def _rating_entries(profile: TableProfile, image_roles: Mapping[str, str], ratings: RatingColumns) -> list[Entry]:
    """Returns an entry for each thing that is rated. If there are several, each names its thing as `aspect`."""
    entries = []
    for question, rater_columns in ratings.by_rater.items():
        entry = profile.entry("rating", image_roles) | {"rater_columns": list(rater_columns)}
        if len(ratings.by_rater) > 1:
            entry["aspect"] = question or "reward"
        entries.append(entry)
    short_names = [_AFFIX_OF_A_RATING.sub("", snake_case(column)) for column in ratings.by_aspect]
    for column, short_name in zip(ratings.by_aspect, short_names, strict=True):
        entry = profile.entry("rating", {**image_roles, "rating": column})
        if len(ratings.by_aspect) > 1:
            entry["aspect"] = short_name if short_names.count(short_name) == 1 else snake_case(column)
        if is_rank_name(column):
            entry["lower_is_better"] = True
        entries.append(entry)
    return entries
