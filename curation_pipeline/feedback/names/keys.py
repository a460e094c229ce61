"""Turns a cell that names an image into a *key*: one text, so that whole columns of them can be matched at once.

Most cells are a path or a URL, which is its own key. A cell may also be blank, or be a *reference*: a dict that names
an image by its id. The key of such a cell is JSON behind a null character.
"""

import json
from typing import Any, NamedTuple

from curation_pipeline.feedback.texts import as_text, is_empty
from curation_pipeline.images.scan_records import IMAGE_REFERENCE_KEY

JSON_KEY_PREFIX = "\0"


class ImageCell(NamedTuple):
    """What a key says.

    Attributes:
        name: The image's name as the record gives it.
        image_id: For a reference, the image's id.
        reason: For a reference to an image that could not be read, why not.
        is_reference: Whether the cell names the image by its id.
        is_blank: Whether the cell was blank.
    """

    name: str
    image_id: str | None = None
    reason: str | None = None
    is_reference: bool = False
    is_blank: bool = False


def image_reference(image_id: str, name: Any, reason: str | None = None) -> dict[str, Any]:
    """Returns a cell that names an image by its id. `name` is what is shown, and `reason` why it is unusable, if so."""
    return {IMAGE_REFERENCE_KEY: image_id, "name": name, "reason": reason}


def name_key(cell: Any) -> str:
    """Returns the key of a cell that names an image. For an ordinary cell, that is its text."""
    name = str(cell.get("name")) if isinstance(cell, dict) else as_text(cell)
    if isinstance(cell, dict) and IMAGE_REFERENCE_KEY in cell:
        return JSON_KEY_PREFIX + json.dumps({"name": name, "id": cell[IMAGE_REFERENCE_KEY], "reason": cell["reason"]})
    if is_empty(cell) or name.startswith(JSON_KEY_PREFIX):
        return JSON_KEY_PREFIX + json.dumps({"name": name, "empty": is_empty(cell)})
    return name


def parse_key(key: str) -> ImageCell:
    """Returns what a key from `name_key` says."""
    if not key.startswith(JSON_KEY_PREFIX):
        return ImageCell(key)
    fields = json.loads(key.removeprefix(JSON_KEY_PREFIX))
    if "id" in fields:
        return ImageCell(fields["name"], fields["id"], fields["reason"], is_reference=True)
    return ImageCell(fields["name"], is_blank=fields["empty"])
