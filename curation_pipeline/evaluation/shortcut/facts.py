"""What is known of an image without looking at it: its name, folder, size, format and metadata columns."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.store.schemas import CONTAINER_ROWS_TABLE
from curation_pipeline.core.store.vectors import unpack_ids
from curation_pipeline.feedback.cells import PAIR_SUFFIXES, normalise_name, values_by_image
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.images.raw_images_output import RawImages
from curation_pipeline.reward.tasks.task import Task

Record = dict[str, Any]
_RECORDS_READ_OF_AN_ITEM = 3
_LEAST_CONSISTENT = 0.9  # the share of the images with several records, whose records must agree on a column
_FOLDER_LEVELS = 3
_BETWEEN_PARTS = re.compile(r"[\s_\-#()]+")
_SAME_FORMAT = {"jpeg": "jpg", "tiff": "tif"}


class Fact(NamedTuple):
    """`name` is a phrase for sentences. `values` has a text for each item, which is empty where there is none."""

    name: str
    origin: Literal["column", "path", "picture", "prompt"]
    values: Sequence[str]
    column: str = ""
    needs_examples: bool = False  # whether a reader could not tell from the name alone what is meant


class FactReader:
    def __init__(self, judgements: Judgements, images: RawImages) -> None:
        self._judgements = judgements
        self._images = images

    def read(self, task: Task, rows: np.ndarray) -> list[Fact]:
        """Returns every fact about the items of these rows, in the order of `task.items_of(rows)`.

        Those that a reader would understand most easily come first.
        """
        entries = task.entries_of(rows)
        row_of_entry = np.repeat(rows, task.sizes[rows])
        items, item_of_entry = np.unique(task.item[entries], return_inverse=True)
        seen = _first_few(item_of_entry)
        table_rows = task.table_rows[row_of_entry[seen]]
        slots = (entries - task.offsets[row_of_entry])[seen].tolist()

        paths = [""] * len(items)
        columns: dict[str, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
        records = self._judgements.records(table_rows)
        names = self._judgements.detail("paths").take(table_rows).to_pylist()
        for item, slot, record, named in zip(item_of_entry[seen].tolist(), slots, records, names, strict=True):
            paths[item] = paths[item] or named[slot]
            for column, value in _cells_of_image(record, slot, len(named)):
                columns[column][item].append(value)

        files = self._files_of(unpack_ids(task.items.image_ids[items]), paths)
        for item, record in enumerate(self._container_records(files)):
            for column, value in _cells_of_image(record, 0, 1):
                columns[column].setdefault(item, [value])

        prompts = [task.items.prompts[index] if index >= 0 else "" for index in task.items.prompt[items].tolist()]
        return [
            Fact("the prompt", "prompt", prompts),
            *_column_facts(columns, len(items)),
            *_folder_facts([file.get("source", "") for file in files], paths),
            *_name_facts(paths),
            *_picture_facts(files, paths),
        ]

    @cached_property
    def _files(self) -> pa.Table:
        return self._images.output.table(columns=["image_id", "source", "path", "file", "row", "width", "height"])

    def _files_of(self, image_ids: Sequence[str], paths: Sequence[str]) -> list[Record]:
        """Returns each image's row of `raw_images`. Of identical files, it is the one that the label names."""
        found = self._files.filter(pc.is_in(self._files["image_id"], pa.array(image_ids, pa.string()))).to_pylist()
        by_name = {(file["image_id"], file["path"]): file for file in found}
        by_content = {file["image_id"]: file for file in found}
        named = zip(image_ids, paths, strict=True)
        return [by_name.get((image, path)) or by_content.get(image, {}) for image, path in named]

    @cached_property
    def _rows(self) -> pa.Table:
        """The rows of Parquet files, tars and JSON Lines files among the images, and the files that they link to."""
        return self._images.output.table(CONTAINER_ROWS_TABLE)

    def _container_records(self, files: Sequence[Record]) -> list[Record]:
        """Returns for each file the cells of the row that holds or names it, which are empty if none does."""
        if not len(self._rows):
            return []
        paths = pa.array([file.get("path") for file in files], pa.string())
        links = self._rows.filter(pc.field("fields").is_null() & pc.field("path").isin(paths))
        naming = {(link["source"], link["path"]): link for link in links.to_pylist()}
        holders = [naming.get((file.get("source"), file.get("path")), file) for file in files]
        keys = ["source", "file", "row"]
        places = pa.Table.from_pylist(holders, self._rows.select(keys).schema)
        found = self._rows.filter(pc.field("fields").is_valid()).join(places, keys, join_type="left semi").to_pylist()
        fields = {tuple(row[key] for key in keys): row["fields"] for row in found}
        return [_flat(json.loads(fields.get(tuple(holder.get(key) for key in keys), "{}"))) for holder in holders]


def _first_few(numbers: np.ndarray) -> np.ndarray:
    """Returns the first few positions at which each number occurs."""
    order = np.argsort(numbers, kind="stable")
    place = np.arange(len(order)) - np.searchsorted(numbers[order], numbers[order])
    return order[place < _RECORDS_READ_OF_AN_ITEM]


def _flat(record: Record) -> Record:
    """Lifts out the keys of a nested record, as a tar's `.json` member is one."""
    nested = {key: value for cell in record.values() if isinstance(cell, dict) for key, value in cell.items()}
    return {normalise_name(key): value for key, value in (nested | record).items() if not key.startswith("$")}


def _cells_of_image(record: Record, slot: int, images: int) -> Iterator[tuple[str, str]]:
    """Yields each column with its value for one of a record's images. `model_a` and `model_b` count as `model`."""
    columns = [name for name, value in record.items() if not isinstance(value, dict)]
    if images == 2:
        firsts = [first for first, _ in PAIR_SUFFIXES]
        columns += [name.removesuffix(first) for name in columns for first in firsts if name.endswith(first)]
    for column in dict.fromkeys(columns):
        values = values_by_image(record, column)
        if values and len(values) == images:
            yield column, values[slot] or ""


def _column_facts(columns: Mapping[str, Mapping[int, Sequence[str]]], items: int) -> Iterator[Fact]:
    """A column that varies among the records of one image is about the answer, and not about the image."""
    for column, by_item in columns.items():
        agree = [len(set(values)) == 1 for values in by_item.values() if len(values) > 1]
        if not agree or np.mean(agree) >= _LEAST_CONSISTENT:
            values = [Counter(by_item.get(item, [""])).most_common(1)[0][0] for item in range(items)]
            yield Fact(f"the column '{column}'", "column", values, column)


def _folder_facts(sources: Sequence[str], paths: Sequence[str]) -> Iterator[Fact]:
    folders = [PurePosixPath(path).parts[:-1] for path in paths]
    yield Fact("the folder", "path", [PurePosixPath(source).name for source in sources])
    yield Fact("the folder", "path", sources)
    for level in (*range(_FOLDER_LEVELS), -1):
        yield Fact("the folder", "path", [_part(parts, level) for parts in folders])


def _name_facts(paths: Sequence[str]) -> Iterator[Fact]:
    names = [_BETWEEN_PARTS.split(PurePosixPath(path).stem.strip("_")) for path in paths]
    prefixes = [parts[0] for parts in names]
    yield Fact("the file name's prefix", "path", prefixes, needs_examples=True)
    yield Fact("the file name's prefix", "path", [re.sub(r"\d+$", "", text) for text in prefixes], needs_examples=True)
    for place, level in (("last", -1), ("second", 1), ("third", 2)):
        texts = [_part(parts, level) for parts in names]
        yield Fact(f"the {place} part of the file name", "path", texts, needs_examples=True)


def _picture_facts(files: Sequence[Record], paths: Sequence[str]) -> Iterator[Fact]:
    sizes = [(file.get("width") or 1, file.get("height") or 1) for file in files]
    yield Fact("the image's size", "picture", [f"{width}x{height}" for width, height in sizes])
    # Where few sizes are exactly alike, those within a factor of two in area count as one.
    yield Fact("the image's size", "picture", [str((width * height).bit_length()) for width, height in sizes])
    suffixes = [PurePosixPath(path).suffix.lower().removeprefix(".") for path in paths]
    yield Fact("the file's format", "picture", [_SAME_FORMAT.get(suffix, suffix) for suffix in suffixes])


def _part(parts: Sequence[str], level: int) -> str:
    return parts[level] if -len(parts) <= level < len(parts) else ""
