"""Walking a tar's headers to find the groups of files that make its rows.

Names are only ever labels: nothing is unpacked to disk. A *family* is the files whose names agree up to the first dot.
A *group* is the files of one row, such as `001.jpg` and `001.txt`: a whole family, or a part of one.
"""

import copy
import posixpath
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain, groupby, islice

from curation_pipeline.images.captions import CAPTION_SUFFIXES
from curation_pipeline.images.containers.tar_grouping import (
    RECORD_SUFFIXES,
    Member,
    MemberGroup,
    family_name,
    group_members,
)
from curation_pipeline.images.file_checks import IMAGE_SUFFIXES, MAX_FILE_BYTES, SIGNATURE_BYTES, looks_like_image
from curation_pipeline.images.locations import is_system_litter, lacks_version, open_location, quick_stamp_of, suffix
from curation_pipeline.images.remote import is_url

NESTED_SUFFIXES = (".tar", ".parquet")  # of containers within a tar, which are listed as rejected images
_TEXT_SUFFIXES = (*CAPTION_SUFFIXES, *RECORD_SUFFIXES)
# A remote tar is taken for a WebDataset shard if it starts with this many small families of an image and a text.
_FAMILIES_THAT_SHOW_A_SHARD = 8
_MAX_FILES_PER_SHARD_FAMILY = 32


@contextmanager
def open_tar(location: str) -> Iterator[tarfile.TarFile]:
    """Opens the tar at a path or URL for reading, whether it is compressed or not."""
    with open_location(location) as stream, tarfile.open(fileobj=stream, mode="r:*") as archive:
        yield archive


def indexed_groups(location: str) -> list[MemberGroup] | None:
    """Returns all of a tar's groups of files, from one pass over its headers, wherever in it their files lie.

    Returns None for a remote tar that starts like a WebDataset shard. The files of each of its groups lie together, so
    `streamed_groups` can read it without fetching it twice. Raises EOFError if the tar is cut off.
    """
    stamp = quick_stamp_of(location)
    # The stamp is the file's size and its time or version. Where a server gives only the size, a change could go
    # unseen, so that file gets a key that equals no other, and is always walked again.
    return _cached_groups(location, object() if lacks_version(stamp) else stamp)


def streamed_groups(archive: tarfile.TarFile) -> Iterator[MemberGroup]:
    """Yields the groups that neighbouring files make, with their contents, in a single pass over the tar."""
    for family in _neighbouring_families(_walk_members(archive, with_data=True)):
        yield from group_members(family)


@lru_cache(2)  # readers come back to a tar for each batch of its images
def _cached_groups(location: str, stamp: object) -> list[MemberGroup] | None:
    """Does the work of `indexed_groups`. The `stamp` serves only as a part of the cache's key."""
    with open_tar(location) as archive:
        families = _neighbouring_families(_walk_members(archive))
        first_families = list(islice(families, _FAMILIES_THAT_SHOW_A_SHARD))
        if is_url(location) and _starts_like_a_shard(first_families):
            return None
        members = list(chain(*first_families, chain.from_iterable(families)))
    regular_files = {posixpath.normpath(member.name): member.info for member in members if member.info.isfile()}
    groups = group_members([_follow_link(member, regular_files) for member in members])
    # As in a folder, a caption without an image is nothing.
    return [group for group in groups if not _has_only_captions(group)]


def _neighbouring_families(members: Iterable[Member]) -> Iterator[list[Member]]:
    """Yields each run of consecutive files that are of one family."""
    for _, family in groupby(members, lambda member: family_name(member.name)):
        yield list(family)


def _starts_like_a_shard(first_families: list[list[Member]]) -> bool:
    return len(first_families) == _FAMILIES_THAT_SHOW_A_SHARD and all(map(_is_image_with_text, first_families))


def _is_image_with_text(family: list[Member]) -> bool:
    """Whether a family is like a WebDataset sample: at most 32 files, with an image and a text among them."""
    has_image = any(member.is_image for member in family)
    has_text = any(not member.is_image for member in family)
    return has_image and has_text and len(family) <= _MAX_FILES_PER_SHARD_FAMILY


def _has_only_captions(group: MemberGroup) -> bool:
    return all(suffix(member.name) in CAPTION_SUFFIXES for member in group.members)


def _walk_members(archive: tarfile.TarFile, *, with_data: bool = False) -> Iterator[Member]:
    """Yields the tar's images, texts and nested containers, and skips all else. `with_data` reads their contents too.

    A file with an unknown suffix is an image if its first bytes say so.
    """
    while (info := archive.next()) is not None:
        archive.members.clear()  # type: ignore[attr-defined]  # or tarfile keeps every header
        name = _clean_name(info.name)
        if info.isdir() or is_system_litter(name):
            continue
        file = archive.extractfile(info) if info.isfile() else None
        ending = suffix(name)
        is_text = ending in _TEXT_SUFFIXES
        has_known_suffix = is_text or ending in IMAGE_SUFFIXES
        first_bytes = file.read(SIGNATURE_BYTES) if file and not has_known_suffix else b""
        if not (has_known_suffix or ending in NESTED_SUFFIXES or looks_like_image(first_bytes)):
            continue
        data = None
        if with_data and file and info.size <= MAX_FILE_BYTES:
            data = first_bytes + file.read()
        yield Member(name, not is_text, info, data)
    _require_end_marker(archive)


def _clean_name(name: str) -> str:
    """Returns the name without a leading "./", and with "?" for bytes that are not UTF-8."""
    return name.removeprefix("./").encode(errors="replace").decode()


def _follow_link(member: Member, regular_files: Mapping[str, tarfile.TarInfo]) -> Member:
    """Gives a link to one of the tar's `regular_files` that file's content. It keeps its own name and position."""
    if not (member.info.islnk() or member.info.issym()):
        return member
    # A symbolic link starts from its own folder, and a hard link from the top of the tar.
    folder = posixpath.dirname(member.name) if member.info.issym() else ""
    target_name = posixpath.normpath(posixpath.join(folder, _clean_name(member.info.linkname)))
    if target_name not in regular_files:
        return member
    info = copy.copy(regular_files[target_name])
    info.offset = member.info.offset
    return member._replace(info=info)


def _require_end_marker(archive: tarfile.TarFile) -> None:
    """Raises EOFError unless the walk ended at blocks of zeros. tarfile takes a cut or a bad header for the end too."""
    assert archive.fileobj is not None
    has_read_whole_block = archive.fileobj.tell() == archive.offset + tarfile.BLOCKSIZE
    if not has_read_whole_block or archive.fileobj.read(tarfile.BLOCKSIZE).strip(b"\0"):
        raise EOFError("it is cut off or damaged")
