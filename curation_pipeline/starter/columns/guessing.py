"""Guessing what kind of feedback a table holds, by which of its columns hold images.

A table's *profile* holds the cells of a few hundred of its rows. An *entry* is the dict that would stand under
`feedback` in the project file to read a table, such as `{"kind": "rating"}`. A *format* is the layout of a known data
set or tool, such as Pick-a-Pic. A *reference* is the picture that a judged image was made from.
"""

import re
from collections.abc import Collection, Sequence

from curation_pipeline.feedback.cells import Cells, normalise_name
from curation_pipeline.feedback.readers.header import is_image_name
from curation_pipeline.starter.columns.pairs import guess_pair
from curation_pipeline.starter.columns.profile import TableProfile, is_list, items_in
from curation_pipeline.starter.columns.single_images import guess_single_image_feedback
from curation_pipeline.starter.columns.vocabulary import IMAGE_WORDS, REFERENCE_WORDS, has_word, side_in_name
from curation_pipeline.starter.entries import FeedbackGuess, quote_names

_IMAGE_SUFFIX_IN_TEXT = re.compile(r"\.(jpe?g|png|webp|bmp|tiff?)\b", re.IGNORECASE)
_MASK_COLUMN = re.compile("mask|segment")
_COULD_BE_IMAGE_COLUMN = re.compile("^im|img|image|file|name|id")
# The columns by which the files of a known data set or tool are recognised.
_COLUMNS_OF_FORMAT = {
    "pickapic": {"jpg_0", "jpg_1", "label_0"},
    "hpd_v3": {"path1", "path2"},
    "imagereward": {"generations", "ranking"},
    "label_studio": {"data", "annotations"},
}
_MAX_QUOTED_CHARACTERS = 100


def guess_feedback(profile: TableProfile, proven_rating_columns: Collection[str] = ()) -> FeedbackGuess:
    """Returns the entries that would read a table's feedback, with notes on what is unsure. There may be none.

    It looks in turn for a known format, for a column with lists of images, for two columns of images that make a pair,
    and for one column of images. `proven_rating_columns` are the names under which other files hold ratings.
    """
    if format := _known_format(profile):
        return FeedbackGuess([{"format": format}])
    if list_columns := profile.columns_where_most(lambda cell: all(map(profile.is_image, items_in(cell)))):
        return _guess_choice_or_ranking(profile, list_columns[0])

    image_and_mask_columns = _image_columns(profile)
    mask_columns = [column for column in image_and_mask_columns if _MASK_COLUMN.search(normalise_name(column))]
    image_columns = [column for column in image_and_mask_columns if column not in mask_columns]
    judged_columns = [column for column in image_columns if not has_word(column, REFERENCE_WORDS)] or image_columns
    if not judged_columns:
        return FeedbackGuess(notes=_why_no_images(profile))
    if len(judged_columns) > 1:
        if pair := guess_pair(profile, judged_columns):
            return pair
        are_named_as_sides = all(side_in_name(column) is not None for column in judged_columns[:2])
        if are_named_as_sides or not profile.has_header:
            return FeedbackGuess(notes=[_ask_which_won(judged_columns[:2])])

    guess = FeedbackGuess()
    judged = _likeliest_judged(profile, judged_columns)
    if others := [column for column in judged_columns if column != judged]:
        guess.notes.append(
            f"{judged!r} is taken for the judged image, though {quote_names(others)} may name an image too."
        )
    guess.extend(guess_single_image_feedback(profile, judged, image_columns, mask_columns, proven_rating_columns))
    return guess


def _known_format(profile: TableProfile) -> str | None:
    """Returns the name of the feedback format whose columns the table has, or None."""
    columns = set(map(normalise_name, profile.columns))
    list_columns = set(map(normalise_name, profile.columns_where_most(is_list)))
    if "human_preference" in columns:
        return "hpd_v2" if "human_preference" in list_columns else "hpd_v1"
    if list_columns & {"image_path", "file_path"} and list_columns & {"rank", "annotation"}:
        return "hpd_v2"
    return next((format for format, needed in _COLUMNS_OF_FORMAT.items() if needed <= columns), None)


def _guess_choice_or_ranking(profile: TableProfile, images_column: str) -> FeedbackGuess:
    """Proposes an entry for a table with a list of images in each row.

    It is a ranking if there is a list of ranks too, or else a choice if there is a column for the winner, or else none.
    """
    number_list_columns = profile.columns_where_most(lambda cell: Cells({"cell": cell}).numbers("cell"))
    ranks = profile.column_for("ranks")
    if ranks and ranks in number_list_columns:
        return FeedbackGuess([profile.entry("ranking", {"images": images_column, "ranks": ranks})])
    if winner := profile.column_for("winner"):
        return FeedbackGuess([profile.entry("choice", {"images": images_column, "winner": winner})])
    return FeedbackGuess()


def _image_columns(profile: TableProfile) -> list[str]:
    """Returns the columns that mostly hold or name images.

    The numbers 1, 2 and 3 may match 1.png by chance. So a column of numbers counts only if there is no other, and then
    only if its name fits; or, without a header, only the likeliest one.
    """
    matching = profile.columns_where_most(profile.is_image)
    if not_numbers := [column for column in matching if column not in profile.numbers]:
        return not_numbers
    if not profile.has_header:
        return [_likeliest_judged(profile, matching)] if matching else []
    matching = [column for column in matching if column != profile.column_for("rater")]
    if named_for_images := [column for column in matching if has_word(column, IMAGE_WORDS)]:
        return named_for_images
    return [column for column in matching if _COULD_BE_IMAGE_COLUMN.search(normalise_name(column))]


def _likeliest_judged(profile: TableProfile, columns: Sequence[str]) -> str:
    """Returns the column with the most different images, since many rows share a reference. Names break a tie."""
    return max(columns, key=lambda column: (len(profile.distinct_texts(column)), has_word(column, {"image", "img"})))


def _why_no_images(profile: TableProfile) -> list[str]:
    """Returns a sentence on why no column matches the images, if the table seems to be about images at all."""
    matching = profile.columns_where_most(profile.is_image)  # such as a column of masks
    for column in profile.columns_where_most(is_image_name):
        if column not in matching:
            unmatched = next(cell for cell in profile.filled_cells(column) if not profile.is_image(cell))
            example = unmatched[:_MAX_QUOTED_CHARACTERS]
            return [f"Half or more of the names in {column!r}, such as {example!r}, match no image or several."]
    named_like_images = [column for column in profile.columns if _IMAGE_SUFFIX_IN_TEXT.search(column)]
    if len(named_like_images) > 1:
        example = named_like_images[0][:_MAX_QUOTED_CHARACTERS]
        return [f"Its columns, such as {example!r}, seem to be images. Save it with a row for each rating."]
    return []


def _ask_which_won(sides: Sequence[str]) -> str:
    """Returns a note for a table that has two columns of images, but no column that is known to say which won."""
    return (
        f"{quote_names(sides)} look like a pair, but which won? Name a 'winner' column of a, b or tie, a 'p_a' "
        "column that is 1 where the first won, or 'votes_a' and 'votes_b', in an entry of the kind 'pair'."
    )
