"""Reading the *facts* about images: what is known of one without looking at it, such as its name, folder or size.

Facts are read for *items*, which are distinct images, each under its prompt. A *task* holds the judgements that one
head learns from, as *rows*. A *record* is one row of the user's file, as a dict of its *cells* by column.
"""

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
_Cells = dict[str, dict[int, list[str]]]  # by column and then by item: its value in each record that was read of it

_MAX_RECORDS_PER_ITEM = 3
_MIN_CONSISTENT_SHARE = 0.9  # of the images with several records, whose records must agree on a column
_MAX_FOLDER_LEVELS = 3
_NAME_SEPARATORS = re.compile(r"[\s_\-#()]+")
_USUAL_SUFFIX = {"jpeg": "jpg", "tiff": "tif"}
_CONTAINER_ROW_KEY = ["source", "file", "row"]


class Fact(NamedTuple):
    """One thing that is known of every item.

    Attributes:
        name: A phrase for sentences, such as "the folder".
        origin: Where it was read from.
        values: A text for each item, which is empty where there is none.
        column: The name of its column, if it is from one.
        needs_examples: Whether a reader could not tell from the name alone what is meant.
    """

    name: str
    origin: Literal["column", "path", "picture", "prompt"]
    values: Sequence[str]
    column: str = ""
    needs_examples: bool = False


class FactReader:
    """Reads facts from the feedback's columns, from the files' paths and sizes, and from the containers' columns.

    A *container* is a Parquet, tar or JSON Lines file whose rows hold images, or name them.
    """

    def __init__(self, judgements: Judgements, images: RawImages) -> None:
        self._judgements = judgements
        self._images = images

    def read(self, task: Task, rows: np.ndarray) -> list[Fact]:
        """Returns every fact about the images of some of a task's judgements, with values in the order of their items.

        The facts that a reader would understand most easily come first.
        """
        items = task.items_of(rows)
        paths, cells = self._read_feedback(task, rows, items)
        files = self._files_of(unpack_ids(task.items.image_ids[items]), paths)
        for position, record in enumerate(self._container_records(files)):
            for column, value in _cells_of_image(record, slot=0, image_count=1):
                cells[column].setdefault(position, [value])  # the feedback's own column of that name comes first

        prompts = [task.items.prompts[index] if index >= 0 else "" for index in task.items.prompt[items].tolist()]
        return [
            Fact("the prompt", "prompt", prompts),
            *_column_facts(cells, len(items)),
            *_folder_facts([file.get("source", "") for file in files], paths),
            *_name_facts(paths),
            *_picture_facts(files, paths),
        ]

    def _read_feedback(self, task: Task, rows: np.ndarray, items: np.ndarray) -> tuple[list[str], _Cells]:
        """Returns each item's path as the feedback gives it, and its cells in the first few judgements of it.

        Items are numbered by their position in `items`.
        """
        # An entry is one image of one judgement, and its slot is its place within that judgement.
        entries = task.entries_of(rows)
        row_of_entry = np.repeat(rows, task.sizes[rows])
        slot_of_entry = entries - task.offsets[row_of_entry]
        position_of_entry = np.searchsorted(items, task.item[entries])

        chosen = _first_occurrences(position_of_entry, _MAX_RECORDS_PER_ITEM)
        positions = position_of_entry[chosen].tolist()
        slots = slot_of_entry[chosen].tolist()
        table_rows = task.table_rows[row_of_entry[chosen]]
        records = self._judgements.records(table_rows)
        paths_by_record = self._judgements.detail("paths").take(table_rows).to_pylist()

        paths = [""] * len(items)
        cells: _Cells = defaultdict(lambda: defaultdict(list))
        for position, slot, record, record_paths in zip(positions, slots, records, paths_by_record, strict=True):
            paths[position] = paths[position] or record_paths[slot]
            for column, value in _cells_of_image(record, slot, len(record_paths)):
                cells[column][position].append(value)
        return paths, cells

    @cached_property
    def _all_files(self) -> pa.Table:
        """The rows of `raw_images`, and those that judged images had before they were deleted."""
        columns = ["image_id", "source", "path", "file", "row", "width", "height"]
        return pa.concat_tables([self._images.output.table(columns=columns), self._judgements.departed.select(columns)])

    def _files_of(self, image_ids: Sequence[str], paths: Sequence[str]) -> list[Record]:
        """Returns each image's row of `raw_images`. Of identical files, it is the one at the given path."""
        is_wanted = pc.is_in(self._all_files["image_id"], pa.array(image_ids, pa.string()))
        files = self._all_files.filter(is_wanted).to_pylist()
        by_id_and_path = {(file["image_id"], file["path"]): file for file in files}
        by_id = {file["image_id"]: file for file in files}
        return [
            by_id_and_path.get((image_id, path)) or by_id.get(image_id, {})
            for image_id, path in zip(image_ids, paths, strict=True)
        ]

    @cached_property
    def _container_rows(self) -> pa.Table:
        """The containers' rows, with their cells as JSON in `fields`. A row without those links a path to its row."""
        return self._images.output.table(CONTAINER_ROWS_TABLE)

    def _container_records(self, files: Sequence[Record]) -> list[Record]:
        """Returns for each file the cells of the container's row that holds or names it, which are empty if none does.

        The list is empty if the project has no container.
        """
        all_rows = self._container_rows
        if not len(all_rows):
            return []
        paths = pa.array([file.get("path") for file in files], pa.string())
        links = all_rows.filter(pc.field("fields").is_null() & pc.field("path").isin(paths))
        link_by_path = {(link["source"], link["path"]): link for link in links.to_pylist()}
        # A file that no row links to may itself lie in a container's row.
        locations = [link_by_path.get((file.get("source"), file.get("path")), file) for file in files]

        wanted = pa.Table.from_pylist(locations, all_rows.select(_CONTAINER_ROW_KEY).schema)
        rows_with_cells = all_rows.filter(pc.field("fields").is_valid())
        wanted_rows = rows_with_cells.join(wanted, _CONTAINER_ROW_KEY, join_type="left semi").to_pylist()
        json_by_key = {_row_key(row): row["fields"] for row in wanted_rows}
        return [_flattened(json.loads(json_by_key.get(_row_key(location), "{}"))) for location in locations]


def _row_key(record: Record) -> tuple[Any, ...]:
    return tuple(record.get(column) for column in _CONTAINER_ROW_KEY)


def _first_occurrences(numbers: np.ndarray, limit: int) -> np.ndarray:
    """Returns the positions of the first `limit` occurrences of each number, grouped by number."""
    order = np.argsort(numbers, kind="stable")
    ordered = numbers[order]
    occurrence = np.arange(len(order)) - np.searchsorted(ordered, ordered)
    return order[occurrence < limit]


def _flattened(record: Record) -> Record:
    """Lifts out the keys of nested records, such as a tar's `.json` member, and drops internal keys ("$...")."""
    nested: Record = {}
    for cell in record.values():
        if isinstance(cell, dict):
            nested |= cell
    return {normalise_name(key): value for key, value in (nested | record).items() if not key.startswith("$")}


def _cells_of_image(record: Record, slot: int, image_count: int) -> Iterator[tuple[str, str]]:
    """Yields each column with its value for one of a record's `image_count` images: that at the index `slot`.

    For a pair of images, `model_a` and `model_b` count as one column, `model`.
    """
    columns = [name for name, value in record.items() if not isinstance(value, dict)]
    if image_count == 2:
        first_suffixes = [first for first, _ in PAIR_SUFFIXES]
        stems = [name.removesuffix(suffix) for name in columns for suffix in first_suffixes if name.endswith(suffix)]
        columns += stems
    for column in dict.fromkeys(columns):
        values = values_by_image(record, column)
        if values and len(values) == image_count:
            yield column, values[slot] or ""


def _column_facts(cells: Mapping[str, Mapping[int, Sequence[str]]], item_count: int) -> Iterator[Fact]:
    """Yields a fact for each column, unless it varies among the records of one image: then it is about the answer."""
    for column, values_by_item in cells.items():
        is_consistent = [len(set(values)) == 1 for values in values_by_item.values() if len(values) > 1]
        if is_consistent and np.mean(is_consistent) < _MIN_CONSISTENT_SHARE:
            continue
        values = [_commonest(values_by_item.get(position, [""])) for position in range(item_count)]
        yield Fact(f"the column '{column}'", "column", values, column)


def _folder_facts(sources: Sequence[str], paths: Sequence[str]) -> Iterator[Fact]:
    """Yields facts about each item's folder. `sources` and `paths` are [items].

    They are the place that the image was read from, by its last name and in full, and then each of the first few
    folders of its path there, and the last.
    """
    yield Fact("the folder", "path", [PurePosixPath(source).name for source in sources])
    yield Fact("the folder", "path", sources)
    folders_by_item = [PurePosixPath(path).parts[:-1] for path in paths]
    for level in (*range(_MAX_FOLDER_LEVELS), -1):
        yield Fact("the folder", "path", [_part_at(folders, level) for folders in folders_by_item])


def _name_facts(paths: Sequence[str]) -> Iterator[Fact]:
    """Yields the parts of the file name. The first is tried with and without a number at its end."""
    parts_by_item = [_NAME_SEPARATORS.split(PurePosixPath(path).stem.strip("_")) for path in paths]
    prefixes = [parts[0] for parts in parts_by_item]
    unnumbered_prefixes = [re.sub(r"\d+$", "", prefix) for prefix in prefixes]
    yield Fact("the file name's prefix", "path", prefixes, needs_examples=True)
    yield Fact("the file name's prefix", "path", unnumbered_prefixes, needs_examples=True)
    for ordinal, index in (("last", -1), ("second", 1), ("third", 2)):
        values = [_part_at(parts, index) for parts in parts_by_item]
        yield Fact(f"the {ordinal} part of the file name", "path", values, needs_examples=True)


def _picture_facts(files: Sequence[Record], paths: Sequence[str]) -> Iterator[Fact]:
    """Yields the size in pixels, exactly and roughly, and the file's format."""
    # A deleted image's size may be unknown, and that alone would tell that it was disliked.
    if all(file.get("width") for file in files):
        sizes = [(file["width"], file["height"]) for file in files]
        yield Fact("the image's size", "picture", [f"{width}x{height}" for width, height in sizes])
        # Where few sizes are exactly alike, those within a factor of two in area count as one.
        yield Fact("the image's size", "picture", [str((width * height).bit_length()) for width, height in sizes])
    suffixes = [PurePosixPath(path).suffix.lower().removeprefix(".") for path in paths]
    yield Fact("the file's format", "picture", [_USUAL_SUFFIX.get(suffix, suffix) for suffix in suffixes])


def _commonest(values: Sequence[str]) -> str:
    return Counter(values).most_common(1)[0][0]


def _part_at(parts: Sequence[str], index: int) -> str:
    """Returns `parts[index]`, or an empty text if there are not so many."""
    return parts[index] if -len(parts) <= index < len(parts) else ""
