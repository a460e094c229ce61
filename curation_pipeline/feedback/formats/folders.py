"""`format: folders`, for images that are sorted into folders: the folder's name is the class."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from itertools import takewhile
from pathlib import PurePosixPath
from typing import Any

from curation_pipeline.feedback.cells import Cells, Unlabelled, normalise_name
from curation_pipeline.feedback.formats.base import Format, Layout
from curation_pipeline.feedback.readers.base import Table
from curation_pipeline.feedback.splits.names import splits_from_folder_names
from curation_pipeline.feedback.splits.stated import common_prefix


class Folders(Format):
    """Gives each image the class of its innermost folder.

    A folder that is named for a split, as in `train/good/1.png`, gives the split and is no class. There is no file: the
    table has a row for each image, with its path in `image` and its *source*, the path under `images` in the project
    file, in `record`. The setting `scores` gives classes a number each, as in `{good: 1, bad: 0}`.
    """

    layouts = (Layout("class", {"image": ["image"], "record": ["record"]}, {"folders": ["folders"]}),)
    reads_images = True
    # `prepare` sets these two.
    _split_by_folder_name: Mapping[str, str] = {}
    _always_classes: Set[str] = frozenset()  # even if they look like splits, as `valid` does beside `invalid`

    def prepare(self, table: Table) -> Table:
        """Adds the column `folders`, with each image's folders from the outermost, and notes which name splits."""
        sources = [row.values["record"]["source"] for row in table.rows]
        # The path is taken from `image`, since in `record` a column of the image's own row may hide it.
        inner_folders = [PurePosixPath(row.values["image"]["name"]).parts[:-1] for row in table.rows]
        source_folders = {source: _folders_in_source_path(source) for source in set(sources)}
        all_names = {name for folders in (*inner_folders, *source_folders.values()) for name in folders}
        self._split_by_folder_name = splits_from_folder_names(all_names)

        sources_are_classes = not any(inner_folders) and len(source_folders) > 1  # as with `images: [good, bad]`
        outer_folders = self._meaningful_source_folders(source_folders, sources_are_classes)
        image_folders = [(*outer_folders[source], *inner) for source, inner in zip(sources, inner_folders, strict=True)]
        has_invalid = any(folders and folders[-1].casefold() == "invalid" for folders in image_folders)
        self._always_classes = self._scored_classes() | ({"valid"} if has_invalid else set())

        rows = [
            row._replace(values=row.values | {"folders": folders})
            for row, folders in zip(table.rows, image_folders, strict=True)
        ]
        return replace(table, columns=[*table.columns, "folders"], rows=rows)

    def convert(self, cells: Cells) -> Mapping[str, Any]:
        """Adds the image's `class` and `split`. With `scores`, its class is the innermost folder named there.

        Raises Unlabelled if no folder gives it a class.
        """
        folders = cells.values["folders"]
        classes = []
        splits = []
        for depth, name in enumerate(folders, 1):
            is_surely_class = depth == len(folders) and normalise_name(name) in self._always_classes
            if name in self._split_by_folder_name and not is_surely_class:
                splits.append(self._split_by_folder_name[name])
            else:
                classes.append(name)
        if not classes:
            raise Unlabelled("it is in no class folder")
        if self.settings.scores and not self.settings.class_map:
            scored = [name for name in classes if normalise_name(name) in self._scored_classes()]
            if not scored:
                raise Unlabelled(f"its folder '{classes[-1]}' is not in 'scores'")
            classes = scored
        return {**cells.values, "class": classes[-1], "split": splits[0] if splits else None}

    def _scored_classes(self) -> set[str]:
        return set(map(normalise_name, self.settings.scores or ()))

    def _meaningful_source_folders(
        self, source_folders: Mapping[str, Sequence[str]], sources_are_classes: bool
    ) -> dict[str, list[str]]:
        """Returns for each source those folders of its own path that give its images a class or a split.

        With `images: [data/train, data/test]`, that is `train` and `test`. Folders that all sources share say nothing,
        unless the last is named in `scores`.
        """
        shared_count = len(common_prefix(list(source_folders.values())))
        meaningful = {}
        for source, folders in source_folders.items():
            unshared = folders[shared_count:]
            meaningful[source] = [
                name for name in unshared if sources_are_classes or name in self._split_by_folder_name
            ]
            if folders and normalise_name(folders[-1]) in self._scored_classes():
                meaningful[source].append(folders[-1])
        return meaningful


def _folders_in_source_path(source: str) -> list[str]:
    """Returns the parts of a source's path, up to any pattern."""
    return list(takewhile(lambda part: "*" not in part, PurePosixPath(source.replace("\\", "/")).parts))
