"""Which of a Label Studio task's images an answer is about.

An export does not hold the labelling configuration, and the order of a task's fields is the database's or the importing
file's. So only names are trusted: those in `columns`, those that an answer gives as `to_name`, and the fields' own.
"""

import html
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from curation_pipeline.core.errors import Rejected
from curation_pipeline.feedback.formats.label_studio.annotations import Answer
from curation_pipeline.feedback.kinds.base import COMMON_ROLES
from curation_pipeline.feedback.names.addresses import address_of
from curation_pipeline.feedback.texts import as_text
from curation_pipeline.images.file_checks import IMAGE_SUFFIXES
from curation_pipeline.images.locations import suffix

IMAGE_ROLES = ("image", "image_a", "image_b", "images")
_IMG_SOURCE = re.compile(r"""<img\b[^>]*?\ssrc\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s>]+))""", re.IGNORECASE)


class Untold(Rejected):
    """The export does not show which images are meant, so the project file has to."""


def plain(name: object) -> str:
    """`Image 1` and `image_1` are one name."""
    return re.sub(r"[\W_]+", "", str(name).casefold())


class TaskImages:
    """`columns` maps roles to fields. Its methods raise Rejected."""

    def __init__(self, data: Mapping[str, Any], columns: Mapping[str, str]) -> None:
        self._data = data
        self.is_ours = bool(data.get("image_ids"))  # tasks that were exported here name their images by id
        named = {role: name for role, name in columns.items() if role in IMAGE_ROLES and (name != role or name in data)}
        self._columns = {} if self.is_ours else named

    @cached_property
    def fields(self) -> dict[str, list[Any]]:
        """The images of each field that has some, in the order of the fields' names."""
        if self.is_ours:
            return {"image_ids": list(self._data["image_ids"])}
        named = set(map(plain, self._columns.values()))
        found = {key: _images(self._data[key], plain(key) in named) for key in sorted(self._data)}
        found = {key: own for key, own in found.items() if own and (key not in COMMON_ROLES or plain(key) in named)}
        # A URL need not have a suffix.
        return found or {key: [own] for key, own in sorted(self._data.items()) if key == "image" or _is_url(own)}

    @property
    def count(self) -> int:
        return sum(map(len, self.fields.values()))

    def is_about_one(self, answer: Answer) -> bool:
        """Whether `Choices` classify an image, and do not pick among several."""
        has_main = "image" in self._columns or (not self._columns and len(self.fields.get("image", ())) == 1)
        return answer.item is not None or self.count < 2 or (has_main and self.field_named(answer.value) is None)

    def field_named(self, name: object) -> str | None:
        fitting = [key for key in self.fields if plain(key) == plain(name)]
        return str(name) if name in fitting else fitting[0] if len(fitting) == 1 else None

    def one(self, answer: Answer) -> Any:
        images = self.fields[self._field("image" if answer.item is None else "images", answer)]
        if answer.item is None and len(images) > 1:
            raise Rejected(f"'{answer.control}' has one answer for {len(images)} images")
        if not 0 <= (answer.item or 0) < len(images):
            raise Rejected(f"'{answer.control}' is about image {answer.item}, but the task has {len(images)}")
        return images[answer.item or 0]

    def pair(self, answer: Answer) -> dict[str, Any]:
        """Returns `image_a`, `image_b` and `winner`."""
        chosen = self.field_named(answer.value) if answer.form == "choices" else None
        sides = self._sides(answer) or (list(self.fields) if chosen or len(self.fields) < 2 else None)
        if sides is None:
            raise Untold(
                f"does not show which of the fields {', '.join(self.fields)} was on the left for '{answer.control}'. "
                "Look it up in the labelling configuration, where the first name in a Pairwise's toName is the left "
                "one. Then add 'columns: {image_a: <left field>, image_b: <right field>}'"
            )
        if len(images := [image for key in sides for image in self.fields[key]]) != 2:
            raise Rejected(f"'{answer.control}' compares two images, but the task has {len(images)}")
        winner = "ab"[sides.index(chosen)] if chosen in sides and len(sides) == 2 else answer.value
        return {"image_a": images[0], "image_b": images[1], "winner": winner}

    def choice(self, answer: Answer) -> dict[str, Any]:
        """Returns `images` and `winner`."""
        given = answer.value if isinstance(answer.value, list) else [answer.value]
        chosen = [key for key in map(self.field_named, given) if key]
        if len(chosen) == len(given) and self.count == len(self.fields):
            images = [own[0] for own in self.fields.values()]
            return {"images": images, "winner": [list(self.fields).index(key) for key in chosen]}
        if self.count == len(self.fields) > 1 and not str(given[0]).isdecimal():
            raise Rejected(f"the choice {str(answer.value)[:60]!r} is none of the fields {', '.join(self.fields)}")
        return {"images": self.fields[self._field("images", answer)], "winner": answer.value}

    def ranking(self, answer: Answer) -> dict[str, Any]:
        """Returns `images` and `ranks`."""
        order, key = self._order(answer), self._field("images", answer)
        images, ids = self.fields[key], self._ids(key)
        if self.is_ours:
            order = [own.removeprefix("image_") for own in order]
        elif set(order) <= set(images):
            ids = images
        if len(ids) != len(images) or sorted(order) != sorted(set(ids)) or len(order) != len(ids):
            raise Rejected(f"the items that '{answer.control}' ranks are not the task's {len(images)} images")
        return {"images": images, "ranks": [order.index(own) + 1 for own in ids]}

    def is_untouched(self, answer: Answer) -> bool:
        """Whether a Ranker is as it was shown. It submits its order even if nobody has moved an item."""
        key = "items" if self.is_ours else self._field("images", answer)
        return self._order(answer) == (self._ids(key) if key in self._data else self._ids("image_ids"))

    def _order(self, answer: Answer) -> list[str]:
        lists = list(answer.value.values()) if isinstance(answer.value, dict) else [answer.value]
        if len(lists) != 1 or not isinstance(lists[0], list):
            raise Rejected(f"'{answer.control}' sorts into buckets, and the export does not hold their order")
        return [as_text(item.get("id") if isinstance(item, dict) else item) for item in lists[0]]

    def _ids(self, key: str) -> list[str]:
        items = enumerate(self._data[key] if isinstance(self._data[key], list) else [None])
        return [as_text(item.get("id", number) if isinstance(item, dict) else number) for number, item in items]

    def _field(self, role: str, answer: Answer) -> str:
        if role in self._columns:
            return self._named_in_columns(role)
        if not self.fields:
            raise Rejected("the task's data names no image file. Name its field, as in 'columns: {image: <field>}'")
        fitting = [key for key, own in self.fields.items() if (len(own) > 1) == (role == "images")]
        only = list(self.fields) if len(self.fields) == 1 else fitting if role == "images" else []
        if len(only) == 1:
            return only[0]
        if key := next((key for key in map(self.field_named, (answer.about, role)) if key in fitting), None):
            return key
        if role == "images" and not fitting:
            raise Untold(
                f"does not show in which order the fields {', '.join(self.fields)} stood for '{answer.control}'. "
                "Give each choice the name of its image's field"
            )
        raise Untold(
            f"does not show which of the fields {', '.join(self.fields)} '{answer.control}' is about. "
            f"Add 'columns: {{{role}: <field>}}'"
        )

    def _named_in_columns(self, role: str) -> str:
        if key := self.field_named(self._columns[role]):
            return key
        raise Rejected(f"the task has no image in '{self._columns[role]}'")

    def _sides(self, answer: Answer) -> list[str] | None:
        """The left and the right field, where something names them."""
        named = {role: self._named_in_columns(role) for role in ("image_a", "image_b") if role in self._columns}
        others = [key for key in self.fields if key not in named.values()]
        if len(named) == 2 or (named and len(others) == 1):
            return [named.get(role) or others[0] for role in ("image_a", "image_b")]
        if "images" in self._columns:
            return [self._named_in_columns("images")]
        if len(tags := answer.about.split(",")) == 2:
            keys = [key for key in map(self.field_named, tags) if key]
            if len(set(keys)) == 2:
                return keys
        # The fields' own names count, unless the tags that showed them may have been in another order.
        left, right = ([key for key in self.fields if _has_word(key, side)] for side in ("left", "right"))
        if len(left) == len(right) == 1 and left != right and not (len(tags) == 2 and _has_word(tags[0], "right")):
            return left + right
        keys = [key for key in map(self.field_named, ("image_a", "image_b")) if key]
        return keys if len(keys) == 2 and len(tags) < 2 else None


def _has_word(name: str, word: str) -> bool:
    return word in map(str.lower, re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name))


def _is_url(value: Any) -> bool:
    return isinstance(value, str) and address_of(value) is not None


def _images(value: Any, is_named: bool) -> list[Any]:
    """The images in a field's value. In one that `columns` names, any text is an image's name."""
    if isinstance(value, list):
        return [image for item in value for image in _images(item, is_named)]
    if isinstance(value, dict):  # an item of a List, whose title may well be a file's name too
        shown = _images(value.get("html"), False)
        rest = (own for key, own in value.items() if key not in ("id", "title"))
        return (shown or _images(list(rest), False) or _images(list(value.values()), False))[:1]
    if not isinstance(value, str):
        return [value] if is_named and value is not None else []
    if sources := _IMG_SOURCE.findall(value):
        return [html.unescape("".join(source)) for source in sources]
    address = address_of(value)
    return [value] if (is_named and value) or suffix(value) in IMAGE_SUFFIXES or (address and address.is_image) else []
