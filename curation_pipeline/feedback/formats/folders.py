"""Images sorted into folders: the folder's name is the class."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from curation_pipeline.feedback.cells import Cells, Unlabelled, normal_name
from curation_pipeline.feedback.formats.base import Format, Layout
from curation_pipeline.feedback.splits import SPELLINGS
from curation_pipeline.feedback.tables import Table


class Folders(Format):
    """Folders named for a split, as in `train/good/1.png`, give the split and are no class."""

    layouts = (Layout("class", {"image": ["image"], "record": ["record"]}, {"folders": ["folders"]}),)
    reads_images = True

    def prepare(self, table: Table) -> Table:
        records = [row.values["record"] for row in table.rows]
        folders = [PurePosixPath(record["path"]).parts[:-1] for record in records]
        # With `images: [good, bad]` the sources themselves are the class folders.
        named = set(map(normal_name, self.settings.scores or ()))
        flat = not any(folders) and len({record["source"] for record in records}) > 1
        for position, record in enumerate(records):
            root = PurePosixPath(record["source"].replace("\\", "/")).name
            if flat or normal_name(root) in named:
                folders[position] = (root, *folders[position])
        rows = [
            row._replace(values=row.values | {"folders": own}) for row, own in zip(table.rows, folders, strict=True)
        ]
        return replace(table, columns=[*table.columns, "folders"], rows=rows)

    def convert(self, cells: Cells) -> Mapping[str, Any]:
        folders = cells.values["folders"]
        classes = [name for name in folders if name.casefold() not in SPELLINGS]
        if not classes:
            raise Unlabelled("it is in no class folder")
        if self.settings.scores and not self.settings.class_map:
            scored = [name for name in classes if normal_name(name) in map(normal_name, self.settings.scores)]
            if not scored:
                raise Unlabelled(f"its folder '{classes[-1]}' is not in 'scores'")
            classes = scored
        split = next((name for name in folders if name.casefold() in SPELLINGS), None)
        return {**cells.values, "class": classes[-1], "split": split}
