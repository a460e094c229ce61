"""A project's table with what it takes to use its rows elsewhere: their images, prompts and labels."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.errors import ConfigError, StoreError, did_you_mean
from curation_pipeline.core.store.schemas import DETAILS_TABLE
from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline.feedback.inputs import Inputs
from curation_pipeline.images.catalog import ImageAddress, StoredImage, first_addresses, rows_with_images, usable_images
from curation_pipeline.project import Project

TABLES = (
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
Row = dict[str, Any]


class Listing:
    """Every row has the lists `image_ids` and `paths`, and a `prompt`. A mask's is under `mask`, as PNG bytes."""

    def __init__(self, project: Project, name: str, table: pa.Table | None = None) -> None:
        """`table` takes the place of the stored one, whose columns it has."""
        if name not in TABLES:
            raise ConfigError(f"'{name}' is not a table of images or judgements. {did_you_mean(name, TABLES)}")
        self.project, self.name = project, name
        self.sources = Inputs(project.config).sources
        self.table = project.table(name) if table is None else table
        if "sample_id" in self.table.column_names:
            self.table = self._with_judgements(self.table)
        elif name in ("near_duplicates", "image_issues"):
            images = project.table("raw_images")
            found = images.select(["path", "prompt"]).take(pc.index_in(self.table["image_id"], images["image_id"]))
            for column in (column for column in found.column_names if column not in self.table.column_names):
                self.table = self.table.append_column(column, found[column])

    def rows(self) -> Iterator[Row]:
        for batch in self.table.to_batches(1024):
            for row in batch.to_pylist():
                yield row if "image_ids" in row else row | {"image_ids": [row["image_id"]], "paths": [row["path"]]}

    def placed_rows(self, rows: Iterator[Row] | None = None) -> Iterator[tuple[Row, list[ImageAddress]]]:
        for row in self.rows() if rows is None else rows:
            if not all(image in self._places for image in row["image_ids"]):
                raise StoreError(
                    f"'{self.name}' names an image that the project no longer has. Materialize everything again."
                )
            yield row, [self._places[image] for image in row["image_ids"]]

    def read(self, rows: Iterator[Row] | None = None) -> Iterator[tuple[Row, list[StoredImage]]]:
        """The table's rows, or others like them, with their images.

        Rows from containers come in the containers' order.
        """
        return rows_with_images(self.sources, self._in_reading_order(rows))

    def rows_as_read(self) -> Iterator[Row]:
        """In the order of `read`, without reading an image."""
        return (row for row, _ in self._in_reading_order(None))

    def _in_reading_order(self, rows: Iterator[Row] | None) -> Iterator[tuple[Row, list[ImageAddress]]]:
        placed = self.placed_rows(rows)
        if any(place.member for place in self._places.values()):
            return iter(sorted(placed, key=lambda own: [(p.source, p.file, p.row or 0) for p in own[1][:1]]))
        return placed

    @cached_property
    def _places(self) -> dict[str, ImageAddress]:
        images = usable_images(self.project.table("raw_images"))
        return {place.image_id: place for place in first_addresses(images, pc.unique(images["image_id"]).to_pylist())}

    def _with_judgements(self, table: pa.Table) -> pa.Table:
        stored = WorkFolder(self.project.config.work_path).require("judgements")
        judgements, details = stored.table(), stored.table(DETAILS_TABLE, ["paths", "attachment"])
        positions = pc.index_in(table["sample_id"], judgements["sample_id"])
        if positions.null_count:
            raise StoreError(
                f"'{self.name}' was made from other judgements than the stored ones. Materialize it again."
            )
        columns = {name: judgements[name] for name in ("prompt", "target", "rater", "weight")} | {
            "paths": details["paths"]
        }
        if details["attachment"].null_count < len(details):
            columns["mask"] = details["attachment"]
        for name, column in columns.items():
            table = table if name in table.column_names else table.append_column(name, column.take(positions))
        return table
