"""The splits that follow from where feedback and images lie: in `test.csv`, in `val/`, or in a Hub data set's split.

A *source* is a path, glob or URL in the project file, and `raw_images` is the table of the project's images. A
*container* is a file with images inside, such as a tar or Parquet shard. Its name may state a split too.
"""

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
_IMAGE_NAME_IN_PATH = r"(?s)(#\d+/.*|[^/]*)$"  # the last part, or the `#row/column` of an image that has no name


class _Place(NamedTuple):
    """Where some images lie: one folder, or one folder of one container.

    Attributes:
        outer: The folders in the path of their source, as the project file writes it.
        inner: The folders below that, also within a container.
        container_split: The split that their container states, if any.
        is_absolute: Whether their source is an absolute path or a URL.
    """

    outer: Folders
    inner: Folders
    container_split: str | None
    is_absolute: bool


class StatedSplits:
    """Reads splits from the names of the folders and containers that a project's images and feedback lie in.

    The `by_...` properties are [images], by row of `raw_images`: a position in `SPLITS`, or `UNSTATED`.
    """

    def __init__(self, raw_images: pa.Table, sources: Mapping[str, ImageSource]) -> None:
        is_loose_file = pc.and_(raw_images["member"].is_null(), pc.equal(raw_images["file"], raw_images["path"]))
        containers = pc.if_else(is_loose_file, None, raw_images["file"])
        folders = pc.replace_substring_regex(raw_images["path"], _IMAGE_NAME_IN_PATH, "", max_replacements=1)
        codes = [factorise(column)[0] for column in (raw_images["source"], containers, folders)]
        self._place_of_image = group_numbers(len(raw_images), codes)

        first_images = np.unique(self._place_of_image, return_index=True)[1]
        columns = (raw_images["source"], raw_images["file"], raw_images["path"], is_loose_file)
        examples = zip(*(iter_values(column.take(first_images)) for column in columns), strict=True)
        self._places = [_place(sources[label], file, path, is_loose=loose) for label, file, path, loose in examples]

    def of_feedback_file(self, source: ImageSource, name: str) -> str | None:
        """Returns the split that a feedback file's name states, or else its nearest folder, as in `test/labels.csv`.

        A folder that also holds all of the images says nothing. Nor do the upper folders of an absolute path.
        """
        if split := _split_of_file(source, name):
            return split
        outer = _outer_folders(source, name)
        folders = (*outer, *_inner_folders(name))
        skipped = len(common_prefix([folders, self._folders_around_all_images]))
        if _is_absolute(source):
            skipped = max(skipped, len(outer) - 1)
        folders = folders[skipped:]
        splits = splits_from_folder_names({*folders, *self._folder_names})
        return next((splits[folder] for folder in reversed(folders) if folder in splits), None)

    @cached_property
    def by_container(self) -> np.ndarray:
        """Each image's split as its container states it."""
        return self._for_each_image([place.container_split for place in self._places])

    @cached_property
    def by_place(self) -> np.ndarray:
        """Each image's split by its container, else by its folder.

        If that gives all images one and the same split, the name is taken to mean something else, and none is stated.
        """
        splits = self._splits_of_places(len(self._folders_around_all_images))
        are_all_alike = len(set(splits)) <= 1
        return self._for_each_image([None] * len(splits) if are_all_alike else splits)

    @cached_property
    def by_any_place(self) -> np.ndarray:
        """Like `by_place`, but a split counts even if all images have it, as with the one source `data/test`."""
        above_source_folders = min((len(place.outer) for place in self._places), default=0) - 1
        skipped = max(0, min(above_source_folders, len(self._folders_around_all_images)))
        return self._for_each_image(self._splits_of_places(skipped))

    def _splits_of_places(self, skipped: int) -> list[str | None]:
        """Returns the split that each place states. The first `skipped` folders of every place are passed over."""
        folder_splits = splits_from_folder_names(self._folder_names)
        if "invalid" in map(str.casefold, self._folder_names):  # `valid` is then a class
            folder_splits = {name: split for name, split in folder_splits.items() if name.casefold() != "valid"}
        # The folders high up in an absolute path may be called anything, as in /home/me/dev/photos.
        above_absolute = len(common_prefix([place.outer[:-1] for place in self._places if place.is_absolute]))
        splits = []
        for place in self._places:
            first = max(skipped, above_absolute) if place.is_absolute else skipped
            inner = place.inner[max(0, first - len(place.outer)) :]
            # The search starts at the source's folder and goes inwards, and then outwards.
            folders = (*inner, *reversed(place.outer[first:]))
            by_folder = next((folder_splits[name] for name in folders if name in folder_splits), None)
            splits.append(place.container_split or by_folder)
        return splits

    def _for_each_image(self, splits_of_places: list[str | None]) -> np.ndarray:
        """Turns a split or None for each place into [images] of positions in `SPLITS`, or `UNSTATED`."""
        positions = np.array([SPLITS.index(split) if split else UNSTATED for split in splits_of_places], int)
        return positions[self._place_of_image]

    @cached_property
    def _folders_around_all_images(self) -> Folders:
        """The leading folders that the paths of all images share."""
        return common_prefix([(*place.outer, *place.inner) for place in self._places])

    @cached_property
    def _folder_names(self) -> set[str]:
        return {name for place in self._places for name in (*place.outer, *place.inner)}


def common_prefix(paths: Sequence[Sequence[str]]) -> Folders:
    """Returns the folders that all the paths begin with. Each path is given as its parts."""
    shared_levels = takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))
    return tuple(names[0] for names in shared_levels)


def _place(source: ImageSource, file: str, path: str, *, is_loose: bool) -> _Place:
    """Returns the place of an image. `file` is the image's own file if it `is_loose`, and else its container."""
    inner = _inner_folders(file)
    if not is_loose and not path.startswith(f"{file}#"):  # an image without a name is called file#row/column
        inner += _inner_folders(path)
    container_split = None if is_loose else _split_of_file(source, file)
    return _Place(_outer_folders(source, file), inner, container_split, _is_absolute(source))


def _split_of_file(source: ImageSource, name: str) -> str | None:
    """Returns the split that a Hub source asks for, else the one that the file's name states."""
    return split_from_file_name(source.settings.split or "") or split_from_file_name(file_name(name))


def _outer_folders(source: ImageSource, name: str) -> Folders:
    """Returns the folders in a source's path, up to any pattern. `name` is one of its files."""
    path = source.file_set.label.replace("\\", "/")
    if "://" in path:
        host_and_path = path.partition("://")[2].partition("?")[0]
        path = host_and_path.partition("/")[2]
    parts = tuple(takewhile(lambda part: not glob.has_magic(part), posixpath.normpath(path).split("/")))
    if parts[-1:] == (name,):  # the source is that one file
        parts = parts[:-1]
    return tuple(part for part in parts if part not in ("", ".", ".."))


def _inner_folders(name: str) -> Folders:
    """Returns the folders in a file's name. A URL that a row points to has none: its folders are another site's."""
    return () if "://" in name else tuple(part for part in name.split("/")[:-1] if part)


def _is_absolute(source: ImageSource) -> bool:
    return "://" in source.label or source.label.startswith(("/", "~")) or os.path.isabs(source.label)
