"""Works out which of a Label Studio task's images an answer is about.

A task's `data` has named *fields*, some of which hold images. An export does not hold the labelling configuration, and
the order of the fields is the database's or the importing file's. So only names are trusted: those in the project
file's `columns`, those that an answer gives as `to_name`, and the fields' own.

An *answer* is what one *control*, an input such as `Choices` or `Ranker`, was given. Its `to_name` names the page's
tags that it is about, and its `item` is the position of its image, if the control is repeated for each in a list. A
*role* is a value that a judgement needs, such as `image_a` or `winner`.
"""

import html
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from curation_pipeline.errors import Rejected
from curation_pipeline.feedback.formats.label_studio.annotations import Answer
from curation_pipeline.feedback.kinds.base import COMMON_ROLES
from curation_pipeline.feedback.names.addresses import address_of
from curation_pipeline.feedback.texts import as_text
from curation_pipeline.images.file_checks import IMAGE_SUFFIXES
from curation_pipeline.images.locations import suffix

IMAGE_ROLES = ("image", "image_a", "image_b", "images")
_IMG_SOURCE = re.compile(r"""<img\b[^>]*?\ssrc\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s>]+))""", re.IGNORECASE)


class AmbiguousImages(Rejected):
    """The export does not show which images are meant, so the project file has to.

    The message has no subject, as in "does not show ...". The caller puts "the export" before it.
    """


def normalise_field_name(name: object) -> str:
    """Returns only a name's letters and digits, in lower case, so that `Image 1` and `image_1` are one name."""
    return re.sub(r"[\W_]+", "", str(name).casefold())


class TaskImages:
    """The images of one task. The methods that read an answer raise Rejected if it does not fit them.

    Args:
        data: The task's fields.
        columns: The project file's `columns` for this export, which may name the field for a role such as `image_a`.

    Attributes:
        was_exported_here: Whether this pipeline made the task. Such a task names its images by their ids.
    """

    def __init__(self, data: Mapping[str, Any], columns: Mapping[str, str]) -> None:
        self._data = data
        self.was_exported_here = bool(data.get("image_ids"))
        self._field_by_role: dict[str, str] = {}
        if not self.was_exported_here:
            # `image: image` says nothing about a task that has no such field.
            self._field_by_role = {
                role: field
                for role, field in columns.items()
                if role in IMAGE_ROLES and (field != role or field in data)
            }

    @cached_property
    def fields(self) -> dict[str, list[Any]]:
        """The images of each field that has some, in the order of the fields' names."""
        if self.was_exported_here:
            return {"image_ids": list(self._data["image_ids"])}
        named_in_columns = set(map(normalise_field_name, self._field_by_role.values()))
        fields = {}
        for field, value in sorted(self._data.items()):
            is_named = normalise_field_name(field) in named_in_columns
            images = _images_in(value, is_named)
            if images and (is_named or field not in COMMON_ROLES):  # a prompt may end in ".png"
                fields[field] = images
        if fields:
            return fields
        # A URL need not have a suffix.
        return {field: [value] for field, value in sorted(self._data.items()) if field == "image" or _is_url(value)}

    @property
    def count(self) -> int:
        """How many images the task has."""
        return sum(map(len, self.fields.values()))

    def field_named(self, name: object) -> str | None:
        """Returns the field of images that has this name, or the only one whose name is spelled alike."""
        alike = [field for field in self.fields if normalise_field_name(field) == normalise_field_name(name)]
        if name in alike:
            return str(name)
        return alike[0] if len(alike) == 1 else None

    def is_about_one_image(self, answer: Answer) -> bool:
        """Whether a `Choices` classifies an image, and does not pick among several."""
        if answer.item is not None or self.count < 2:
            return True
        if self._field_by_role:
            has_main_image = "image" in self._field_by_role
        else:
            has_main_image = len(self.fields.get("image", ())) == 1
        return has_main_image and self.field_named(answer.value) is None

    def single_image(self, answer: Answer) -> Any:
        """Returns the one image that a rating, a class or a mask is about."""
        images = self.fields[self._field_for("image" if answer.item is None else "images", answer)]
        if answer.item is None and len(images) > 1:
            raise Rejected(f"'{answer.control}' has one answer for {len(images)} images")
        position = answer.item or 0
        if not 0 <= position < len(images):
            raise Rejected(f"'{answer.control}' is about image {answer.item}, but the task has {len(images)}")
        return images[position]

    def pair_roles(self, answer: Answer) -> dict[str, Any]:
        """Returns `image_a`, `image_b` and `winner` for a comparison of two images."""
        chosen_field = self.field_named(answer.value) if answer.form == "choices" else None
        sides = self._left_and_right_fields(answer)
        if sides is None:
            # The fields' order does not matter if the answer names one, or if both images are in one list.
            if not chosen_field and len(self.fields) > 1:
                raise AmbiguousImages(
                    f"does not show which of the fields {', '.join(self.fields)} was on the left for "
                    f"'{answer.control}'. Look it up in the labelling configuration, where the first name in a "
                    "Pairwise's toName is the left one. Then add 'columns: {image_a: <left field>, image_b: <right "
                    "field>}'"
                )
            sides = list(self.fields)
        images = [image for field in sides for image in self.fields[field]]
        if len(images) != 2:
            raise Rejected(f"'{answer.control}' compares two images, but the task has {len(images)}")
        winner = answer.value
        if len(sides) == 2 and chosen_field in sides:
            winner = "a" if chosen_field == sides[0] else "b"
        return {"image_a": images[0], "image_b": images[1], "winner": winner}

    def choice_roles(self, answer: Answer) -> dict[str, Any]:
        """Returns `images` and `winner` for a pick among several. A choice names a field, or a position in a list."""
        choices = answer.value if isinstance(answer.value, list) else [answer.value]
        chosen_fields = [field for field in map(self.field_named, choices) if field]
        has_one_image_per_field = self.count == len(self.fields)
        if has_one_image_per_field and len(chosen_fields) == len(choices):
            winners = [list(self.fields).index(field) for field in chosen_fields]
            return {"images": [images[0] for images in self.fields.values()], "winner": winners}
        if has_one_image_per_field and self.count > 1 and not str(choices[0]).isdecimal():
            raise Rejected(f"the choice {str(answer.value)[:60]!r} is none of the fields {', '.join(self.fields)}")
        return {"images": self.fields[self._field_for("images", answer)], "winner": answer.value}

    def ranking_roles(self, answer: Answer) -> dict[str, Any]:
        """Returns `images` and `ranks`, from 1, for the order in which a `Ranker` was left."""
        order = _ranked_ids(answer)
        field = self._field_for("images", answer)
        images = self.fields[field]
        item_ids = self._item_ids(field)
        if self.was_exported_here:
            order = [item_id.removeprefix("image_") for item_id in order]
        elif set(order) <= set(images):  # items that are plain URLs are their own ids
            item_ids = images
        ranks_each_item_once = len(order) == len(item_ids) and sorted(order) == sorted(set(item_ids))
        if len(item_ids) != len(images) or not ranks_each_item_once:
            raise Rejected(f"the items that '{answer.control}' ranks are not the task's {len(images)} images")
        return {"images": images, "ranks": [order.index(item_id) + 1 for item_id in item_ids]}

    def is_ranker_untouched(self, answer: Answer) -> bool:
        """Whether a `Ranker` is as it was shown. It submits its order even if nobody has moved an item."""
        field = "items" if self.was_exported_here else self._field_for("images", answer)
        return _ranked_ids(answer) == self._item_ids(field if field in self._data else "image_ids")

    def _item_ids(self, field: str) -> list[str]:
        """Returns the id of each item in a field that is a list. An item without one has its position."""
        items = self._data[field] if isinstance(self._data[field], list) else [None]
        return [as_text(item.get("id", at) if isinstance(item, dict) else at) for at, item in enumerate(items)]

    def _field_for(self, role: str, answer: Answer) -> str:
        """Returns the field that holds an answer's "image" or its list of "images".

        That is the one that `columns` names, else the only one that can, else the one that the answer's `to_name` or
        the role itself names.
        """
        if role in self._field_by_role:
            return self._field_in_columns(role)
        if not self.fields:
            raise Rejected("the task's data names no image file. Name its field, as in 'columns: {image: <field>}'")
        if len(self.fields) == 1:
            return next(iter(self.fields))
        wants_list = role == "images"
        suitable = [field for field, images in self.fields.items() if (len(images) > 1) == wants_list]
        if wants_list and len(suitable) == 1:
            return suitable[0]
        for field in map(self.field_named, (answer.to_name, role)):
            if field and field in suitable:
                return field
        if wants_list and not suitable:
            raise AmbiguousImages(
                f"does not show in which order the fields {', '.join(self.fields)} stood for '{answer.control}'. "
                "Give each choice the name of its image's field"
            )
        raise AmbiguousImages(
            f"does not show which of the fields {', '.join(self.fields)} '{answer.control}' is about. "
            f"Add 'columns: {{{role}: <field>}}'"
        )

    def _field_in_columns(self, role: str) -> str:
        """Returns the field that `columns` names for a role. Raises Rejected if the task has no image there."""
        if field := self.field_named(self._field_by_role[role]):
            return field
        raise Rejected(f"the task has no image in '{self._field_by_role[role]}'")

    def _left_and_right_fields(self, answer: Answer) -> list[str] | None:
        """Returns the fields of a pair's left and right image, or the one list with both. None if nothing tells."""
        # By `columns`. If it names one side, the only other field is the other.
        pair_roles = ("image_a", "image_b")
        named = {role: self._field_in_columns(role) for role in pair_roles if role in self._field_by_role}
        others = [field for field in self.fields if field not in named.values()]
        if len(named) == 2 or (named and len(others) == 1):
            return [named.get(role) or others[0] for role in pair_roles]
        if "images" in self._field_by_role:
            return [self._field_in_columns("images")]

        # By the two tags that the control is about, if they are named like the fields.
        tags = answer.to_name.split(",")
        tagged = [field for field in map(self.field_named, tags) if field]
        if len(tags) == 2 and len(set(tagged)) == 2:
            return tagged

        # By the fields' own names, unless the tags that showed them may have been in another order.
        left = [field for field in self.fields if _has_word(field, "left")]
        right = [field for field in self.fields if _has_word(field, "right")]
        right_came_first = len(tags) == 2 and _has_word(tags[0], "right")
        if len(left) == len(right) == 1 and left != right and not right_came_first:
            return left + right
        named_for_roles = [field for field in map(self.field_named, pair_roles) if field]
        return named_for_roles if len(named_for_roles) == 2 and len(tags) < 2 else None


def _ranked_ids(answer: Answer) -> list[str]:
    """Returns the ids of a `Ranker`'s items, the best first."""
    buckets = list(answer.value.values()) if isinstance(answer.value, dict) else [answer.value]
    if len(buckets) != 1 or not isinstance(buckets[0], list):
        raise Rejected(f"'{answer.control}' sorts into buckets, and the export does not hold their order")
    return [as_text(item.get("id") if isinstance(item, dict) else item) for item in buckets[0]]


def _has_word(name: str, word: str) -> bool:
    """Whether a name in snake_case or camelCase has this lower-case word."""
    return word in map(str.lower, re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name))


def _is_url(value: Any) -> bool:
    return isinstance(value, str) and address_of(value) is not None


def _images_in(value: Any, is_named: bool) -> list[Any]:
    """Returns the images in a field's value: a name, a URL, HTML with `<img>`, or lists and objects of those.

    If `columns` names the field (`is_named`), any plain value is an image's name, even without a suffix.
    """
    if isinstance(value, list):
        return [image for item in value for image in _images_in(item, is_named)]
    if isinstance(value, dict):
        # It is an item of a `List`, with one image. Its title may well be a file's name too, so that is tried last.
        without_title = [member for key, member in value.items() if key not in ("id", "title")]
        for candidates in (value.get("html"), without_title, list(value.values())):
            if images := _images_in(candidates, is_named=False):
                return images[:1]
        return []
    if not isinstance(value, str):
        return [value] if is_named and value is not None else []
    if sources := _IMG_SOURCE.findall(value):
        return [html.unescape("".join(groups)) for groups in sources]  # one group for each way of quoting
    address = address_of(value)
    looks_like_image = suffix(value) in IMAGE_SUFFIXES or (address is not None and address.is_image)
    return [value] if looks_like_image or (is_named and value) else []
