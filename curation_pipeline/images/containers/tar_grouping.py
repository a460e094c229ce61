"""Which files of a tar belong together, by their names alone.

A dot in a name may start a WebDataset field, as in `001.mask.png`, or be part of an ordinary name, as in
`scan 22.05.png`. The files whose names agree up to the first dot are a *family*, which gives one sample or several.
"""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from tarfile import TarInfo
from typing import NamedTuple

from curation_pipeline.images.locations import stem, suffix

RECORD_SUFFIXES = (".cls", ".json")
_WORD = re.compile(r"[a-z][a-z_-]*\d{0,2}")
_MOST_IN_SAMPLE = 1000


class Member(NamedTuple):
    name: str
    is_image: bool
    info: TarInfo
    data: bytes | None = None  # if it was read as it went by


class MemberGroup(NamedTuple):
    key: str
    members: list[Member]


def family_name(name: str) -> str:
    folder, base = posixpath.split(name)
    return posixpath.join(folder, base[:1] + base[1:].partition(".")[0])


def group_members(members: Sequence[Member]) -> list[MemberGroup]:
    """Returns the samples in the order of their first images. Each image is in exactly one."""
    families = defaultdict(list)
    for member in members:
        families[family_name(member.name)].append(member)
    # A field is a word that recurs, unlike the "final" of one photo.final.png.
    words = Counter(word for key, own in families.items() for word in _words(key, own))
    fields = {word for word, count in words.items() if count > 1 or len(families) == 1}
    samples = [copy for key, own in families.items() for sample in _split(key, own, fields) for copy in _copies(sample)]
    return sorted(samples, key=lambda own: next((m for m in own.members if m.is_image), own.members[0]).info.offset)


def field_of(key: str, name: str) -> str:
    """Returns "mask" for 001.mask.png in the sample 001, and nothing for 001.png."""
    return stem(name)[len(key) + 1 :]


def _words(key: str, family: Iterable[Member]) -> set[str]:
    return set(filter(_WORD.fullmatch, (field_of(key, member.name) for member in family if member.is_image)))


def _split(key: str, family: Sequence[Member], fields: Set[str]) -> Iterator[MemberGroup]:
    images = {stem(member.name) for member in family if member.is_image}
    described = {stem(member.name) for member in family if not member.is_image}
    has_record = any(stem(member.name) == key and suffix(member.name) in RECORD_SUFFIXES for member in family)
    is_about_others = key in described and key not in images

    def is_field(image: str) -> bool:
        if len(images) > _MOST_IN_SAMPLE:
            return False
        if image in described:
            return has_record and is_about_others
        return has_record or is_about_others or image[len(key) + 1 :] in fields

    owners = {image: key if is_field(image) else image for image in images} | {key: key}
    samples = defaultdict(list)
    for member in family:
        # 001.meta.json and a.jpg.json belong to what their names start with, but `scan 22.07.json` is no field.
        name = stem(member.name)
        while name not in owners and posixpath.splitext(name)[1][1:2].isalpha():
            name = stem(name)
        samples[owners.get(name, name)].append(member)
    return (MemberGroup(*own) for own in samples.items())


def _copies(sample: MemberGroup) -> list[MemberGroup]:
    """In shards that were joined, a name comes again as another sample. A text alone replaces the earlier one."""
    count = max(Counter(member.name for member in sample.members if member.is_image).values(), default=0)
    count = count or max(Counter(member.name for member in sample.members).values())
    copies, seen = [dict[str, Member]() for _ in range(count)], Counter[str]()
    for member in sample.members:
        copies[min(seen[member.name], count - 1)][member.name] = member
        seen[member.name] += 1
    return [MemberGroup(sample.key, list(own.values())) for own in copies]
