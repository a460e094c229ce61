"""Naming the files in an exported folder, and finding the splits that the library `datasets` sees in those names."""

import posixpath
import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from curation_pipeline.export.listing import Row
from curation_pipeline.export.writers.contents import suffix_by_content
from curation_pipeline.images.file_checks import IMAGE_SUFFIXES
from curation_pipeline.images.locations import suffix

CARD_FILE = "README.md"
METADATA_FILE = "metadata.jsonl"
SPLIT_METADATA_FILE = "metadata.parquet"

_UNSAFE_CHARACTER = re.compile(r'[\x00-\x1f<>:"|?*\\]')
# Windows takes these names for devices, whatever suffix follows.
_DEVICE_NAME = re.compile(r"^(con|prn|aux|nul|com[0-9]|lpt[0-9])(?= *(\.|$))", re.IGNORECASE)
_MAX_NAME_BYTES = 200
# Where any path has one of these words, `datasets` loads only such paths. It sees them in small letters only.
_SPLIT_OF_WORD = (
    dict.fromkeys(("train", "training"), "train")
    | dict.fromkeys(("validation", "valid", "dev", "val"), "validation")
    | dict.fromkeys(("test", "testing", "eval", "evaluation"), "test")
)
_SPLIT_WORD = re.compile(rf"(?<![^-._ 0-9/])(?:{'|'.join(_SPLIT_OF_WORD)})(?![^-._ 0-9/])")
# It also takes a name such as data/part-00000-of-00002 for a shard of the split "part".
_SHARD_OF_A_SPLIT = re.compile(r"^(data/[^/]*-[0-9]{5}-)of(?=-[0-9]{5}[^/]*$)")


class FileNamer:
    """Gives each exported file a safe and distinct name inside the folder, as close to its own path as can be.

    A path from a table or a tar is not safe as it is: it may lead out of the folder, or be that of another image too.

    Attributes:
        capitalised_count: How many names got a capital letter, so that `datasets` takes them for no split.
    """

    def __init__(self, *, hide_splits: bool) -> None:
        """With `hide_splits`, words such as "train" get a capital, so that all files load as one split."""
        self.capitalised_count = 0
        self._hide_splits = hide_splits
        self._names: dict[tuple[str, str], str] = {}  # by path and image id
        self._taken_stems: set[str] = set()  # as `_folded` gives them

    def name_for(self, path: str, image_id: str, data: bytes) -> str:
        """Returns the file's name relative to the folder, which is the same whenever this path and id are asked for.

        The file's bytes decide the suffix if the path has none of an image.
        """
        if (path, image_id) not in self._names:
            self._names[path, image_id] = self._new_name(path, image_id, data)
        return self._names[path, image_id]

    def _new_name(self, path: str, image_id: str, data: bytes) -> str:
        """Makes a name, and reserves its stem: no two images may share one, since their captions go beside them."""
        safe_path = "/".join(_safe_parts(path)) or image_id
        if suffix(path) in IMAGE_SUFFIXES and suffix(safe_path):
            long_stem, ending = posixpath.splitext(safe_path)
        else:
            long_stem = safe_path
            ending = suffix_by_content(data)
        plain_stem = "/".join([*_safe_folders(path), _shortened(posixpath.basename(long_stem))])
        stem = _SHARD_OF_A_SPLIT.sub(r"\1Of", plain_stem)
        if self._hide_splits:
            stem = _SPLIT_WORD.sub(lambda word: word[0].capitalize(), stem)
        if stem != plain_stem:
            self.capitalised_count += 1
        while _folded(stem) in self._taken_stems:
            stem += f"-{image_id[:8]}"
        self._taken_stems.add(_folded(stem))
        return stem + ending


class _SplitFolder(NamedTuple):
    split: str  # "train", "validation" or "test"
    folder: str


def split_folders(rows: Iterable[Row]) -> dict[str, str]:
    """Returns the folder of each split, if the rows fall cleanly into such folders as train/ and test/; else {}.

    Cleanly means that all of a row's images are in one split, that a split has one folder, and that there are no
    masks, which lie in a folder of their own. The keys are "train", "validation" and "test".
    """
    folder_of_split: dict[str, str] = {}
    for row in rows:
        places = {_split_folder_of(path) for path in row["paths"]}
        if row.get("mask") or len(places) != 1:
            return {}
        place = places.pop()
        if place is None or folder_of_split.setdefault(place.split, place.folder) != place.folder:
            return {}
    return folder_of_split


def _split_folder_of(path: str) -> _SplitFolder | None:
    """Returns the one split that a path's folders name, and the first folder that does; None for none or several."""
    folders = "/".join(_safe_folders(path)) + "/"
    split_words = list(_SPLIT_WORD.finditer(folders))
    splits = {_SPLIT_OF_WORD[word[0]] for word in split_words}
    is_hidden = "/__" in f"/{folders}"  # `datasets` does not look into a folder that starts with two underscores
    if len(splits) != 1 or is_hidden:
        return None
    folder_end = folders.index("/", split_words[0].end())
    return _SplitFolder(splits.pop(), folders[:folder_end])


def _safe_parts(path: str) -> list[str]:
    """Returns a path's parts without what a file system forbids or hides. An empty part, or "..", is left out."""
    parts = (_UNSAFE_CHARACTER.sub("_", part).lstrip(".").rstrip(". ") for part in path.split("/"))
    return [_DEVICE_NAME.sub(r"\1_", part) for part in parts if part]


def _safe_folders(path: str) -> list[str]:
    """Returns a path's folders, made safe. One that could clash with an exported file's name gets an underscore."""
    folders = []
    for name in map(_shortened, _safe_parts(path)[:-1]):
        has_suffix_of_a_file = suffix(name) in (*IMAGE_SUFFIXES, ".txt", ".jsonl")
        if has_suffix_of_a_file or _folded(name) in map(_folded, (CARD_FILE, SPLIT_METADATA_FILE)):
            name += "_"
        folders.append(name)
    return folders


def _folded(name: str) -> str:
    """Returns a name without what Windows or macOS ignores in it: its case, and how its accents are encoded."""
    return unicodedata.normalize("NFD", name).casefold()


def _shortened(name: str) -> str:
    return name.encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
