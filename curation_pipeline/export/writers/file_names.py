"""The names of the files in an exported folder, and the splits that `datasets` sees in them."""

import posixpath
import re
from collections.abc import Iterable

from curation_pipeline.export.listing import Row
from curation_pipeline.export.writers.contents import true_suffix
from curation_pipeline.images.file_checks import IMAGE_SUFFIXES
from curation_pipeline.images.locations import suffix

CARD, METADATA, SPLIT_METADATA = "README.md", "metadata.jsonl", "metadata.parquet"
_UNSAFE = re.compile(r'[\x00-\x1f<>:"|?*\\]')
_LONGEST_NAME = 200  # bytes
# Where any path has one of these words, `datasets` loads only such paths. It sees them in small letters only.
_SPLITS = (
    dict.fromkeys(("train", "training"), "train")
    | dict.fromkeys(("validation", "valid", "dev", "val"), "validation")
    | dict.fromkeys(("test", "testing", "eval", "evaluation"), "test")
)
_SPLIT_WORD = re.compile(rf"(?<![^-._ 0-9/])(?:{'|'.join(_SPLITS)})(?![^-._ 0-9/])")
_SHARD_OF_A_SPLIT = re.compile(r"^(data/[^/]*-[0-9]{5}-)of(?=-[0-9]{5}[^/]*$)")


class Names:
    """Paths from tables and tars are labels: here they become safe, distinct names inside the folder."""

    def __init__(self, *, hide_splits: bool) -> None:
        self.capitalised = 0
        self._hide_splits = hide_splits
        self._given: dict[tuple[str, str], str] = {}
        self._stems: set[str] = set()

    def of(self, path: str, image_id: str, data: bytes) -> str:
        if (path, image_id) not in self._given:
            name = "/".join(_safe_parts(path)) or image_id
            known = suffix(path) in IMAGE_SUFFIXES and suffix(name)
            stem, ending = posixpath.splitext(name) if known else (name, true_suffix(data))
            plain = "/".join([*_folders(path), _shortened(posixpath.basename(stem))])
            stem = _SHARD_OF_A_SPLIT.sub(r"\1Of", plain)
            if self._hide_splits:
                stem = _SPLIT_WORD.sub(lambda word: word[0].capitalize(), stem)
            self.capitalised += stem != plain
            while stem.casefold() in self._stems:  # by stem, since captions go beside them
                stem += f"-{image_id[:8]}"
            self._stems.add(stem.casefold())
            self._given[path, image_id] = stem + ending
        return self._given[path, image_id]


def split_folders(rows: Iterable[Row]) -> dict[str, str]:
    """The folder of each split, if the rows fall cleanly into such folders as train/ and test/. Otherwise none."""
    folders: dict[str, str] = {}
    for row in rows:
        places = set(map(_split_and_folder, row["paths"]))
        if row.get("mask") or len(places) != 1 or (place := places.pop()) is None:
            return {}
        split, folder = place
        if folders.setdefault(split, folder) != folder:
            return {}
    return folders


def _split_and_folder(path: str) -> tuple[str, str] | None:
    folders = "/".join(_folders(path)) + "/"
    words = list(_SPLIT_WORD.finditer(folders))
    # `datasets` does not look into a folder that starts with two underscores.
    if len({_SPLITS[word[0]] for word in words}) != 1 or "/__" in f"/{folders}":
        return None
    return _SPLITS[words[0][0]], folders[: folders.index("/", words[0].end())]


def _safe_parts(path: str) -> list[str]:
    return [safe for part in path.split("/") if (safe := _UNSAFE.sub("_", part).lstrip(".").rstrip(". "))]


def _folders(path: str) -> list[str]:
    """Under names that no file of the export can have."""
    return [
        name + "_" * (suffix(name) in (*IMAGE_SUFFIXES, ".txt", ".jsonl") or name in (CARD, SPLIT_METADATA))
        for name in map(_shortened, _safe_parts(path)[:-1])
    ]


def _shortened(name: str) -> str:
    return name.encode()[:_LONGEST_NAME].decode(errors="ignore")
