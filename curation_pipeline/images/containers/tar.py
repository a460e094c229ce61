"""Tar files: a folder that was packed in any order, or a WebDataset shard. Each sample is a row."""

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

from curation_pipeline.core.errors import InputError, Rejected, first_line
from curation_pipeline.core.text import decode_text
from curation_pipeline.images.captions import CAPTION_SUFFIXES, MAX_CAPTION_BYTES
from curation_pipeline.images.containers.base import Blob, Row, WantedRows
from curation_pipeline.images.containers.tar_grouping import Member, MemberGroup, field_of
from curation_pipeline.images.containers.tar_index import NESTED_SUFFIXES, indexed_samples, open_tar, passing_samples
from curation_pipeline.images.file_checks import check_size
from curation_pipeline.images.locations import stem, suffix
from curation_pipeline.images.remote import is_url


def read_rows(location: str, wanted: WantedRows | None) -> Iterator[Row]:
    try:
        samples = indexed_samples(location)
        read = [own for index, own in enumerate(samples or ()) if wanted is None or index in wanted]
        with _open_for(location, read) as archive:
            for index, sample in enumerate(passing_samples(archive) if samples is None else samples):
                is_wanted = wanted is None or index in wanted
                yield _row(index, sample, archive) if is_wanted else Row(index, {"__key__": sample.key})
    except (OSError, EOFError, zlib.error, tarfile.TarError) as error:
        raise InputError(f"{location} is not a whole tar file: {first_line(error)}. Replace or remove it.") from None


@contextmanager
def _open_for(location: str, samples: Sequence[MemberGroup]) -> Iterator[tarfile.TarFile]:
    """Going back in a compressed or remote tar reads it again, so one that is out of order is read from a copy."""
    offsets = (member.info.offset_data for sample in samples for member in sample.members)
    with open_tar(location) as archive:
        assert archive.fileobj is not None
        is_plain = not is_url(location) and isinstance(archive.fileobj, io.BufferedReader)
        if is_plain or all(first < second for first, second in pairwise(offsets)):
            yield archive
            return
        with tempfile.TemporaryFile() as copy:
            archive.fileobj.seek(0)
            shutil.copyfileobj(cast(BinaryIO, archive.fileobj), copy)
            copy.seek(0)
            with tarfile.open(fileobj=copy, mode="r:") as copied:
                yield copied


def _row(index: int, sample: MemberGroup, archive: tarfile.TarFile) -> Row:
    row, texts = Row(index, {"__key__": sample.key}), _texts(sample)
    columns = _image_columns(sample)
    too_long = {stem(m.name) for m in texts if suffix(m.name) in CAPTION_SUFFIXES and m.info.size > MAX_CAPTION_BYTES}
    for member in sample.members:
        if member.is_image:
            row.values[columns[member.name]] = _blob(archive, member, stem(member.name) in too_long)
        elif member in texts and member.info.isfile() and member.info.size <= MAX_CAPTION_BYTES:
            whole_text = decode_text(_read(archive, member), errors="replace").text
            text = whole_text.strip()
            ending = suffix(member.name)
            if ending in CAPTION_SUFFIXES:
                row.captions[stem(member.name)] = whole_text
                ending = ".txt"
            if ending == ".json":
                taken = {*row.values, *columns.values()}
                row.values.update({key: value for key, value in _fields(text).items() if key not in taken})
            else:
                column = field_of(sample.key, member.name) or ending[1:]
                row.values[column + ending * (column in columns.values())] = text
    return row


def _texts(sample: MemberGroup) -> list[Member]:
    """All but a caption file that gives way to another for the same image."""
    texts = [member for member in sample.members if not member.is_image]
    present = {(stem(member.name), suffix(member.name)) for member in texts}

    def gives_way(name: str) -> bool:
        before = CAPTION_SUFFIXES[: CAPTION_SUFFIXES.index(suffix(name))] if suffix(name) in CAPTION_SUFFIXES else ()
        return any((stem(name), ending) in present for ending in before)

    return [member for member in texts if not gives_way(member.name)]


def _image_columns(sample: MemberGroup) -> dict[str, str]:
    """By the image's name. No other value may take one of these columns."""
    columns: dict[str, str] = {}
    for name in (member.name for member in sample.members if member.is_image):
        column = field_of(sample.key, name) or "image"
        while column in columns.values() or column == "__key__":
            column += "_"
        columns[name] = column
    return columns


def _blob(archive: tarfile.TarFile, member: Member, caption_is_too_long: bool) -> Blob:
    try:
        if suffix(member.name) in NESTED_SUFFIXES:
            raise Rejected("a container inside a tar is not read; unpack the outer one")
        if caption_is_too_long:
            raise Rejected(f"its caption file is over the limit of {MAX_CAPTION_BYTES:,} bytes")
        return Blob(_read(archive, member), member.name)
    except Rejected as problem:
        return Blob(b"", member.name, str(problem))


def _read(archive: tarfile.TarFile, member: Member) -> bytes:
    check_size(member.info.size)
    if member.data is not None:
        return member.data
    file = archive.extractfile(member.info) if member.info.isfile() else None
    if file is None:
        raise Rejected("a link or special file inside a tar; pack it with --dereference --hard-dereference")
    return file.read()


def _fields(text: str) -> dict[str, object]:
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError):
        parsed = text
    # A field named "image" would be taken for the row's picture.
    return {k: v for k, v in parsed.items() if k != "image"} if isinstance(parsed, dict) else {"json": parsed}
