"""Telling which files of a tar belong together in one row, by their names alone.

A dot in a name may start a WebDataset *field*, as in `001.mask.png`, or be part of an ordinary name, as in
`scan 22.05.png`. The files whose names agree up to the first dot are a *family*, which makes one group or several.
A *stem* is a name without its last suffix.
"""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence, Set
from tarfile import TarInfo
from typing import NamedTuple

from curation_pipeline.images.locations import stem, suffix

RECORD_SUFFIXES = (".cls", ".json")  # of files that describe a whole row
_FIELD_WORD = re.compile(r"[a-z][a-z_-]*\d{0,2}")  # such as "mask" or "view2"
_MAX_IMAGES_PER_GROUP = 1000


class Member(NamedTuple):
    """One file of a tar.

    Attributes:
        name: Its path within the tar.
        is_image: False for a caption, a `.cls` or a `.json` file, and true for all else.
        info: Its header.
        data: Its content, if that was read in passing.
    """

    name: str
    is_image: bool
    info: TarInfo
    data: bytes | None = None


class MemberGroup(NamedTuple):
    """The files that make one row, and the `key` that their names start with. WebDataset calls this a sample."""

    key: str
    members: list[Member]


def family_name(name: str) -> str:
    """Returns a file's path up to the first dot in its name: "a/001" for "a/001.mask.png". A leading dot is kept."""
    folder, base_name = posixpath.split(name)
    return posixpath.join(folder, base_name[:1] + base_name[1:].partition(".")[0])


def field_of(key: str, name: str) -> str:
    """Returns the part of a name between its group's key and its suffix: "mask" for 001.mask.png, "" for 001.png."""
    return stem(name)[len(key) + 1 :]


def group_members(members: Sequence[Member]) -> list[MemberGroup]:
    """Returns the groups that files make, in the order of their first images. Each image is in exactly one."""
    families = defaultdict(list)
    for member in members:
        families[family_name(member.name)].append(member)

    # A field is a word that recurs between families, unlike the "final" of one photo.final.png.
    family_count_by_word: Counter[str] = Counter()
    for key, family in families.items():
        family_count_by_word.update(_field_words(key, family))
    fields = {word for word, count in family_count_by_word.items() if count > 1 or len(families) == 1}

    groups = []
    for key, family in families.items():
        for group in _split_family(key, family, fields):
            groups += _split_repeated_names(group)
    return sorted(groups, key=_position_in_tar)


def _field_words(key: str, family: Iterable[Member]) -> set[str]:
    """Returns the words in the names of a family's images that could be fields."""
    candidates = (field_of(key, member.name) for member in family if member.is_image)
    return set(filter(_FIELD_WORD.fullmatch, candidates))


def _position_in_tar(group: MemberGroup) -> int:
    """Returns the offset of the group's first image, or of its first file if it has no image."""
    first = next((member for member in group.members if member.is_image), group.members[0])
    return first.info.offset


def _split_family(key: str, family: Sequence[Member], fields: Set[str]) -> list[MemberGroup]:
    """Splits a family into the group `key`, which has the images that are its fields, and a group for each other image.

    `fields` are the words that recur in the tar's names, such as "mask".
    """
    image_stems = {stem(member.name) for member in family if member.is_image}
    text_stems = {stem(member.name) for member in family if not member.is_image}
    # There is 001.json or 001.cls.
    has_record = any(stem(member.name) == key and suffix(member.name) in RECORD_SUFFIXES for member in family)
    # There is a text 001.txt but no image 001.jpg, so it must be about images such as 001.0.jpg and 001.1.jpg.
    has_shared_text = key in text_stems and key not in image_stems

    def is_field(image_stem: str) -> bool:
        if len(image_stems) > _MAX_IMAGES_PER_GROUP:
            return False
        if image_stem in text_stems:  # a text of its own makes it a row, unless a record is plainly about it too
            return has_record and has_shared_text
        return has_record or has_shared_text or image_stem[len(key) + 1 :] in fields

    group_key_of_stem = {image_stem: key if is_field(image_stem) else image_stem for image_stem in image_stems}
    group_key_of_stem[key] = key
    members_by_group_key = defaultdict(list)
    for member in family:
        # 001.meta.json and a.jpg.json belong to what their names start with, but `scan 22.07.json` is no field.
        member_stem = stem(member.name)
        while member_stem not in group_key_of_stem and _ends_in_dot_and_word(member_stem):
            member_stem = stem(member_stem)
        members_by_group_key[group_key_of_stem.get(member_stem, member_stem)].append(member)
    return [MemberGroup(group_key, members) for group_key, members in members_by_group_key.items()]


def _ends_in_dot_and_word(name: str) -> bool:
    """Whether what follows the name's last dot starts with a letter."""
    _, ending = posixpath.splitext(name)
    return ending[1:2].isalpha()


def _split_repeated_names(group: MemberGroup) -> list[MemberGroup]:
    """Makes a group for each time that an image's name comes again, as it does in shards that were joined.

    A text that comes more often than any image replaces the earlier one.
    """
    image_names = [member.name for member in group.members if member.is_image]
    counted_names = image_names or [member.name for member in group.members]
    group_count = max(Counter(counted_names).values())

    members_by_name_per_group = [dict[str, Member]() for _ in range(group_count)]
    times_seen: Counter[str] = Counter()
    for member in group.members:
        index = min(times_seen[member.name], group_count - 1)
        members_by_name_per_group[index][member.name] = member
        times_seen[member.name] += 1
    return [MemberGroup(group.key, list(members.values())) for members in members_by_name_per_group]
