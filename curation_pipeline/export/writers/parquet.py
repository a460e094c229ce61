"""Parquet with the images inside, which `datasets` loads as images."""

import json
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from curation_pipeline.export.listing import Listing, Row
from curation_pipeline.export.options import Options
from curation_pipeline.export.writers.contents import for_pillow

_IMAGE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
_BYTES_IN_GROUP = 64 << 20


def write_parquet(listing: Listing, path: Path, options: Options) -> int:
    single = all(len(row["image_ids"]) == 1 for row in listing.rows())
    columns = {"image": _IMAGE} if single else {"images": pa.list_(_IMAGE)}
    columns |= {field.name: _IMAGE if field.name == "mask" else field.type for field in listing.table.schema}
    image = {"_type": "Image"}
    features = {
        name: image if kind == _IMAGE else [image]
        for name, kind in columns.items()
        if kind in (_IMAGE, pa.list_(_IMAGE))
    }

    def records() -> Iterable[tuple[Row, int]]:
        for row, stored in listing.read():
            images = [
                {"bytes": for_pillow(own.read()), "path": name} for name, own in zip(row["paths"], stored, strict=True)
            ]
            mask = row.get("mask") and {"bytes": row["mask"], "path": None}
            yield (
                row | {"image": next(iter(images), None), "images": images, "mask": mask},
                sum(len(own["bytes"]) for own in images),
            )

    return write_parquet_rows(
        path, pa.schema(columns, {"huggingface": json.dumps({"info": {"features": features}})}), records()
    )


def write_parquet_rows(path: Path, schema: pa.Schema, rows: Iterable[tuple[Row, int]]) -> int:
    """Each row comes with its size in bytes, so that no more than a row group is held."""
    group, held, count = list[Row](), 0, 0
    with pq.ParquetWriter(path, schema) as writer:
        for row, size in rows:
            group.append(row)
            held, count = held + size, count + 1
            if held >= _BYTES_IN_GROUP:
                writer.write_table(pa.Table.from_pylist(group, schema))
                group, held = [], 0
        if group:
            writer.write_table(pa.Table.from_pylist(group, schema))
    return count
