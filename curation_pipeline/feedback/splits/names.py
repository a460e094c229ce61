"""Tells which split a name states: a cell's in a `split` column, a folder's, or a file's."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from curation_pipeline.errors import Rejected
from curation_pipeline.feedback.splits.assignment import SPLITS, TEST, TRAIN, VAL

_SPLIT_WORDS = {
    **dict.fromkeys(["train", "training", "trainval"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "dev", "minival"], VAL),
    **dict.fromkeys(["test", "testing", "eval", "evaluation", "holdout", "heldout"], TEST),
}
# Words that stand beside a split's name without changing its meaning, as in `test_labels` or `train-0-of-4`.
_DATA_WORDS = frozenset(
    {"set", "split", "data", "dataset", "list", "file", "part", "shard", "fold", "of", "all", "full", "final", "new"}
    | {"image", "img", "photo", "label", "annotation", "rating", "score", "mos", "pair", "vote", "ranking", "metadata"}
    | {"unique", "seen", "unseen", "public", "private", "regression", "classification"}
)
# Words that give a split's name next to them another meaning, as in `ab_test`, `std_dev` or `test_tube`.
_OTHER_MEANING_BEFORE = frozenset(
    {"ab", "taste", "user", "human", "blind", "pilot", "turing", "subjective", "pre", "post", "cross", "std"}
    | {"no", "non", "not", "without"}
)
_OTHER_MEANING_AFTER = frozenset({"retest", "tube", "drive", "shot", "shoot", "pattern", "chart", "card", "print"})
# These name a split whatever else follows them, since a test file that is missed would be trained on.
_UNMISTAKABLE = frozenset({"test", "val", "validation", "eval", "holdout", "heldout", "minival"})

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_A-Za-z]+")  # UPPER, Capitalised, digits, other scripts
_COMPOUND_WORD = re.compile(rf"({'|'.join(_SPLIT_WORDS)})((?:{'|'.join(_DATA_WORDS)}|dev|test)s?)")  # as `testset`
_FILE_SUFFIX = re.compile(r"(\.tar)?\.[A-Za-z]+$")


def split_from_cell(cell: str) -> str:
    """Returns the split that a cell of a `split` column names. Raises Rejected if it names none.

    What follows an underscore may be anything, as in `validation_2nd_round`.
    """
    split = _split_of_plain_name(_words(cell)) or _split_of_plain_name(_words(cell.partition("_")[0]))
    if split is None:
        raise Rejected(f"'split' is {cell[:60]!r}, not train, val or test")
    return split


def split_from_file_name(name: str) -> str | None:
    """Returns the split that the last part of a file's path states, as `test.json` or `PARA-GiaaTrain.csv` do."""
    words = _words(_FILE_SUFFIX.sub("", posixpath.basename(name)))
    evaluation_means_rating = words != ["evaluation"] and "set" not in words  # as in `quality_evaluation`
    if evaluation_means_rating:
        words = [word for word in words if word != "evaluation"]
    return _split_among_other_words(words)


def splits_from_folder_names(names: Collection[str]) -> dict[str, str]:
    """Returns the split of each of these folder names that states one.

    Folders are often named for what their images show, as `blood test` is. So a name with other words in it states
    a split only beside the same name for another split, as `seg_test` does beside `seg_train`.
    """
    splits: dict[str, str] = {}
    candidates_by_other_words: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for name in names:
        words = _words(name)
        if split := _split_of_plain_name(words):
            splits[name] = split
        elif split := _sole_split(words):
            other_words = tuple(word for word in words if word not in _SPLIT_WORDS)
            candidates_by_other_words[other_words][name] = split
    for candidates in candidates_by_other_words.values():
        if len(set(candidates.values())) > 1:
            splits |= candidates
    return splits


def _words(name: str) -> list[str]:
    """Splits a name into lower-case words: `imgListTestset2` has img, list, test, set and 2."""
    words: list[str] = []
    for word in map(str.casefold, _WORD.findall(name)):
        compound = _COMPOUND_WORD.fullmatch(word)
        words += compound.groups() if compound else [word]
    return words


def _split_of_plain_name(words: Sequence[str]) -> str | None:
    """Returns the split of a name that says nothing else, such as `test-dev`, `train2017` or `val_images`."""
    return _sole_split(words) if all(map(_is_about_data, words)) else None


def _split_among_other_words(words: Sequence[str]) -> str | None:
    """Returns the split of a name that may also say other things, such as which data set it belongs to."""
    meant_as_split = []
    for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False):
        has_other_meaning = before in _OTHER_MEANING_BEFORE or after.removesuffix("s") in _OTHER_MEANING_AFTER
        if word not in _SPLIT_WORDS or has_other_meaning:
            continue
        if word in _UNMISTAKABLE or not after or _is_about_data(after):
            meant_as_split.append(word)
        elif word == "train" and any(other in _UNMISTAKABLE for other in words):
            return None  # as in `train_and_test`
    return _sole_split(meant_as_split)


def _is_about_data(word: str) -> bool:
    """Whether a word names a split, a part of a data set, or counts them, as `2` and `b` do."""
    is_counter = word.isdigit() or (len(word) == 1 and word.isascii())
    return is_counter or word in _SPLIT_WORDS or word in _DATA_WORDS or word.removesuffix("s") in _DATA_WORDS


def _sole_split(words: Sequence[str]) -> str | None:
    """Returns the split that the words name, or None if they name none or contradict each other.

    `train_test` holds both kinds of rows, and so states no split. `test-dev` is held out either way, and gives test.
    """
    splits = {_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS}
    if TRAIN in splits and len(splits) > 1:
        return None
    return max(splits, key=SPLITS.index, default=None)
