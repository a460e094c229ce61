"""The table `raw_images`, and reading images back from where it says they lie.

Every read is checked against the image's id, which is the hash of its bytes. So a file that has changed since the scan
is never taken for the image that it was.

`raw_images` has a row for each image that the scan of the project's sources found. A *source* is one entry under
`images` in the project file, such as a folder. A *container* is a file that holds or names many images, such as a tar
or a Parquet file.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from curation_pipeline.core.parallel import batched
from curation_pipeline.errors import InputError, Rejected
from curation_pipeline.images.containers.base import Blob, row_members
from curation_pipeline.images.file_checks import ImageHeader
from curation_pipeline.images.locations import read_location
from curation_pipeline.images.scan_records import image_id_of
from curation_pipeline.images.single_read import ScannedImage
from curation_pipeline.images.sources import ImageSource
from curation_pipeline.urls import display_name, without_secrets

T = TypeVar("T")
IMAGE_ID_PATTERN = "[0-9a-f]{64}"
_ROWS_READ_TOGETHER = 256
_ADDRESSES_CONVERTED_TOGETHER = 4096

RAW_IMAGES_SCHEMA = pa.schema(
    {
        "image_id": pa.string(),  # the SHA-256 of the image file's bytes
        "path": pa.string(),  # its name, as users see it and as feedback gives it
        "status": pa.string(),  # "ok" or "rejected"
        "reason": pa.string(),  # why it was rejected
        "source": pa.string(),  # this and the next three say where it lies: see `ImageAddress`
        "file": pa.string(),
        "row": pa.int64(),
        "member": pa.string(),
        "width": pa.int32(),  # once it is turned upright
        "height": pa.int32(),
        "orientation": pa.int8(),  # EXIF's, from 1 to 8
        "caption": pa.string(),  # the user's text, untouched
        "prompt": pa.string(),  # the caption without its quality tags
    }
)


class FileChanged(Rejected):
    """A file is no longer what `raw_images` saw. Unlike other rejections, this says nothing about the image."""


class StoredImage(NamedTuple):
    """An image whose bytes can be had on demand.

    Attributes:
        image_id: The hash of those bytes.
        read: Returns them, and may be called from any thread. Raises FileChanged if they are gone or have changed.
        header: What its header says, if it comes straight from the scan. Then `read` costs nothing.
    """

    image_id: str
    read: Callable[[], bytes]
    header: ImageHeader | None = None

    @classmethod
    def from_scan(cls, image: ScannedImage) -> "StoredImage":
        """Returns the image that a running scan has handed on, whose bytes are in memory."""
        return cls(image.image_id, partial(bytes, image.data), image.header)


class ImageAddress(NamedTuple):
    """Where an image lies. The fields are columns of `raw_images`.

    Attributes:
        image_id: The hash of its bytes.
        source: The label of its source.
        file: The name, within that source, of the image file or of the container that holds it.
        row: Its row in the container. None for a plain file.
        member: Its column in that row, as "image", or as "images/2" in a list. None for a plain file.
        path: Its name as users see it.
        copies: Where identical files lie, which are read if this one cannot be. It is no column.
    """

    image_id: str
    source: str
    file: str
    row: int | None
    member: str | None
    path: str | None = None
    copies: tuple["ImageAddress", ...] = ()


_ADDRESS_COLUMNS = [name for name in ImageAddress._fields if name in RAW_IMAGES_SCHEMA.names]


def usable_images(raw_images: pa.Table) -> pa.Table:
    """Returns the rows of `raw_images` that are not rejected."""
    is_ok = pc.equal(raw_images["status"], "ok")
    return raw_images if pc.all(is_ok).as_py() else raw_images.filter(is_ok)  # filtering copies the table


def image_addresses(raw_images: pa.Table) -> Iterator[ImageAddress]:
    """Yields the address in each row of `raw_images`."""
    for batch in raw_images.select(_ADDRESS_COLUMNS).to_batches(_ADDRESSES_CONVERTED_TOGETHER):
        columns = [column.to_pylist() for column in batch.columns]
        yield from map(ImageAddress, *columns)


def first_addresses(raw_images: pa.Table, ids: Collection[str]) -> list[ImageAddress]:
    """Returns where each of the images first appears, with its `copies`.

    They are in the table's order, so that a container is streamed once.
    """
    is_wanted = pc.is_in(raw_images["image_id"], pa.array(list(ids), pa.string()))
    addresses_by_id: dict[str, list[ImageAddress]] = defaultdict(list)
    for address in image_addresses(raw_images.filter(is_wanted)):
        addresses_by_id[address.image_id].append(address)
    return [first._replace(copies=tuple(copies)) if copies else first for first, *copies in addresses_by_id.values()]


def read_images(
    sources: Mapping[str, ImageSource], raw_images: pa.Table, ids: Collection[str]
) -> Iterator[StoredImage]:
    """Yields each image that has one of the `ids`, once, in the order of `raw_images`. `sources` are by label."""
    return read_at_addresses(sources, first_addresses(raw_images, ids))


def read_at_addresses(sources: Mapping[str, ImageSource], addresses: Iterable[ImageAddress]) -> Iterator[StoredImage]:
    """Yields the image at each address. `sources` are by label.

    Neighbouring addresses in one container are read in one pass over it, and come in the container's order. An image
    whose file is gone or has changed is read from any of its `copies`.

    Raises InputError if an address names a source that is not among `sources`.
    """
    for (label, file), in_one_file in groupby(addresses, lambda address: (address.source, address.file)):
        label = without_secrets(label)  # the first release stored it whole
        if label not in sources:
            raise InputError(f"The source '{label}' is no longer in the project file. Use 'curation run' first.")
        yield from _read_from_file_or_copies(sources, sources[label], file, list(in_one_file))


def rows_with_images(
    sources: Mapping[str, ImageSource], rows: Iterable[tuple[T, Sequence[ImageAddress]]]
) -> Iterator[tuple[T, list[StoredImage]]]:
    """Takes pairs of any value and some addresses, and yields each value, in order, with the images at its addresses.

    It reads for a few hundred rows at a time, and holds the bytes of those of their images that lie in containers.
    """
    for window in batched(rows, _ROWS_READ_TOGETHER):
        distinct = {address for _, addresses in window for address in addresses}
        in_file_order = sorted(distinct, key=lambda address: (address.source, address.file, address.row or 0))
        image_by_id = {image.image_id: image for image in read_at_addresses(sources, in_file_order)}
        for row, addresses in window:
            yield row, [image_by_id[address.image_id] for address in addresses]


def read_verified_file(location: str, image_id: str) -> bytes:
    """Returns the bytes of the image file at a path or URL. Raises FileChanged if it is unreadable or another image."""
    try:
        return _verified(read_location(location), image_id)
    except Rejected as problem:
        raise FileChanged(str(problem)) from None


def _read_from_file_or_copies(
    sources: Mapping[str, ImageSource], source: ImageSource, file: str, addresses: Sequence[ImageAddress]
) -> Iterator[StoredImage]:
    """Yields the images at addresses that all name one file of `source`, each to be read from a copy if need be.

    Raises InputError if the file is a container that cannot be read, and holds an image that has no copy.
    """
    unread = {address.image_id: address for address in addresses}
    copies_by_id = {address.image_id: address.copies for address in addresses}
    try:
        for image in _read_from_file(source, file, addresses):
            unread.pop(image.image_id, None)
            if copies := copies_by_id[image.image_id]:
                image = image._replace(read=partial(_read_or_try_copies, image.read, sources, copies))
            yield image
    except InputError:
        if not all(address.copies for address in unread.values()):
            raise
        next_copies = (address.copies[0]._replace(copies=address.copies[1:]) for address in unread.values())
        yield from read_at_addresses(sources, next_copies)


def _read_or_try_copies(
    read: Callable[[], bytes], sources: Mapping[str, ImageSource], copies: Sequence[ImageAddress]
) -> bytes:
    """Returns what `read` gives, or else the bytes of the first copy that can be read. Failing all, `read`'s error."""
    try:
        return read()
    except (FileChanged, InputError):
        for copy in copies:
            with suppress(FileChanged, InputError):
                return next(read_at_addresses(sources, [copy])).read()
        raise


def _read_from_file(source: ImageSource, file: str, addresses: Sequence[ImageAddress]) -> Iterator[StoredImage]:
    """Yields the images at addresses that all name one file: a plain image file, or a container."""
    if addresses[0].member is None:
        for address in addresses:
            yield StoredImage(address.image_id, partial(read_verified_file, source.locate(file), address.image_id))
        return

    remaining = {(address.row, address.member): address for address in addresses}
    for row in source.rows(file, {address.row or 0 for address in addresses}):
        for _, member, value in row_members(row):
            address_here = remaining.get((row.index, member))
            if address_here and isinstance(value, Blob) and _names_agree(value, address_here):
                del remaining[row.index, member]
                yield StoredImage(address_here.image_id, partial(_verified, value.data, address_here.image_id))
        if not remaining:
            return
    yield from _search_by_content(source, file, {address.image_id for address in remaining.values()})


def _names_agree(blob: Blob, address: ImageAddress) -> bool:
    """Whether the blob has the name that the address expects, as far as both have one."""
    if not (blob.name and address.path):
        return True
    return address.path in (blob.name, display_name(blob.name))


def _search_by_content(source: ImageSource, container: str, ids: set[str]) -> Iterator[StoredImage]:
    """Yields the images with these `ids`, found by hashing all that a container holds. It removes them from `ids`.

    This is for images that are not at their addresses, as where an earlier release numbered a tar's rows otherwise. One
    that is not found is yielded too, and raises FileChanged when it is read.
    """
    for row in source.rows(container):
        for _, _, value in row_members(row):
            if not isinstance(value, Blob):
                continue
            image_id = image_id_of(value.data)
            if image_id in ids:
                ids.remove(image_id)
                yield StoredImage(image_id, partial(bytes, value.data))
        if not ids:
            return
    for image_id in sorted(ids):
        yield StoredImage(image_id, partial(_verified, b"", image_id))


def _verified(data: bytes, image_id: str) -> bytes:
    """Returns `data` if its hash is `image_id`, and raises FileChanged otherwise."""
    if image_id_of(data) != image_id:
        raise FileChanged("the file changed after raw_images read it; the next full run takes it up")
    return data
