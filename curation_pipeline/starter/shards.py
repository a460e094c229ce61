"""Looking into a *shard*, a Parquet or tar file of images, without reading all of it."""

import zlib
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from curation_pipeline.feedback.readers.base import Table, TableRow
from curation_pipeline.images.containers import CONTAINERS
from curation_pipeline.images.containers.base import Blob
from curation_pipeline.images.containers.tar_index import open_tar
from curation_pipeline.images.locations import is_system_litter, suffix

_ROWS_READ = 300


class ShardPreview(NamedTuple):
    """What the start of a shard holds.

    Attributes:
        table: Its first rows. In an image's cell, a checksum stands in for the bytes.
        captions: The captions of those rows.
        member_names: The names of all the files in a tar. A Parquet file has none.
    """

    table: Table
    captions: list[str]
    member_names: list[str]


def preview_shard(location: str, name: str) -> ShardPreview:
    """Reads the first few hundred rows of the shard at `location`. `name` is what messages call it."""
    read_rows = CONTAINERS[suffix(name)]
    rows = []
    captions: list[str] = []
    for row in islice(read_rows(location, None), _ROWS_READ):
        rows.append(TableRow({column: _without_pixels(cell) for column, cell in row.values.items()}, where=""))
        captions += row.captions.values()
    member_names = _files_in_tar(location) if suffix(name) == ".tar" else []
    return ShardPreview(Table.of(name, rows), captions, member_names)


def _files_in_tar(location: str) -> list[str]:
    with open_tar(location) as archive:
        files = [member for member in archive if not (member.isdir() or is_system_litter(member.name))]
    return [file.name.removeprefix("./") for file in files]


def _without_pixels(cell: Any) -> Any:
    """Returns an image's cell with a checksum in place of its bytes, to save memory, and any other cell as it is."""
    return replace(cell, data=zlib.crc32(cell.data).to_bytes(4)) if isinstance(cell, Blob) else cell
