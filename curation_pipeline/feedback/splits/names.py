"""Which split a name states: a cell's in a `split` column, a folder's, or a file's."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from curation_pipeline.core.errors import Rejected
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
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_A-Za-z]+")
_JOINED = re.compile(rf"({'|'.join(_SPLIT_WORDS)})((?:{'|'.join(_DATA_WORDS)}|dev|test)s?)")
_FILE_SUFFIX = re.compile(r"(\.tar)?\.[A-Za-z]+$")


def split_from_cell(cell: str) -> str:
    """Returns the split that a cell of a `split` column names. Raises Rejected.

    What follows an underscore may be anything, as in `validation_2nd_round`.
    """
    split = _plain_split(_words(cell)) or _plain_split(_words(cell.partition("_")[0]))
    if split is None:
        raise Rejected(f"'split' is {cell[:60]!r}, not train, val or test")
    return split


def split_from_file_name(name: str) -> str | None:
    """Returns the split that the last part of a file's path states, as `test.json` or `PARA-GiaaTrain.csv` do."""
    words = _words(_FILE_SUFFIX.sub("", posixpath.basename(name)))
    if words == ["evaluation"] or "evaluation" not in words or "set" in words:  # else it means "rating"
        return _split_among(words)
    return _split_among([word for word in words if word != "evaluation"])


def splits_from_folder_names(names: Collection[str]) -> dict[str, str]:
    """Returns the split of each of these folder names that states one.

    Folders are often named for what their images show, as `blood test` is. So a name with other words in it states
    a split only beside the same name for another split, as `seg_test` does beside `seg_train`.
    """
    found: dict[str, str] = {}
    alike: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for name in names:
        words = _words(name)
        if split := _plain_split(words):
            found[name] = split
        elif split := _one_split([word for word in words if word in _SPLIT_WORDS]):
            alike[tuple(word for word in words if word not in _SPLIT_WORDS)][name] = split
    for splits in alike.values():
        if len(set(splits.values())) > 1:
            found |= splits
    return found


def _words(name: str) -> list[str]:
    """`imgListTestset2` has the words img, list, test, set and 2."""
    words: list[str] = []
    for word in map(str.casefold, _WORD.findall(name)):
        joined = _JOINED.fullmatch(word)
        words += joined.groups() if joined else [word]
    return words


def _plain_split(words: Sequence[str]) -> str | None:
    """Returns the split of a name that says nothing else, such as `test-dev`, `train2017` or `val_images`."""
    if not all(map(_is_about_data, words)):
        return None
    return _one_split([word for word in words if word in _SPLIT_WORDS])


def _split_among(words: Sequence[str]) -> str | None:
    """Returns the split of a name that may also say other things, such as which data set it belongs to."""
    meant = []
    for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False):
        if word not in _SPLIT_WORDS or before in _OTHER_MEANING_BEFORE:
            continue
        if after.removesuffix("s") in _OTHER_MEANING_AFTER:
            continue
        if word in _UNMISTAKABLE or not after or _is_about_data(after):
            meant.append(word)
        elif word == "train" and any(other in _UNMISTAKABLE for other in words):
            return None  # as in `train_and_test`
    return _one_split(meant)


def _is_about_data(word: str) -> bool:
    return word in _SPLIT_WORDS or word.removesuffix("s") in _DATA_WORDS or word in _DATA_WORDS or _is_counter(word)


def _is_counter(word: str) -> bool:
    return word.isdigit() or (len(word) == 1 and word.isascii())


def _one_split(split_words: Sequence[str]) -> str | None:
    """`train_test` holds both kinds of rows, and so states no split. `test-dev` is held out either way."""
    splits = {_SPLIT_WORDS[word] for word in split_words}
    if TRAIN in splits and len(splits) > 1:
        return None
    return max(splits, key=SPLITS.index, default=None)
