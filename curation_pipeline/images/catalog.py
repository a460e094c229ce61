"""The `raw_images` table, and reading images back through it."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.errors import InputError, Rejected
from curation_pipeline.images.locations import read_location
from curation_pipeline.images.records import image_id, members
from curation_pipeline.images.sources import ImageSource

RAW_IMAGES_SCHEMA = pa.schema(
    {
        "image_id": pa.string(),
        "path": pa.string(),
        "status": pa.string(),
        "reason": pa.string(),
        "source": pa.string(),
        "file": pa.string(),
        "row": pa.int64(),
        "member": pa.string(),
        "width": pa.int32(),
        "height": pa.int32(),
        "orientation": pa.int8(),
        "caption": pa.string(),
        "prompt": pa.string(),
    }
)


class Changed(Rejected):
    """A file is no longer what `raw_images` saw. Unlike other rejections, this says nothing about the image."""


class StoredImage(NamedTuple):
    image_id: str
    read: Callable[[], bytes]  # safe to call from any thread; raises Changed


def usable(raw_images: pa.Table) -> pa.Table:
    return raw_images.filter(pc.field("status") == "ok")


def read_images(
    sources: Mapping[str, ImageSource], raw_images: pa.Table, ids: Collection[str]
) -> Iterator[StoredImage]:
    """Each wanted image once, in the table's order, so that a container is streamed once."""
    wanted = raw_images.filter(pc.is_in(raw_images["image_id"], pa.array(list(ids), pa.string())))
    for (label, name), group in groupby(_first_copies(wanted), lambda place: (place.source, place.file)):
        if label not in sources:
            raise InputError(f"The source '{label}' is no longer in the project file. Materialize raw_images again.")
        yield from read_places(sources[label], name, list(group))


class Place(NamedTuple):
    image_id: str
    source: str
    file: str
    row: int | None
    member: str | None


def places(table: pa.Table) -> Iterator[Place]:
    for batch in table.select(Place._fields).to_batches(4096):
        yield from map(Place, *(column.to_pylist() for column in batch.columns))


def read_places(source: ImageSource, name: str, wanted: Sequence[Place]) -> Iterator[StoredImage]:
    """The images at the given places within one file."""
    if wanted[0].member is None:
        for place in wanted:
            yield StoredImage(place.image_id, partial(_read_file, source.locate(name), place.image_id))
        return
    left = {(place.row, place.member): place.image_id for place in wanted}
    for row in source.rows(name, {place.row or 0 for place in wanted}):
        for _, member, value in members(row):
            if expected := left.pop((row.index, member), None):
                yield StoredImage(expected, partial(_checked, getattr(value, "data", b""), expected))
        if not left:
            return
    yield from (StoredImage(expected, partial(_checked, b"", expected)) for expected in left.values())


def _first_copies(table: pa.Table) -> Iterator[Place]:
    seen = set()
    for place in places(table):
        if place.image_id not in seen:
            seen.add(place.image_id)
            yield place


def _read_file(location: str, expected: str) -> bytes:
    try:
        return _checked(read_location(location), expected)
    except Rejected as problem:
        raise Changed(str(problem)) from None


def _checked(data: bytes, expected: str) -> bytes:
    if image_id(data) != expected:
        raise Changed("the file changed after raw_images read it; the next full run takes it up")
    return data
