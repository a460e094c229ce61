"""Reading tar files: a folder that was packed in any order, or a WebDataset shard.

Each group of files that belong together, such as `001.jpg`, `001.txt` and `001.json`, makes one row. Its *key* is
what their names start with, here `001`. A *blob* is a file's bytes as a value in a row.
"""

import io
import json
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import BinaryIO, cast

from curation_pipeline.errors import InputError, Rejected, first_line
from curation_pipeline.images.captions import CAPTION_SUFFIXES, CAPTION_TOO_LONG, MAX_CAPTION_BYTES, decode_caption
from curation_pipeline.images.containers.base import Blob, Row, WantedRows
from curation_pipeline.images.containers.tar_grouping import Member, MemberGroup, field_of
from curation_pipeline.images.containers.tar_index import NESTED_SUFFIXES, indexed_groups, open_tar, streamed_groups
from curation_pipeline.images.file_checks import check_size
from curation_pipeline.images.locations import stem, suffix
from curation_pipeline.images.remote import is_url

_KEY_COLUMN = "__key__"  # WebDataset's name for what the names of a row's files share


def read_rows(location: str, wanted: WantedRows | None) -> Iterator[Row]:
    """Yields every row of the tar at a path or URL. A row whose index is not `wanted` has only its `__key__`.

    With `wanted` None, every row is read. Raises InputError if the tar is unreadable, cut off or damaged.
    """

    def is_wanted(index: int) -> bool:
        return wanted is None or index in wanted

    try:
        indexed = indexed_groups(location)
        groups_to_read = [group for index, group in enumerate(indexed or ()) if is_wanted(index)]
        with _open_for_reading(location, groups_to_read) as archive:
            groups = streamed_groups(archive) if indexed is None else indexed
            for index, group in enumerate(groups):
                yield _read_row(index, group, archive) if is_wanted(index) else Row(index, {_KEY_COLUMN: group.key})
    except (OSError, EOFError, zlib.error, tarfile.TarError) as error:
        raise InputError(f"{location} is not a whole tar file: {first_line(error)}. Replace or remove it.") from None


@contextmanager
def _open_for_reading(location: str, groups: Sequence[MemberGroup]) -> Iterator[tarfile.TarFile]:
    """Opens the tar, or a temporary copy of it, so that the files of `groups` can be read quickly in that order.

    Going back in a compressed or remote tar reads it again from its start, so one that is out of order is copied.
    """
    offsets = (member.info.offset_data for group in groups for member in group.members)
    with open_tar(location) as archive:
        assert archive.fileobj is not None
        is_local_and_uncompressed = not is_url(location) and isinstance(archive.fileobj, io.BufferedReader)
        if is_local_and_uncompressed or all(earlier < later for earlier, later in pairwise(offsets)):
            yield archive
            return
        with tempfile.TemporaryFile() as copy:
            archive.fileobj.seek(0)
            shutil.copyfileobj(cast(BinaryIO, archive.fileobj), copy)
            copy.seek(0)
            with tarfile.open(fileobj=copy, mode="r:") as copied_archive:
                yield copied_archive


def _read_row(index: int, group: MemberGroup, archive: tarfile.TarFile) -> Row:
    """Reads a group's files into a row: images as blobs, texts as columns, and a JSON object's fields as columns."""
    row = Row(index, {_KEY_COLUMN: group.key})
    text_members = _text_members(group)
    column_of_image = _image_columns(group)
    stems_with_long_caption = {
        stem(member.name)
        for member in text_members
        if suffix(member.name) in CAPTION_SUFFIXES and member.info.size > MAX_CAPTION_BYTES
    }
    for member in group.members:
        if member.is_image:
            has_long_caption = stem(member.name) in stems_with_long_caption
            row.values[column_of_image[member.name]] = _read_blob(archive, member, has_long_caption)
        elif member in text_members and member.info.isfile() and member.info.size <= MAX_CAPTION_BYTES:
            text = decode_caption(_read_member(archive, member))
            _add_text(row, group.key, member.name, text, image_columns=set(column_of_image.values()))
    return row


def _add_text(row: Row, key: str, name: str, text: str, image_columns: set[str]) -> None:
    """Adds the text of the file `name` to the row of the group `key`, without taking a column from an image.

    A JSON object gives a column for each of its fields. Any other text gives one, such as "txt" for `001.txt` and "alt"
    for `001.alt.txt`. A caption is also put in `row.captions`.
    """
    ending = suffix(name)
    if ending == ".json":
        taken_columns = {*row.values, *image_columns}
        fields = _json_fields(text.strip())
        row.values.update({column: value for column, value in fields.items() if column not in taken_columns})
        return
    if ending in CAPTION_SUFFIXES:
        row.captions[stem(name)] = text
        ending = ".txt"
    column = field_of(key, name) or ending.removeprefix(".")
    if column in image_columns:
        column += ending
    row.values[column] = text.strip()


def _text_members(group: MemberGroup) -> list[Member]:
    """Returns the group's files that are not images. Of `001.txt` and `001.caption`, only the first is kept."""
    members = [member for member in group.members if not member.is_image]
    stems_and_suffixes = {(stem(member.name), suffix(member.name)) for member in members}

    def gives_way(name: str) -> bool:
        if suffix(name) not in CAPTION_SUFFIXES:
            return False
        preferred_suffixes = CAPTION_SUFFIXES[: CAPTION_SUFFIXES.index(suffix(name))]
        return any((stem(name), preferred) in stems_and_suffixes for preferred in preferred_suffixes)

    return [member for member in members if not gives_way(member.name)]


def _image_columns(group: MemberGroup) -> dict[str, str]:
    """Returns a distinct column for each image, by its name: "mask" for `001.mask.png`, and "image" for `001.png`."""
    column_of_image: dict[str, str] = {}
    for member in group.members:
        if not member.is_image:
            continue
        column = field_of(group.key, member.name) or "image"
        while column in column_of_image.values() or column == _KEY_COLUMN:
            column += "_"
        column_of_image[member.name] = column
    return column_of_image


def _read_blob(archive: tarfile.TarFile, member: Member, has_long_caption: bool) -> Blob:
    """Returns an image's bytes, or an empty blob that says why the image is rejected."""
    if suffix(member.name) in NESTED_SUFFIXES:
        return Blob(b"", member.name, "a container inside a tar is not read; unpack the outer one")
    if has_long_caption:
        return Blob(b"", member.name, CAPTION_TOO_LONG)
    try:
        return Blob(_read_member(archive, member), member.name)
    except Rejected as problem:
        return Blob(b"", member.name, str(problem))


def _read_member(archive: tarfile.TarFile, member: Member) -> bytes:
    """Returns a file's bytes. Raises Rejected if it is too large, or is not a regular file."""
    check_size(member.info.size)
    if member.data is not None:
        return member.data
    file = archive.extractfile(member.info) if member.info.isfile() else None
    if file is None:
        raise Rejected("a link or special file inside a tar; pack it with --dereference --hard-dereference")
    return file.read()


def _json_fields(text: str) -> dict[str, object]:
    """Returns the fields of a JSON object, except one named "image". Any other content becomes the field "json"."""
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError):
        parsed = text
    if not isinstance(parsed, dict):
        return {"json": parsed}
    # A field named "image" would be taken for the row's picture.
    return {name: value for name, value in parsed.items() if name != "image"}
