"""Guessing how a table with two columns of images says which of the two won.

A table's *profile* holds the cells of a few hundred of its rows. An *entry* is the dict that would stand under
`feedback` in the project file to read a table, such as `{"kind": "pair"}`. Its `columns` say which column has which
role. The role `p_a` is the probability that the first image wins.
"""

from collections.abc import Sequence

from curation_pipeline.starter.columns.profile import TableProfile, without_gaps
from curation_pipeline.starter.columns.vocabulary import has_word, is_vote_count_name, side_in_name
from curation_pipeline.starter.entries import FeedbackGuess, quote_names


def guess_pair(profile: TableProfile, image_columns: Sequence[str]) -> FeedbackGuess | None:
    """Returns an entry of the kind `pair` for a table with several columns of images, or None if no answer is found.

    The answer may be in the names of those columns ("chosen" and "rejected"), in two counts of votes, in the first
    image's share of the votes, or in a column that names the winner.
    """
    winner = profile.column_for("winner")
    loser = profile.column_for("loser")
    if winner and loser and {winner, loser} <= set(image_columns):
        return FeedbackGuess([profile.entry("pair", {"image_a": winner, "image_b": loser, "winner": winner})])

    # Of three columns of images, the winner's only repeats one of the other two.
    side_columns = [column for column in image_columns if column != winner or len(image_columns) == 2]
    image_a, image_b = _first_side_first(side_columns[:2])
    other_columns = [column for column in profile.columns if column not in image_columns]
    vote_columns = [column for column in other_columns if _could_be_votes(profile.numbers.get(column, ()))]
    if profile.has_header:
        vote_columns = [column for column in vote_columns if is_vote_count_name(column, strictly=bool(winner))]
    else:  # with no names to go by, the winner is in the first further column that holds no numbers
        further_columns = [*image_columns[2:], *other_columns]
        winner = next((column for column in further_columns if column not in profile.numbers), None)
    share_columns = [column for column in other_columns if _is_share_of_first(profile, column)]

    notes = []
    if len(vote_columns) == 2:
        votes_a, votes_b = _first_side_first(vote_columns)
        answer = {"votes_a": votes_a, "votes_b": votes_b}
        if not profile.has_header:
            notes.append(f"{quote_names(vote_columns)} are taken for the two images' votes.")
    elif probability := profile.column_for("p_a"):
        answer = {"p_a": probability}
    elif share_columns and not winner:
        answer = {"p_a": share_columns[0]}
        notes.append(f"{share_columns[0]!r} is taken for the share of votes that {image_a!r} won.")
    elif winner and winner not in profile.numbers and winner not in (image_a, image_b):
        answer = {"winner": winner}  # not a number, since 1 could mean either side
    else:
        return None
    return FeedbackGuess([profile.entry("pair", {"image_a": image_a, "image_b": image_b, **answer})], notes)


def _first_side_first(columns: Sequence[str]) -> list[str]:
    """Returns two columns in the order that their names give, as "left" and "right" do, or else in the file's."""
    if any(side_in_name(column) is None for column in columns):
        return list(columns)
    return sorted(columns, key=lambda column: side_in_name(column) or 0)


def _could_be_votes(numbers: Sequence[float | None]) -> bool:
    """Returns whether a column's numbers could be counts of votes, in which a tie counts as a half."""
    return bool(numbers) and all(number >= 0 and (2 * number).is_integer() for number in without_gaps(numbers))


def _is_share_of_first(profile: TableProfile, column: str) -> bool:
    """Returns whether a column has numbers from 0 to 1, under a name such as "preference for A"."""
    shares = without_gaps(profile.numbers.get(column, ()))
    has_the_name = has_word(column, {"preference", "probability", "prob"}) and has_word(column, {"a", "left"})
    return has_the_name and bool(shares) and min(shares) >= 0 and max(shares) <= 1
