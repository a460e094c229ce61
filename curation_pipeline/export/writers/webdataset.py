"""The export format `webdataset`: tar files in which each row is a few members with one number as their name.

A member's ending is its *key*, such as `jpg`, `txt` or `json`. Loaders make a column of each key, so every row must use
the same keys. A row's *shape* is the set of what it has: the names of its filled columns, and the positions of its
images, from 0.
"""

import io
import json
import tarfile
from collections import Counter
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

from PIL import Image

from curation_pipeline.core.progress import log
from curation_pipeline.export.listing import Listing, Row
from curation_pipeline.export.options import Options
from curation_pipeline.export.writers.contents import json_fields, readable_by_pillow, suffix_by_content
from curation_pipeline.export.writers.first_rows import RowShape, RowShapes

_ROWS_COMPARED = 5  # `datasets` takes its columns from so many first rows, which must all have the same members
_ROWS_THAT_CHOOSE_THE_KEY = 64
_MASK_KEY = "mask.png"


def write_webdataset(listing: Listing, path: Path, options: Options) -> int:
    """Writes one tar if the destination's name ends with `.tar`, and else a folder of shards. Returns how many rows."""
    is_one_file = options.name.lower().endswith(".tar")
    if not is_one_file:
        path.mkdir()
    shapes = RowShapes(listing, _ROWS_COMPARED)
    first_rows = _rows_to_put_first(shapes)
    builder = _MemberBuilder(shapes.combined, _commonest_image_type(listing))
    count = 0
    shard_count = 0
    with ExitStack() as open_shard:
        archive = None
        for row, images in shapes.read_starting_with(first_rows):
            is_among_first = count < len(first_rows)
            may_start_shard = not is_one_file and not is_among_first  # the first rows must stay together
            if archive is None or (may_start_shard and archive.offset >= options.shard_bytes):
                open_shard.close()
                shard_path = path if is_one_file else path / f"shard-{shard_count:05}.tar"
                archive = open_shard.enter_context(tarfile.open(shard_path, "w"))
                shard_count += 1
            files = [readable_by_pillow(image.read()) for image in images]
            for key, content in builder.members(row, files, pad=is_among_first).items():
                member = tarfile.TarInfo(f"{count:09}.{key}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
            count += 1
    builder.log_what_is_unusual()
    return count


def _commonest_image_type(listing: Listing) -> str:
    """Returns the commonest type among the first rows' images, such as "jpg", which becomes the key of every image.

    HEIC counts as "png", which it is converted to. It is "avif" only if there is no other, since the loaders do not
    decode a member that is named so.
    """
    counts = Counter[str]()
    for _, images in listing.read(islice(listing.rows_as_read(), _ROWS_THAT_CHOOSE_THE_KEY)):
        for image in images:
            image_type = suffix_by_content(image.read()).removeprefix(".")
            counts["png" if image_type == "heif" else image_type] += 1
    return max(counts, key=lambda image_type: (image_type != "avif", counts[image_type]), default="png")


def _rows_to_put_first(shapes: RowShapes) -> list[int]:
    """Returns the positions, in the order of reading, of up to five rows to move to the start.

    There are none if the first five rows together fill every column, and each has as many images and masks as any row.
    Otherwise rows that together fill every column are chosen, and after them those that need the least padding.
    """
    images_and_mask = frozenset(part for part in shapes.combined if isinstance(part, int) or part == "mask")
    complete_shapes = [shape for shape in shapes.positions if images_and_mask <= shape]
    first_are_complete = set(shapes.among_first(_ROWS_COMPARED)) <= set(complete_shapes)
    if first_are_complete and shapes.first_rows_show_all(_ROWS_COMPARED):
        return []
    candidates = shapes.rows_that_show_all(preferred=complete_shapes)
    for shape in sorted(shapes.positions, key=lambda shape: len(images_and_mask - shape)):
        candidates += shapes.positions[shape]
    return list(dict.fromkeys(candidates))[:_ROWS_COMPARED]


class _MemberBuilder:
    """Makes each row's members under the same keys, and counts the rows and images that had to be fitted to those."""

    def __init__(self, combined: RowShape, image_type: str) -> None:
        """`combined` is all that any row has. Images get the key `image_type`, after a number if a row has several."""
        max_images = sum(isinstance(part, int) for part in combined)
        if max_images > 1:
            self._image_keys = [f"{position}.{image_type}" for position in range(max_images)]
        else:
            self._image_keys = [image_type]
        self._mask_keys = [_MASK_KEY] if "mask" in combined else []
        self._has_captions = "caption" in combined
        self._image_type = image_type
        self._images_of_other_types = 0
        self._padded_rows = 0

    def members(self, row: Row, images: list[bytes], *, pad: bool) -> dict[str, bytes]:
        """Returns the content of a row's members, by their keys.

        With `pad`, a black pixel stands for each image or mask that only other rows have.
        """
        self._images_of_other_types += sum(suffix_by_content(data) != f".{self._image_type}" for data in images)
        members = dict(zip(self._image_keys, images, strict=False))
        fields = json_fields(row)
        if row.get("mask"):
            members[_MASK_KEY] = row["mask"]
        missing_keys = [key for key in (*self._image_keys, *self._mask_keys) if key not in members]
        if pad and missing_keys:
            members |= dict.fromkeys(missing_keys, _black_pixel())
            fields["padding"] = missing_keys
            self._padded_rows += 1
        if self._has_captions:
            members["txt"] = (row["caption"] or "").encode()
        members["json"] = json.dumps(fields).encode()
        return members

    def log_what_is_unusual(self) -> None:
        """Warns of images that are under another type's key, and of padded rows."""
        if self._images_of_other_types:
            log.warning(
                "Every image is under the key '%s', since loaders need one key. %s of them are of other types, and "
                "keep their own bytes.",
                self._image_type,
                f"{self._images_of_other_types:,}",
            )
        if self._padded_rows:
            log.warning(
                "The rows differ in their images or masks, and `datasets` needs the first %d alike. In %d of those a "
                "black pixel stands for what the row lacks; `padding` in its JSON names those members.",
                _ROWS_COMPARED,
                self._padded_rows,
            )


def _black_pixel() -> bytes:
    png = io.BytesIO()
    Image.new("L", (1, 1)).save(png, "PNG")
    return png.getvalue()
