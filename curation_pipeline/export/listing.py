"""A project's table with what it takes to use its rows elsewhere: their images, prompts and labels.

A *judgement* is one label of one or more images, and its `sample_id` names it. `raw_images` is the project's table of
all image files. A *container* is a file that holds many images, such as a tar.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.progress import log
from curation_pipeline.core.store.schemas import DETAILS_TABLE
from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline.errors import ConfigError, StoreError, did_you_mean
from curation_pipeline.evaluation.sentences import counted
from curation_pipeline.feedback.arrays import any_in_list, as_numpy
from curation_pipeline.feedback.inputs import Inputs
from curation_pipeline.feedback.stored import departed_images
from curation_pipeline.images.catalog import ImageAddress, StoredImage, first_addresses, rows_with_images, usable_images
from curation_pipeline.project import Project

TABLES_WITH_IMAGES = (
    "curated_images",
    "image_scores",
    "image_issues",
    "hard_subset",
    "sample_losses",
    "review_queue",
    "label_next",
    "consensus",
    "near_duplicates",
)
_TABLES_OF_FILES = ("curated_images", "image_scores", "image_issues")  # the others are about what was judged
Row = dict[str, Any]
_ROWS_CONVERTED_AT_ONCE = 1024


class Listing:
    """One of a project's tables, whose rows can be read together with their images.

    Every row is a dict of the table's columns, and has the lists `image_ids` and `paths`, and a `prompt`. A row that
    is a judgement also has its `target`, `rater` and `weight`, and any mask under `mask`, as the bytes of a PNG file.

    Attributes:
        project: The project that the table is of.
        name: The table's name, such as "curated_images".
        table: The table, with the columns added that it needs from `judgements` or `raw_images`.
        files: The rows of `raw_images`, which say where each image lies.
        sources: The places that the project's images are read from, by their names.
    """

    def __init__(
        self, project: Project, name: str, table: pa.Table | None = None, files: pa.Table | None = None
    ) -> None:
        """Lists the stored table of this name; or `table` in its place, which must have the same columns.

        `files` stands in for the stored `raw_images`, for a caller that has a newer listing of the images.
        """
        if name not in TABLES_WITH_IMAGES:
            hint = did_you_mean(name, TABLES_WITH_IMAGES)
            raise ConfigError(f"'{name}' is not a table of images or judgements. {hint}")
        self.project = project
        self.name = name
        self.sources = Inputs(project.config).sources
        self.files = project.table("raw_images") if files is None else files
        self.table = self._without_departed(project.table(name)) if table is None else table
        if "sample_id" in self.table.column_names:
            self.table = self._with_columns_of_judgements(self.table)
        elif name in ("near_duplicates", "image_issues"):
            self.table = self._with_columns_of_images(self.table)

    def rows(self) -> Iterator[Row]:
        """Yields the rows in the table's order, without reading an image."""
        for row in iterate_rows(self.table):
            if "image_ids" in row:
                yield row
            else:
                yield row | {"image_ids": [row["image_id"]], "paths": [row["path"]]}

    def placed_rows(self, rows: Iterator[Row] | None = None) -> Iterator[tuple[Row, list[ImageAddress]]]:
        """Yields the table's rows, or others that have `image_ids`, each with where its images are stored.

        It raises StoreError at a row whose image has left the project.
        """
        for row in self.rows() if rows is None else rows:
            for position, image_id in enumerate(row["image_ids"]):
                if image_id not in self._addresses:
                    name = row["paths"][position] if "paths" in row else f"The image {image_id}"
                    raise StoreError(
                        f"{name} is in '{self.name}', and has been deleted or changed since. Run 'curation run' first."
                    )
            yield row, [self._addresses[image_id] for image_id in row["image_ids"]]

    def read(self, rows: Iterator[Row] | None = None) -> Iterator[tuple[Row, list[StoredImage]]]:
        """Yields the table's rows, or others that have `image_ids`, each with its images. `read()` on one gives bytes.

        If the project has images inside containers, such as tars, rows come in the order in which their first images
        are stored, so that a container need not be searched again and again.
        """
        return rows_with_images(self.sources, self._in_reading_order(rows))

    def rows_as_read(self) -> Iterator[Row]:
        """Yields the rows in the order that `read` gives them, without reading an image."""
        return (row for row, _ in self._in_reading_order(None))

    def _in_reading_order(self, rows: Iterator[Row] | None) -> Iterator[tuple[Row, list[ImageAddress]]]:
        """Returns `placed_rows`, sorted by where each row's first image is stored if any image is in a container."""
        placed = self.placed_rows(rows)
        has_containers = any(address.member for address in self._addresses.values())
        if has_containers:
            return iter(sorted(placed, key=_place_of_first_image))
        return placed

    @cached_property
    def _addresses(self) -> dict[str, ImageAddress]:
        """Where each usable image is stored, by its id. Of identical files it is the first, with the rest as copies."""
        images = usable_images(self.files)
        image_ids = pc.unique(images["image_id"]).to_pylist()
        return {address.image_id: address for address in first_addresses(images, image_ids)}

    def _without_departed(self, table: pa.Table) -> pa.Table:
        """Returns the table without the rows of answers whose images have been deleted, and warns if it had any."""
        if self.name in _TABLES_OF_FILES:
            return table
        departed_ids = departed_images(WorkFolder(self.project.config.work_path).latest("judgements"))["image_id"]
        if "image_ids" in table.column_names:
            is_about_departed = any_in_list(table["image_ids"], departed_ids)
        else:
            is_about_departed = as_numpy(pc.is_in(table["image_id"], departed_ids))
        if not is_about_departed.any():
            return table
        left_out = counted(int(is_about_departed.sum()), "row")
        log.warning("Left out %s of '%s', whose images have been deleted or changed.", left_out, self.name)
        return table.filter(~is_about_departed)

    def _with_columns_of_images(self, table: pa.Table) -> pa.Table:
        """Returns a table of images with their `path` and `prompt` from `raw_images`, where it lacks those."""
        images = self.files
        positions = pc.index_in(table["image_id"], images["image_id"])
        return _with_missing_columns(table, {"path": images["path"], "prompt": images["prompt"]}, positions)

    def _with_columns_of_judgements(self, table: pa.Table) -> pa.Table:
        """Returns a table that names judgements by `sample_id` with the columns that only `judgements` has.

        It raises StoreError if one of them is not among the stored judgements.
        """
        stored = WorkFolder(self.project.config.work_path).require("judgements")
        judgements = stored.table()
        details = stored.table(DETAILS_TABLE, ["paths", "attachment"])
        positions = pc.index_in(table["sample_id"], judgements["sample_id"])
        if positions.null_count:
            raise StoreError(
                f"'{self.name}' was made from other judgements than the stored ones. Run 'curation run' first."
            )
        columns = {name: judgements[name] for name in ("prompt", "target", "rater", "weight")}
        columns["paths"] = details["paths"]
        has_masks = details["attachment"].null_count < len(details)
        if has_masks:
            columns["mask"] = details["attachment"]
        return _with_missing_columns(table, columns, positions)


def iterate_rows(table: pa.Table) -> Iterator[Row]:
    """Yields a table's rows as dicts, without converting the whole table at once."""
    for batch in table.to_batches(_ROWS_CONVERTED_AT_ONCE):
        yield from batch.to_pylist()


def _with_missing_columns(table: pa.Table, columns: dict[str, pa.ChunkedArray], positions: pa.ChunkedArray) -> pa.Table:
    """Adds those of another table's columns that `table` lacks. `positions` has each row's place in that other one."""
    for name, column in columns.items():
        if name not in table.column_names:
            table = table.append_column(name, column.take(positions))
    return table


def _place_of_first_image(placed_row: tuple[Row, list[ImageAddress]]) -> list[tuple[str, str, int]]:
    """Returns a key that sorts rows as their first images are stored."""
    _, addresses = placed_row
    return [(first.source, first.file, first.row or 0) for first in addresses[:1]]
