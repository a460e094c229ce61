"""The splits that follow from where feedback and images lie: in `test.csv`, in `val/`, or in a Hub data set's split."""

import glob
import os
import posixpath
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.feedback.arrays import factorise, group_numbers, iter_values
from curation_pipeline.feedback.splits.assignment import SPLITS
from curation_pipeline.feedback.splits.names import split_from_file_name, splits_from_folder_names
from curation_pipeline.images.locations import file_name
from curation_pipeline.images.sources import ImageSource

UNSTATED = -1  # in place of a position in `SPLITS`
Folders = tuple[str, ...]  # the outermost first


class _Place(NamedTuple):
    """Where some images lie."""

    outer: Folders  # in the path of their source, as the project file writes it
    inner: Folders  # below that, also within a container
    container_split: str | None
    is_absolute: bool


class StatedSplits:
    """The methods about images return [images], by row of `raw_images`: a position in `SPLITS`, or `UNSTATED`."""

    def __init__(self, raw_images: pa.Table, sources: Mapping[str, ImageSource]) -> None:
        is_loose = pc.and_(raw_images["member"].is_null(), pc.equal(raw_images["file"], raw_images["path"]))
        containers = pc.if_else(is_loose, None, raw_images["file"])
        folders = pc.replace_substring_regex(raw_images["path"], r"(?s)(#\d+/.*|[^/]*)$", "", max_replacements=1)
        codes = [factorise(column)[0] for column in (raw_images["source"], containers, folders)]
        self._place_of = group_numbers(len(raw_images), codes)
        examples = np.unique(self._place_of, return_index=True)[1]
        columns = (raw_images["source"], raw_images["file"], raw_images["path"], is_loose)
        self._places = [
            _place(sources[label], file, path, is_loose=loose)
            for label, file, path, loose in zip(
                *(iter_values(column.take(examples)) for column in columns), strict=True
            )
        ]

    def of_feedback_file(self, source: ImageSource, name: str) -> str | None:
        """A file's own name comes before its folders', as in `test/metadata.jsonl`."""
        if split := _split_of_file(source, name):
            return split
        outer = _outer_folders(source, name)
        folders = (*outer, *_folders_of(name))
        first = len(_shared([folders, self._around_all_images]))
        if _is_absolute(source):
            first = max(first, len(outer) - 1)
        splits = splits_from_folder_names({*folders[first:], *self._folder_names})
        return next((splits[folder] for folder in reversed(folders[first:]) if folder in splits), None)

    @cached_property
    def by_container(self) -> np.ndarray:
        return self._by_image([place.container_split for place in self._places])

    @cached_property
    def by_place(self) -> np.ndarray:
        """By container, else by folder. Where that would put all images in one split, it is only a name."""
        splits = self._place_splits(len(self._around_all_images))
        return self._by_image(splits if len(set(splits)) > 1 else [None] * len(splits))

    @cached_property
    def by_any_place(self) -> np.ndarray:
        """By container, else by folder, even if that holds all images."""
        last_outer = min((len(place.outer) for place in self._places), default=0) - 1
        return self._by_image(self._place_splits(max(0, min(last_outer, len(self._around_all_images)))))

    def _place_splits(self, shared: int) -> list[str | None]:
        """The first `shared` folders of every place are passed over."""
        splits = splits_from_folder_names(self._folder_names)
        if "invalid" in map(str.casefold, self._folder_names):
            splits = {name: split for name, split in splits.items() if name.casefold() != "valid"}
        # The folders high up in an absolute path may be called anything, as in /home/me/dev/photos.
        above_absolute = len(_shared([place.outer[:-1] for place in self._places if place.is_absolute]))
        found = []
        for place in self._places:
            first = max(shared, above_absolute) if place.is_absolute else shared
            folders = (*place.inner[max(0, first - len(place.outer)) :], *reversed(place.outer[first:]))
            found.append(place.container_split or next((splits[name] for name in folders if name in splits), None))
        return found

    def _by_image(self, splits: list[str | None]) -> np.ndarray:
        return np.array([SPLITS.index(split) if split else UNSTATED for split in splits], int)[self._place_of]

    @cached_property
    def _around_all_images(self) -> Folders:
        return _shared([(*place.outer, *place.inner) for place in self._places])

    @cached_property
    def _folder_names(self) -> set[str]:
        return {name for place in self._places for name in (*place.outer, *place.inner)}


def _place(source: ImageSource, file: str, path: str, *, is_loose: bool) -> _Place:
    inner = _folders_of(file)
    if not is_loose and not path.startswith(f"{file}#"):  # an image without a name is called file#row/column
        inner += _folders_of(path)
    container_split = None if is_loose else _split_of_file(source, file)
    return _Place(_outer_folders(source, file), inner, container_split, _is_absolute(source))


def _split_of_file(source: ImageSource, name: str) -> str | None:
    """The split that a Hub source asks for, else the one that the file's name states."""
    return split_from_file_name(source.settings.split or "") or split_from_file_name(file_name(name))


def _outer_folders(source: ImageSource, name: str) -> Folders:
    """The folders in a source's path, up to any pattern. `name` is one of its files."""
    path = source.file_set.label.replace("\\", "/").partition("://")
    written = path[2].partition("?")[0].partition("/")[2] if path[1] else path[0]
    parts = tuple(takewhile(lambda part: not glob.has_magic(part), posixpath.normpath(written).split("/")))
    if parts[-1:] == (name,):
        parts = parts[:-1]
    return tuple(part for part in parts if part not in ("", ".", ".."))


def _folders_of(name: str) -> Folders:
    """A URL that a row points to says nothing: its folders are another site's."""
    return () if "://" in name else tuple(part for part in name.split("/")[:-1] if part)


def _shared(paths: Sequence[Folders]) -> Folders:
    """The folders that all the paths begin with."""
    levels = takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))
    return tuple(names[0] for names in levels)


def _is_absolute(source: ImageSource) -> bool:
    return "://" in source.label or source.label.startswith(("/", "~")) or os.path.isabs(source.label)
