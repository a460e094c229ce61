"""Taking stock of all of a project's images, and remembering each file's scan for the next time."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.errors import InputError
from curation_pipeline.core.store.atomic import write_atomically
from curation_pipeline.core.store.records import read_record, write_record
from curation_pipeline.core.store.tables import TABLE_FORMAT, encode_table, read_table_or_none
from curation_pipeline.images.captions import prompt_from_caption
from curation_pipeline.images.catalog import RAW_IMAGES_SCHEMA
from curation_pipeline.images.locations import File
from curation_pipeline.images.scan import SourceScan, is_transient
from curation_pipeline.images.scan_records import RECORD_SCHEMA, is_image
from curation_pipeline.images.single_read import ImageCallback
from curation_pipeline.images.sources import ImageSource

SCAN_SCHEMA = RECORD_SCHEMA.insert(0, pa.field("source", pa.string()))
SourceFiles = Iterable[tuple[ImageSource, Sequence[File]]]


class Inventory(NamedTuple):
    table: pa.Table  # `raw_images`
    rows: pa.Table  # the containers' rows, and the image files that they name
    computed: int  # how many images were read
    settled: bool  # whether the same listings are sure to give the same result again


def take_inventory(
    listed: SourceFiles,
    embedded: SourceFiles,
    *,
    attachments: Collection[str],
    workers: int,
    scan_file: Path,
    readers: str = "",
    on_image: ImageCallback | None = None,
) -> Inventory:
    """Hashes and checks every image, reading only the files that `scan_file` does not hold as they are now.

    `listed` are the project's image sources, each of which must hold an image. `embedded` are feedback files that
    may hold some. `attachments` are the columns whose images are labels. `readers` is a version of the plug-ins that
    read images, and a scan that others made is not used. `give` gets each sound image that is read.
    """
    readers_file = scan_file.with_suffix(".readers.json")
    if (read_record(readers_file, TABLE_FORMAT) or {}).get("readers", "") != readers:
        scan_file.unlink(missing_ok=True)
        write_record(readers_file, {"readers": readers}, TABLE_FORMAT)
    earlier, tables, computed = _earlier_scan(scan_file), [SCAN_SCHEMA.empty_table()], 0
    for sources, is_listed in ((listed, True), (embedded, False)):
        for source, files in sources:
            scan = SourceScan(source, _records_of(earlier, source), attachments, workers, on_image)
            records = scan.run(files, follow_paths=is_listed and source.follows_paths)
            if is_listed and not pc.any(is_image(records)).as_py():
                raise InputError(f"'{source.label}' holds no images. Correct 'images', or name its 'image_column'.")
            tables.append(records.add_column(0, "source", pa.repeat(source.label, len(records))))
            computed += scan.computed
    scanned = pa.concat_tables(tables)
    if not scanned.equals(earlier):
        write_atomically(scan_file, encode_table(scanned))

    images = scanned.select([name for name in RAW_IMAGES_SCHEMA.names if name != "prompt"]).filter(is_image(scanned))
    captions = images["caption"].unique()
    prompts = pa.array((prompt_from_caption(caption.as_py()) for caption in captions), pa.string())
    table = images.append_column("prompt", prompts.take(pc.index_in(images["caption"], captions)))
    is_row = pc.is_in(scanned["status"], pa.array(["row", "link"]))
    rows = scanned.select(["source", "file", "row", "path", "fields"]).filter(is_row)
    # The listings say nothing of files that rows point to, or of a cause that lies outside a file.
    settled = not rows["fields"].null_count and not any(map(is_transient, table["reason"].unique().to_pylist()))
    return Inventory(table.select(RAW_IMAGES_SCHEMA.names), rows, computed, settled)


def _earlier_scan(file: Path) -> pa.Table:
    table = read_table_or_none(file)
    return table if table is not None and table.schema.equals(SCAN_SCHEMA) else SCAN_SCHEMA.empty_table()


def _records_of(scanned: pa.Table, source: ImageSource) -> pa.Table:
    own, records = pc.equal(scanned["source"], source.label), scanned.drop_columns("source")
    return records if pc.all(own).as_py() else records.filter(own)
