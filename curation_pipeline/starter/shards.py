"""A look into a Parquet or tar file of images, short of reading it all."""

import zlib
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from curation_pipeline.feedback.readers.base import Table, TableRow
from curation_pipeline.images.containers import CONTAINERS
from curation_pipeline.images.containers.base import Blob
from curation_pipeline.images.containers.tar_index import open_tar
from curation_pipeline.images.locations import is_system_litter, suffix

ROWS_READ = 300


class Shard(NamedTuple):
    table: Table  # of its first rows
    captions: list[str]  # of those rows
    members: list[str]  # the names of all the files in a tar


def look_into(file: str, name: str) -> Shard:
    rows, captions, members = list[TableRow](), list[str](), list[str]()
    for row in islice(CONTAINERS[suffix(name)](file, None), ROWS_READ):
        rows.append(TableRow({column: _light(cell) for column, cell in row.values.items()}, ""))
        captions += row.captions.values()
    if suffix(name) == ".tar":
        with open_tar(file) as archive:
            members = [
                own.name.removeprefix("./") for own in archive if not (own.isdir() or is_system_litter(own.name))
            ]
    return Shard(Table.of(name, rows), captions, members)


def _light(cell: Any) -> Any:
    """An image without its bytes, which still differs from other images."""
    return replace(cell, data=zlib.crc32(cell.data).to_bytes(4)) if isinstance(cell, Blob) else cell
