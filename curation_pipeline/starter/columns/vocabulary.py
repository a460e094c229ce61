"""What people call their columns and folders, and what a column's name says of it.

A *role* is what a column does in a feedback file: it names the image, the rater or the winner, for example.
"""

import re
from collections.abc import Collection

# The names that a column of each role goes by, the most usual first.
NAMES_OF_ROLE = {
    "prompt": ("prompt", "caption", "text"),
    "rater": (
        *("rater", "annotator", "worker", "user", "judge", "participant", "observer", "respondent", "reviewer"),
        *("labeler", "labeller", "assessor", "voter", "subject_id"),
    ),
    "winner": ("winner", "choice", "chosen", "preferred", "preference", "best", "better", "vote", "answer", "label"),
    "loser": ("loser", "rejected", "worse"),
    "p_a": ("p_a", "probability"),
    "ranks": ("ranks", "ranking", "rank"),
    "rank": ("rank",),
    "group": ("group", "group_id", "prompt_id"),
    "class": ("class", "label", "category", "cls", "class_name"),
}
# Cells that suggest that their row is a table's header.
HEADER_WORDS = {
    *(name for names in NAMES_OF_ROLE.values() for name in names),
    *("image", "name", "file", "filename", "path", "rating", "score", "mos", "mask", "votes_a", "votes_b"),
}
REFERENCE_WORDS = {"ref", "reference", "pristine", "original", "orig", "src"}  # for the picture that was distorted
IMAGE_WORDS = {"im", "img", "image", "photo", "picture", "pic", "file", "filename", "stimulus"}
MEAN_WORDS = {"mean", "avg", "average", "median", "consensus", "mos", "sum"}
# Ratings in words, the worst first.
WORD_SCALES = (
    ("bad", "poor", "fair", "good", "excellent"),
    ("very poor", "poor", "fair", "good", "very good", "excellent"),
    ("very bad", "bad", "neutral", "good", "very good"),
    ("strongly disagree", "disagree", "neutral", "agree", "strongly agree"),
    ("low", "medium", "high"),
)
WORSE_AND_BETTER_FOLDERS = (
    *(("bad", "good"), ("worse", "better"), ("low", "high"), ("negative", "positive"), ("no", "yes")),
    *(("dislike", "like"), ("disliked", "liked"), ("reject", "keep"), ("rejected", "accepted"), ("discard", "keep")),
)

_VOTE_WORDS = {"w", "win", "wins", "vote", "votes"}
_COUNT_WORDS = {"count", "n", "num"}
_RATING_NAME = re.compile(r"rating|score|(^|_)d?mos($|_)|quality|aesthetic|stars|align|grade")
_NON_RATING_WORDS = {
    *("id", "idx", "index", "row", "unnamed", "no", "seed", "fold", "weight", "steps", "cfg", "guidance"),
    *("std", "stdev", "stddev", "sd", "var", "variance", "deviation", "ci", "se", "sem", "err", "error"),
    *("count", "counts", "cnt", "n", "nb", "num", "number", "total", "votes", "raters", "max", "min"),
    *("views", "downloads", "width", "height", "size", "bytes", "age"),
    *("year", "date", "time", "timestamp", "duration", "seconds", "ms", "rt", "trial", "session"),
    *("order", "position"),
}
_RATER_ENDINGS = ("", "_id", "id", "_name", "name", "_hash")
_RATER_WORD = rf"(?:{'|'.join(NAMES_OF_ROLE['rater'])}|subject|subj|expert|person)"
_NUMBERED_RATER = re.compile(rf"(?:^|_)(?:{_RATER_WORD}_(?:\d+|[a-z])|r_\d+)(?=_|$)")  # rater_1, judge_b, r_2
_SIDE_OF_WORD = {
    "0": 0,
    **dict.fromkeys(("1", "a", "left", "l", "first"), 1),
    **dict.fromkeys(("2", "b", "right", "r", "second"), 2),
}


def words_in(column: str) -> list[str]:
    """Returns a name's words and numbers in lower case: ["worker", "id"] for "WorkerId", and ["im", "1"] for "im1"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column)
    return re.findall(r"\d+|[^\W\d_]+", spaced.casefold())


def has_word(column: str, among: Collection[str]) -> bool:
    """Returns whether any of the words in a column's name is one of these."""
    return any(word in among for word in words_in(column))


def snake_case(column: str) -> str:
    """Returns a name's words joined by underscores, without Mechanical Turk's prefix "Input." or "Answer."."""
    return "_".join(words_in(re.sub(r"^(Input|Answer)\.", "", column)))


def goes_by(column: str, name: str, role: str) -> bool:
    """Returns whether a column has this name of a role. A rater's may have an ending too, as in "WorkerId"."""
    endings = _RATER_ENDINGS if role == "rater" else ("",)
    return snake_case(column) in [name + ending for ending in endings]


def is_rating_name(column: str) -> bool:
    """Returns whether the name suggests a rating, as "score", "MOS" and "quality" do."""
    return bool(_RATING_NAME.search("_".join(words_in(column))))


def is_non_rating_name(column: str) -> bool:
    """Returns whether the name suggests a number that is no rating: a count, a spread, a size, a time or an id."""
    return has_word(column, _NON_RATING_WORDS)


def is_rank_name(column: str) -> bool:
    """Returns whether the name suggests a rank, for which lower is better. "rank_score" does not."""
    return has_word(column, {"rank", "ranking"}) and not has_word(column, {"score", "percentile", "pct"})


def could_name_one_rater(column: str) -> bool:
    """Returns whether the name could be that of one rater's ratings. "rater_kim" is, but "user_level" looks alike."""
    return bool(re.fullmatch(rf"{_RATER_WORD}_.+", snake_case(column))) and not has_word(column, MEAN_WORDS)


def question_of_numbered_rater(column: str) -> str | None:
    """Returns what a numbered rater's column is about: "quality" for "rater1_quality", and "" for "rater1".

    Returns None for a column of no numbered rater.
    """
    rest, removed = _NUMBERED_RATER.subn("", snake_case(column), count=1)
    return rest.strip("_") if removed else None


def is_vote_count_name(column: str, *, strictly: bool) -> bool:
    """Returns whether the name suggests the number of votes for one side of a pair.

    "votes_a" does, and "n_views_1" does not. A bare count such as "n1" does unless `strictly`.
    """
    if side_in_name(column) is None:
        return False
    if has_word(column, _VOTE_WORDS):
        return True
    says_nothing_else = set(words_in(column)) <= {*_COUNT_WORDS, *IMAGE_WORDS, *_SIDE_OF_WORD}
    return not strictly and has_word(column, _COUNT_WORDS) and says_nothing_else


def side_in_name(column: str) -> int | None:
    """Returns a number that is lower for the first side of a pair, as in "im1" or "left_image"; None for no side."""
    for word in reversed(words_in(column)):
        if word in _SIDE_OF_WORD:
            return _SIDE_OF_WORD[word]
    return None
