"""The `raw_images` table, and reading images back through it."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.errors import InputError, Rejected
from curation_pipeline.core.parallel import batched
from curation_pipeline.core.urls import display_name, without_secrets
from curation_pipeline.images.containers.base import Blob
from curation_pipeline.images.locations import read_location
from curation_pipeline.images.scan_records import image_id_of, members
from curation_pipeline.images.sources import ImageSource

T = TypeVar("T")
_ROWS_READ_TOGETHER = 256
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


class FileChanged(Rejected):
    """A file is no longer what `raw_images` saw. Unlike other rejections, this says nothing about the image."""


class StoredImage(NamedTuple):
    image_id: str
    read: Callable[[], bytes]  # safe to call from any thread; raises Changed


def usable_images(raw_images: pa.Table) -> pa.Table:
    is_ok = pc.equal(raw_images["status"], "ok")
    return raw_images if pc.all(is_ok).as_py() else raw_images.filter(is_ok)


class ImageAddress(NamedTuple):
    image_id: str
    source: str
    file: str
    row: int | None
    member: str | None
    path: str | None = None


def image_addresses(table: pa.Table) -> Iterator[ImageAddress]:
    for batch in table.select(ImageAddress._fields).to_batches(4096):
        yield from map(ImageAddress, *(column.to_pylist() for column in batch.columns))


def first_addresses(raw_images: pa.Table, ids: Collection[str]) -> list[ImageAddress]:
    """Where each wanted image first appears, in the table's order, so that a container is streamed once."""
    found: dict[str, ImageAddress] = {}
    for place in image_addresses(raw_images.filter(pc.is_in(raw_images["image_id"], pa.array(list(ids), pa.string())))):
        found.setdefault(place.image_id, place)
    return list(found.values())


def read_images(
    sources: Mapping[str, ImageSource], raw_images: pa.Table, ids: Collection[str]
) -> Iterator[StoredImage]:
    return read_at_addresses(sources, first_addresses(raw_images, ids))


def read_at_addresses(sources: Mapping[str, ImageSource], wanted: Iterable[ImageAddress]) -> Iterator[StoredImage]:
    for (label, name), group in groupby(wanted, lambda place: (place.source, place.file)):
        label = without_secrets(label)  # the first release stored it whole
        if label not in sources:
            raise InputError(f"The source '{label}' is no longer in the project file. Materialize raw_images again.")
        yield from _read_within(sources[label], name, list(group))


def rows_with_images(
    sources: Mapping[str, ImageSource], rows: Iterable[tuple[T, Sequence[ImageAddress]]]
) -> Iterator[tuple[T, list[StoredImage]]]:
    """Rows in their order, each with its images. Those in containers are held for a window of rows at a time."""
    for window in batched(rows, _ROWS_READ_TOGETHER):
        wanted = sorted({place for _, own in window for place in own}, key=lambda p: (p.source, p.file, p.row or 0))
        found = {image.image_id: image for image in read_at_addresses(sources, wanted)}
        yield from ((row, [found[place.image_id] for place in own]) for row, own in window)


def _read_within(source: ImageSource, name: str, wanted: Sequence[ImageAddress]) -> Iterator[StoredImage]:
    if wanted[0].member is None:
        for place in wanted:
            yield StoredImage(place.image_id, partial(read_verified_file, source.locate(name), place.image_id))
        return
    left = {(place.row, place.member): place for place in wanted}
    for row in source.rows(name, {place.row or 0 for place in wanted}):
        for _, member, value in members(row):
            if (key := (row.index, member)) in left and isinstance(value, Blob) and _may_be_at(value, left[key]):
                expected = left.pop(key).image_id
                yield StoredImage(expected, partial(_checked, value.data, expected))
        if not left:
            return
    yield from _look_for(source, name, {place.image_id for place in left.values()})


def _may_be_at(blob: Blob, place: ImageAddress) -> bool:
    return not (blob.name and place.path) or place.path in (blob.name, display_name(blob.name))


def _look_for(source: ImageSource, name: str, ids: set[str]) -> Iterator[StoredImage]:
    """Finds images by their content, since an earlier release numbered the rows of some tars in another way."""
    for row in source.rows(name):
        for blob in (value for _, _, value in members(row) if isinstance(value, Blob)):
            if (found := image_id_of(blob.data)) in ids:
                ids.remove(found)
                yield StoredImage(found, partial(bytes, blob.data))
        if not ids:
            return
    yield from (StoredImage(expected, partial(_checked, b"", expected)) for expected in sorted(ids))


def read_verified_file(location: str, expected: str) -> bytes:
    try:
        return _checked(read_location(location), expected)
    except Rejected as problem:
        raise FileChanged(str(problem)) from None


def _checked(data: bytes, expected: str) -> bytes:
    if image_id_of(data) != expected:
        raise FileChanged("the file changed after raw_images read it; the next full run takes it up")
    return data
