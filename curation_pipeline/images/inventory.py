"""Scanning all of a project's sources into the table `raw_images`, and keeping the scan for the next run.

A *source* is one entry under `images` in the project file, such as a folder. A *container* is a file that holds or
names many images, such as a tar or a Parquet file. A scan gives a record for each file, each row of a container and
each image.
"""

from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import CancelledError
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.store.atomic import write_atomically
from curation_pipeline.core.store.records import read_record, write_record
from curation_pipeline.core.store.tables import TABLE_FORMAT, encode_table, read_table_or_none
from curation_pipeline.errors import InputError
from curation_pipeline.images.captions import prompt_from_caption
from curation_pipeline.images.catalog import RAW_IMAGES_SCHEMA
from curation_pipeline.images.locations import File
from curation_pipeline.images.scan import SourceScan
from curation_pipeline.images.scan_records import RECORD_SCHEMA, is_image_record, is_transient_rejection
from curation_pipeline.images.single_read import ImageCallback
from curation_pipeline.images.sources import ImageSource

SCAN_SCHEMA = RECORD_SCHEMA.insert(0, pa.field("source", pa.string()))
"""The stored scan: the `ScanRecord`s of every source, each with its source's label."""

SourceListings = Iterable[tuple[ImageSource, Sequence[File]]]


class Inventory(NamedTuple):
    """The result of scanning a project.

    Attributes:
        table: `raw_images`, with a row for each image, usable or rejected.
        rows: A record for each row of a container, with its values in JSON under `fields`; and one for each image file
            that such a row names, with that name under `path` and no `fields`.
        computed: How many images were read, and not taken over from the last scan.
        is_reusable: Whether the result is sure to stay the same as long as no listed file changes.
    """

    table: pa.Table
    rows: pa.Table
    computed: int
    is_reusable: bool


def take_inventory(
    listed: SourceListings,
    embedded: SourceListings,
    *,
    attachments: Collection[str],
    workers: int,
    scan_file: Path,
    readers: str = "",
    on_image: ImageCallback | None = None,
) -> Inventory:
    """Hashes and checks every image of a project, reading only the files that changed since the last scan.

    Args:
        listed: The sources under `images` in the project file, with their files. One with no image is an InputError.
        embedded: The feedback files that may have images' bytes in their rows, likewise as sources with their files.
        attachments: The columns whose images are labels, such as masks, and not images to be scored.
        workers: How many threads or processes read files.
        scan_file: Where the last scan is kept. It is replaced by this one, or by as much as an interrupt leaves.
        readers: A version of the plug-ins that read images. A scan that other versions made is not used.
        on_image: Is called with each sound image that is read.
    """
    _discard_scan_of_other_readers(scan_file, readers)
    previous = _read_previous_scan(scan_file)
    tables = [SCAN_SCHEMA.empty_table()]
    computed = 0
    for listings, is_image_source in ((listed, True), (embedded, False)):
        for source, files in listings:
            scan = SourceScan(source, _records_of_source(previous, source), attachments, workers, on_image)
            try:
                records = scan.run(files, follow_paths=is_image_source and source.follows_paths)
            except (KeyboardInterrupt, CancelledError):  # the latter is how an interrupt reaches a scan in a thread
                tables += [_with_source(new_records, source) for new_records in scan.new_records]
                _save_unfinished_scan(scan_file, pa.concat_tables(tables), previous)
                raise
            if is_image_source and not pc.any(is_image_record(records)).as_py():
                raise InputError(f"'{source.label}' holds no images. Correct 'images', or name its 'image_column'.")
            tables.append(_with_source(records, source))
            computed += scan.images_read
    scanned = pa.concat_tables(tables)
    if not scanned.equals(previous):
        write_atomically(scan_file, encode_table(scanned))

    table = _raw_images_table(scanned)
    is_row_or_link = pc.is_in(scanned["status"], pa.array(["row", "link"]))
    rows = scanned.select(["source", "file", "row", "path", "fields"]).filter(is_row_or_link)
    # The listings say nothing of the files that rows point to, or of a cause of rejection that lies outside a file.
    has_links = rows["fields"].null_count > 0
    has_transient_rejections = any(map(is_transient_rejection, table["reason"].unique().to_pylist()))
    return Inventory(table, rows, computed, is_reusable=not (has_links or has_transient_rejections))


def stored_records(scan_file: Path, source: ImageSource) -> pa.Table:
    """Returns one source's records in the scan that `take_inventory` last stored, for a `SourceScan` to build on."""
    return _records_of_source(_read_previous_scan(scan_file), source)


def images_in_records(records: pa.Table, source: ImageSource) -> pa.Table:
    """Returns the rows of `raw_images` for the records of one source's scan."""
    return _raw_images_table(_with_source(records, source))


def _with_source(records: pa.Table, source: ImageSource) -> pa.Table:
    return records.add_column(0, "source", pa.repeat(source.label, len(records)))


def _save_unfinished_scan(scan_file: Path, scanned: pa.Table, previous: pa.Table) -> None:
    """Stores the records of an interrupted scan, with the previous scan's for the files that it did not reach."""

    def file_keys(table: pa.Table) -> pa.ChunkedArray:
        return pc.binary_join_element_wise(table["source"], table["file"], "\0")

    was_reached = pc.is_in(file_keys(previous), file_keys(scanned).unique())
    write_atomically(scan_file, encode_table(pa.concat_tables([scanned, previous.filter(pc.invert(was_reached))])))


def _discard_scan_of_other_readers(scan_file: Path, readers: str) -> None:
    """Deletes the stored scan if it was made by another version of the plug-ins, and records `readers` beside it."""
    readers_file = scan_file.with_suffix(".readers.json")
    recorded = read_record(readers_file, TABLE_FORMAT) or {}
    if recorded.get("readers", "") != readers:
        scan_file.unlink(missing_ok=True)
        write_record(readers_file, {"readers": readers}, TABLE_FORMAT)


def _read_previous_scan(scan_file: Path) -> pa.Table:
    """Returns the stored scan, or an empty one if it is missing, damaged or of another schema."""
    table = read_table_or_none(scan_file)
    return table if table is not None and table.schema.equals(SCAN_SCHEMA) else SCAN_SCHEMA.empty_table()


def _records_of_source(scanned: pa.Table, source: ImageSource) -> pa.Table:
    """Returns the stored scan's records of one source, without the column `source`."""
    is_of_source = pc.equal(scanned["source"], source.label)
    records = scanned.drop_columns("source")
    return records if pc.all(is_of_source).as_py() else records.filter(is_of_source)  # filtering copies the table


def _raw_images_table(scanned: pa.Table) -> pa.Table:
    """Returns the scan's records of images, with the prompt that each caption gives."""
    scanned_columns = [name for name in RAW_IMAGES_SCHEMA.names if name != "prompt"]
    images = scanned.select(scanned_columns).filter(is_image_record(scanned))
    distinct_captions = images["caption"].unique()
    prompts = pa.array((prompt_from_caption(caption.as_py()) for caption in distinct_captions), pa.string())
    prompt_of_image = prompts.take(pc.index_in(images["caption"], distinct_captions))
    return images.append_column("prompt", prompt_of_image).select(RAW_IMAGES_SCHEMA.names)
