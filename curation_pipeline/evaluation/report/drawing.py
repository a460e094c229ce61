"""Small pictures of a project's images, alone, under masks, or on a contact sheet."""

import base64
import io
import textwrap
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa
from PIL import Image, ImageDraw, ImageFont, ImageOps

from curation_pipeline.core.errors import CurationError
from curation_pipeline.core.progress import log
from curation_pipeline.images.catalog import read_images
from curation_pipeline.images.sources import ImageSource
from curation_pipeline.images.thumbnails import image_bytes, thumbnail

SIDE = 224
_CELL, _GAP, _LINE, _SHEET_CELLS, _SHEET_ROWS = 112, 6, 13, 8, 3
_LETTERS_IN_CELL, _MOST_LINES = 17, 4
MOST_ON_SHEET = _SHEET_CELLS * _SHEET_ROWS


def load_thumbnails(
    sources: Mapping[str, ImageSource], raw_images: pa.Table, ids: Iterable[str]
) -> dict[str, Image.Image]:
    """A picture is only a courtesy, so one that cannot be read now is grey, and fails nothing."""
    thumbnails = dict.fromkeys(ids, Image.new("RGB", (SIDE, SIDE), "#d9d9d9"))
    try:
        for stored in read_images(sources, raw_images, list(thumbnails)):
            try:
                thumbnails[stored.image_id] = thumbnail(stored.read(), SIDE)
            except CurationError:
                continue
    except CurationError as error:
        log.warning("Some images are not shown: %s", error)
    return thumbnails


def data_uri(image: Image.Image) -> str:
    return encoded_uri(image_bytes(image, "JPEG", quality=78), "jpeg")


def encoded_uri(data: bytes, subtype: str) -> str:
    return f"data:image/{subtype};base64,{base64.b64encode(data).decode()}"


def tinted(image: Image.Image, strength: np.ndarray) -> Image.Image:
    """Tints the image where `strength` (0 to 1, any size) is high."""
    alpha = Image.fromarray((strength * 150).astype(np.uint8)).resize(image.size, Image.Resampling.BOX)
    return Image.composite(Image.new("RGB", image.size, (255, 0, 80)), image, alpha)


def with_mask_shown(mask: bytes, image: Image.Image) -> Image.Image:
    return tinted(image, np.asarray(Image.open(io.BytesIO(mask))))


def contact_sheet(groups: Sequence[tuple[Sequence[Image.Image], str]]) -> tuple[str, int]:
    """Each group's images side by side above its number and caption. Also returns how many groups fit."""
    font, placed, row, column = ImageFont.load_default(11), [], 0, 0
    for number, (images, caption) in enumerate(groups, 1):
        cells = min(max(len(images), 1), _SHEET_CELLS)
        if column + cells > _SHEET_CELLS:
            if row + 1 == _SHEET_ROWS:
                break
            row, column = row + 1, 0
        lines = textwrap.wrap(
            f"{number}. {caption}", cells * _LETTERS_IN_CELL, max_lines=_MOST_LINES, placeholder="..."
        )
        placed.append((row, column, cells, images, "\n".join(lines)))
        column += cells
    tall = _CELL + _LINE * (1 + max(text.count("\n") for *_, text in placed)) + _GAP
    sheet = Image.new("RGB", (_SHEET_CELLS * (_CELL + _GAP), (row + 1) * (tall + _GAP)), "white")
    for row, column, cells, images, text in placed:
        tile = Image.new("RGB", (cells * _CELL, tall), "#eeeeee")
        for position, image in enumerate(images[:cells]):
            tile.paste(ImageOps.pad(image, (_CELL, _CELL), color="#eeeeee"), (position * _CELL, 0))
        ImageDraw.Draw(tile).multiline_text((3, _CELL + 2), text, "black", font, spacing=2)
        sheet.paste(tile, (column * (_CELL + _GAP), row * (tall + _GAP)))
    return data_uri(sheet), len(placed)
