"""Images sorted into folders: the folder's name is the class."""

from collections.abc import Mapping, Set
from dataclasses import replace
from itertools import compress, takewhile
from pathlib import PurePosixPath
from typing import Any

from curation_pipeline.feedback.cells import Cells, Unlabelled, normalise_name
from curation_pipeline.feedback.formats.base import Format, Layout
from curation_pipeline.feedback.readers.base import Table
from curation_pipeline.feedback.splits.names import splits_from_folder_names


class Folders(Format):
    """Folders named for a split, as in `train/good/1.png`, give the split and are no class."""

    layouts = (Layout("class", {"image": ["image"], "record": ["record"]}, {"folders": ["folders"]}),)
    reads_images = True
    _classes_like_splits: Set[str] = frozenset()  # such as valid beside invalid
    _splits: Mapping[str, str] = {}  # by folder name

    def prepare(self, table: Table) -> Table:
        records = [row.values["record"] for row in table.rows]
        # A row's own columns may hide the record's path.
        folders = [PurePosixPath(row.values["image"]["name"]).parts[:-1] for row in table.rows]
        sources = {name: _folders_in(name) for name in {record["source"] for record in records}}
        # With `images: [good, bad]` the sources themselves are the class folders.
        named = set(map(normalise_name, self.settings.scores or ()))
        flat = not any(folders) and len(sources) > 1
        shared = len(list(takewhile(lambda level: len(set(level)) == 1, zip(*sources.values(), strict=False))))
        self._splits = splits_from_folder_names({name for parts in (*folders, *sources.values()) for name in parts})
        above = {}
        for name, parts in sources.items():
            # With `images: [data/train, data/test]` they are the split folders.
            above[name] = [part for part in parts[shared:] if flat or part in self._splits]
            above[name] += [part for part in parts[-1:] if normalise_name(part) in named]
        folders = [(*above[record["source"]], *own) for record, own in zip(records, folders, strict=True)]
        has_invalid = any(name.casefold() == "invalid" for own in folders for name in own[-1:])
        self._classes_like_splits = named | ({"valid"} if has_invalid else set())
        rows = [
            row._replace(values=row.values | {"folders": own}) for row, own in zip(table.rows, folders, strict=True)
        ]
        return replace(table, columns=[*table.columns, "folders"], rows=rows)

    def convert(self, cells: Cells) -> Mapping[str, Any]:
        folders = cells.values["folders"]
        is_class = [name not in self._splits for name in folders]
        if folders and normalise_name(folders[-1]) in self._classes_like_splits:
            is_class[-1] = True
        classes = list(compress(folders, is_class))
        if not classes:
            raise Unlabelled("it is in no class folder")
        if self.settings.scores and not self.settings.class_map:
            scored = [name for name in classes if normalise_name(name) in map(normalise_name, self.settings.scores)]
            if not scored:
                raise Unlabelled(f"its folder '{classes[-1]}' is not in 'scores'")
            classes = scored
        split = next((self._splits[name] for name, kept in zip(folders, is_class, strict=True) if not kept), None)
        return {**cells.values, "class": classes[-1], "split": split}


def _folders_in(source: str) -> list[str]:
    """The parts of its path, up to any pattern."""
    return list(takewhile(lambda part: "*" not in part, PurePosixPath(source.replace("\\", "/")).parts))
