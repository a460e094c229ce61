"""Walking a tar's headers. Names are only ever labels: nothing is unpacked."""

import copy
import posixpath
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from itertools import groupby, islice

from curation_pipeline.images.captions import CAPTION_SUFFIXES
from curation_pipeline.images.containers.tar_grouping import (
    RECORD_SUFFIXES,
    Member,
    MemberGroup,
    family_name,
    group_members,
)
from curation_pipeline.images.file_checks import IMAGE_SUFFIXES, MAX_FILE_BYTES, looks_like_image
from curation_pipeline.images.locations import is_system_litter, lacks_version, open_location, quick_stamp_of, suffix
from curation_pipeline.images.remote import is_url

NESTED_SUFFIXES = (".tar", ".parquet")
_TEXT_SUFFIXES = (*CAPTION_SUFFIXES, *RECORD_SUFFIXES)
_SAMPLES_THAT_SHOW_ORDER, _MOST_FILES_IN_SAMPLE = 8, 32


@contextmanager
def open_tar(location: str) -> Iterator[tarfile.TarFile]:
    with open_location(location) as stream, tarfile.open(fileobj=stream, mode="r:*") as archive:
        yield archive


def indexed_samples(location: str) -> list[MemberGroup] | None:
    """All of a tar's samples. None for a remote WebDataset shard, which is not fetched twice to learn its order."""
    stamp = quick_stamp_of(location)
    return _index(location, object() if lacks_version(stamp) else stamp)


def passing_samples(archive: tarfile.TarFile) -> Iterator[MemberGroup]:
    """The samples that neighbours make, with their contents."""
    for _, family in groupby(_members(archive, with_data=True), lambda member: family_name(member.name)):
        yield from group_members(list(family))


@lru_cache(2)  # readers come back to a tar for each batch of its images
def _index(location: str, stamp: object) -> list[MemberGroup] | None:
    with open_tar(location) as archive:
        families = (list(own) for _, own in groupby(_members(archive), lambda member: family_name(member.name)))
        first = list(islice(families, _SAMPLES_THAT_SHOW_ORDER))
        if is_url(location) and len(first) == _SAMPLES_THAT_SHOW_ORDER and all(map(_is_described_image, first)):
            return None
        members = [member for own in (first, families) for family in own for member in family]
    files = {posixpath.normpath(member.name): member.info for member in members if member.info.isfile()}
    samples = group_members([_followed(member, files) for member in members])
    # As in a folder, a caption without an image is nothing.
    return [own for own in samples if any(suffix(member.name) not in CAPTION_SUFFIXES for member in own.members)]


def _is_described_image(family: list[Member]) -> bool:
    return {member.is_image for member in family} == {True, False} and len(family) <= _MOST_FILES_IN_SAMPLE


def _members(archive: tarfile.TarFile, *, with_data: bool = False) -> Iterator[Member]:
    while (info := archive.next()) is not None:
        archive.members.clear()  # type: ignore[attr-defined]  # or it keeps every header
        name = _printable(info.name)
        if info.isdir() or is_system_litter(name):
            continue
        file, ending = archive.extractfile(info) if info.isfile() else None, suffix(name)
        is_text = ending in _TEXT_SUFFIXES
        start = file.read(16) if file and not is_text and ending not in IMAGE_SUFFIXES else b""
        if is_text or ending in IMAGE_SUFFIXES or ending in NESTED_SUFFIXES or looks_like_image(start):
            data = start + file.read() if with_data and file and info.size <= MAX_FILE_BYTES else None
            yield Member(name, not is_text, info, data)
    _require_end_marker(archive)


def _printable(name: str) -> str:
    return name.removeprefix("./").encode(errors="replace").decode()


def _followed(member: Member, files: Mapping[str, tarfile.TarInfo]) -> Member:
    """A link to a file in the tar gets that file's content, and keeps its own place."""
    if not (member.info.islnk() or member.info.issym()):
        return member
    folder = posixpath.dirname(member.name) if member.info.issym() else ""
    if (target := files.get(posixpath.normpath(posixpath.join(folder, _printable(member.info.linkname))))) is None:
        return member
    info = copy.copy(target)
    info.offset = member.info.offset
    return member._replace(info=info)


def _require_end_marker(archive: tarfile.TarFile) -> None:
    """tarfile takes a cut or a damaged header between two members for the end."""
    assert archive.fileobj is not None
    if archive.fileobj.tell() != archive.offset + tarfile.BLOCKSIZE or archive.fileobj.read(512).strip(b"\0"):
        raise EOFError("it is cut off or damaged")
