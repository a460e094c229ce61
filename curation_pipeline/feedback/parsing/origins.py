"""Finds where the records of a feedback entry come from: its files, or the project's images themselves.

An *entry* is one item of `feedback` in the project file. Its *format* says how its files are read. The *scan* is the
earlier step that read all images into the table `raw_images`. It kept the other cells of each *container*, a file of
rows such as Parquet or tar.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.errors import InputError
from curation_pipeline.feedback.arrays import iter_values, positions_by_group
from curation_pipeline.feedback.formats.base import Format, expected_columns
from curation_pipeline.feedback.formats.curation_ui import CurationUi
from curation_pipeline.feedback.inputs import Inputs
from curation_pipeline.feedback.judgements import OK
from curation_pipeline.feedback.memo import table_digest
from curation_pipeline.feedback.names.keys import image_reference
from curation_pipeline.feedback.names.lookup import ImageFinder
from curation_pipeline.feedback.parsing.records import inherits_unchanged
from curation_pipeline.feedback.readers.base import Table, TableRow
from curation_pipeline.feedback.readers.column_rows import is_scalar_type
from curation_pipeline.feedback.readers.tables import read_columnar_table, read_parquet_columns
from curation_pipeline.images.locations import folder_of, stem, suffix
from curation_pipeline.images.sources import ImageSource


class Origin(NamedTuple):
    """One table of records that has not been read yet.

    Attributes:
        read: Reads it.
        folder: The location of its file's folder.
        file: Its file's location and name. None for records that are made from the images.
        stamps: Texts that change whenever the records may have.
        split: The split that its file's name or folder states.
    """

    read: Callable[[], Table]
    folder: str = ""
    file: tuple[str, str] | None = None
    stamps: Sequence[str] = ()
    split: str | None = None


class _ScannedContainer(NamedTuple):
    """A Parquet, tar or similar file that the scan of the images went through, and the rows that it kept."""

    source: ImageSource
    rows: pa.Table  # `row` is each one's number, and `fields` its cells as JSON


class Origins:
    """Lists the origins of each feedback entry's records.

    Args:
        inputs: The project's image sources and feedback files.
        raw_images: The table of its images.
        container_rows: The rows of the containers (Parquet, tar, ...) that the scan of the images went through.
        finder: Knows the splits that folders' names state.
    """

    def __init__(self, inputs: Inputs, raw_images: pa.Table, container_rows: pa.Table, finder: ImageFinder) -> None:
        self._inputs = inputs
        self._raw_images = raw_images
        self._container_rows = container_rows
        self._finder = finder

    def of(self, format: Format) -> Iterator[Origin]:
        """Yields an origin for each file of the format's entry, or one for all images if the format reads those.

        Raises InputError if the entry should have files and has none.
        """
        entry = format.settings
        if format.reads_images:
            yield Origin(partial(self._records_of_images, entry))
            return
        files = list(self._inputs.feedback_files(entry))
        if not files:
            raise InputError(f"A '{entry.kind or entry.format}' entry in 'feedback' has no 'path'. Add its file.")
        # The app names its files for their aspects, which may be called anything.
        name_may_state_split = entry.split_by_name and not isinstance(format, CurationUi)
        for source, file in files:
            location = source.locate(file.name)
            is_named_by_entry = entry.path and source.file_set.location == location  # and not found by a glob
            name = entry.source if is_named_by_entry else file.name
            scanned = self._scanned_containers.get(location)
            if scanned and suffix(location) != ".jsonl":
                read = partial(self._read_scanned, format, location, name, scanned)
                stamps = [file.stamp, table_digest(scanned.rows)]
            else:
                read = partial(_read_file, format, location, name)
                stamps = [file.stamp]
            split = self._finder.stated_splits.of_feedback_file(source, file.name) if name_may_state_split else None
            yield Origin(read, folder_of(location), (location, name), stamps, split)

    @cached_property
    def _scanned_containers(self) -> dict[str, _ScannedContainer]:
        """The containers of which the scan kept rows, by their full path or URL."""
        all_rows = self._container_rows.filter(pc.field("fields").is_valid())
        containers = {}
        for positions in positions_by_group(all_rows, ["source", "file"]):
            are_adjacent = positions[-1] - positions[0] < len(positions)  # a slice needs no copy
            rows = all_rows.slice(positions[0], len(positions)) if are_adjacent else all_rows.take(positions)
            source = self._inputs.sources[rows["source"][0].as_py()]
            containers[source.locate(rows["file"][0].as_py())] = _ScannedContainer(
                source, rows.select(["fields", "row"])
            )
        return containers

    def _read_scanned(self, format: Format, location: str, name: str, scanned: _ScannedContainer) -> Table:
        """Returns a container's records from the rows that the scan kept, so its images' bytes are not read again."""
        # The scan also keeps a Parquet file of plain cells whose first row has a gap. That is read faster by columns.
        is_plain_feedback_source = (
            type(scanned.source) is ImageSource and scanned.source not in self._inputs.image_sources
        )
        may_read_by_columns = is_plain_feedback_source and suffix(location) == ".parquet" and _accepts_columns(format)
        if may_read_by_columns and (table := read_parquet_columns(location, name, is_scalar_type)):
            return table
        rows = zip(iter_values(scanned.rows["fields"]), iter_values(scanned.rows["row"]), strict=True)
        return Table.of(name, (TableRow(json.loads(fields), f"row {number}") for fields, number in rows))

    def _records_of_images(self, entry: FeedbackSettings) -> Table:
        """Returns a record for each usable image that the entry's `path` covers, or with no path for every one.

        Its columns are `image`, `prompt`, and `record`: the image's row of `raw_images`, with its `location` and with
        the cells of the container's row that it came from.
        """
        inputs = self._inputs
        covered_stems = None  # a path may name the captions, as in `photos/*.txt`
        if entry.path:
            source = inputs.sources.get(entry.source) or next(inputs.feedback_files(entry))[0]
            covered_stems = {stem(source.locate(file.name)) for file in inputs.files(source)}
        fields_by_row = {
            (row["source"], row["file"], row["row"]): row["fields"]
            for row in self._container_rows.to_pylist()
            if row["fields"]
        }
        rows = []
        for image in self._raw_images.filter(pc.field("status") == OK).to_pylist():
            location = inputs.sources[image["source"]].locate(image["file"])
            if covered_stems is not None and stem(location) not in covered_stems:
                continue
            container_cells = json.loads(fields_by_row.get((image["source"], image["file"], image["row"]), "{}"))
            caption = image["caption"] and image["caption"].strip()
            values = {
                "image": image_reference(image["image_id"], image["path"]),
                "record": image | {"location": location, "caption": caption} | container_cells,
                "prompt": image["prompt"],
            }
            rows.append(TableRow(values, image["path"]))
        return Table.of(entry.source, rows)


def _accepts_columns(format: Format) -> bool:
    """Whether a format's rows may stay Arrow columns. One that overrides a method on whole tables needs a list."""
    return inherits_unchanged(format, Format, "read", "prepare", "bind")


def _read_file(format: Format, location: str, name: str) -> Table:
    if _accepts_columns(format):
        return read_columnar_table(location, name, expected_columns(format), format.settings.encoding)
    return format.read(location, name)
