"""The export format `parquet`: one file with the images inside, which the library `datasets` loads as images.

A *listing* is a table whose rows can be read together with their images. A row's `mask`, if it has one, is the bytes of
a PNG file.
"""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from curation_pipeline.export.listing import Listing, Row
from curation_pipeline.export.options import Options
from curation_pipeline.export.writers.contents import readable_by_pillow

_IMAGE_TYPE = pa.struct({"bytes": pa.binary(), "path": pa.string()})  # as `datasets` stores an image
_ROW_GROUP_BYTES = 64 << 20


def write_parquet(listing: Listing, path: Path, options: Options) -> int:
    """Writes a listing's rows, each with its `image`, or with `images` if any row has several. Returns how many."""
    return write_parquet_rows(path, _schema(listing), _rows_with_sizes(listing))


def write_parquet_rows(path: Path, schema: pa.Schema, rows: Iterable[tuple[Row, int]]) -> int:
    """Writes the schema's columns of the rows as a Parquet file, and returns how many rows there were.

    Each row comes with about its size in bytes, so that no more than one row group is held in memory.
    """
    group: list[Row] = []
    group_bytes = 0
    count = 0
    with pq.ParquetWriter(path, schema) as writer:
        for row, size in rows:
            group.append(row)
            group_bytes += size
            count += 1
            if group_bytes >= _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_pylist(group, schema))
                group = []
                group_bytes = 0
        if group:
            writer.write_table(pa.Table.from_pylist(group, schema))
    return count


def _schema(listing: Listing) -> pa.Schema:
    """Returns the table's columns after one for the images, with metadata that tells `datasets` which hold images."""
    has_single_images = all(len(row["image_ids"]) == 1 for row in listing.rows())
    columns = {"image": _IMAGE_TYPE} if has_single_images else {"images": pa.list_(_IMAGE_TYPE)}
    for field in listing.table.schema:
        columns[field.name] = _IMAGE_TYPE if field.name == "mask" else field.type
    features: dict[str, Any] = {}
    for name, column_type in columns.items():
        if column_type == _IMAGE_TYPE:
            features[name] = {"_type": "Image"}
        elif column_type == pa.list_(_IMAGE_TYPE):
            features[name] = [{"_type": "Image"}]
    return pa.schema(columns, {"huggingface": json.dumps({"info": {"features": features}})})


def _rows_with_sizes(listing: Listing) -> Iterator[tuple[Row, int]]:
    """Yields each row with its images' size in bytes. It has both `image` and `images`, and the schema picks one."""
    for row, stored_images in listing.read():
        images = [
            {"bytes": readable_by_pillow(image.read()), "path": path}
            for path, image in zip(row["paths"], stored_images, strict=True)
        ]
        first_image = images[0] if images else None
        mask = {"bytes": row["mask"], "path": None} if row.get("mask") else None
        size = sum(len(image["bytes"]) for image in images)
        yield row | {"image": first_image, "images": images, "mask": mask}, size
