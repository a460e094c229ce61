"""Drawing a project's images for a page: as thumbnails, under masks, or together on a contact sheet."""

import base64
import io
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from PIL import Image, ImageDraw, ImageFont, ImageOps

from curation_pipeline.core.progress import log
from curation_pipeline.errors import CurationError
from curation_pipeline.images.catalog import read_images
from curation_pipeline.images.sources import ImageSource
from curation_pipeline.images.thumbnails import image_bytes, thumbnail

_THUMBNAIL_SIDE = 224
_JPEG_QUALITY = 78
_TINT_COLOUR = (255, 0, 80)
_MAX_TINT_OPACITY = 150  # out of 255

# A contact sheet is a grid of square cells with captions below them. Lengths are in pixels.
_SHEET_COLUMNS = 8
_SHEET_ROWS = 3
MAX_IMAGES_ON_SHEET = _SHEET_COLUMNS * _SHEET_ROWS
CELL_SIDE = 112
_CELL_COLOUR = "#eeeeee"
_GAP = 6
_FONT_SIZE = 11
_LINE_HEIGHT = 13
_LETTERS_PER_CELL = 17
_MAX_CAPTION_LINES = 4


class _Tile(NamedTuple):
    """Images that stand side by side on a contact sheet, from the cell at `row` and `column`, with their caption."""

    row: int
    column: int
    cell_count: int
    images: Sequence[Image.Image]
    caption_lines: list[str]


def load_thumbnails(
    sources: Mapping[str, ImageSource], raw_images: pa.Table, image_ids: Iterable[str], side: int = _THUMBNAIL_SIDE
) -> dict[str, Image.Image]:
    """Returns a thumbnail of at most `side` pixels for each id, from the files that the table `raw_images` lists.

    A picture is only a courtesy, so one that cannot be read now is plain grey, and fails nothing.
    """
    grey = Image.new("RGB", (side, side), "#d9d9d9")
    thumbnails = dict.fromkeys(image_ids, grey)
    try:
        for image in read_images(sources, raw_images, list(thumbnails)):
            with suppress(CurationError):
                thumbnails[image.image_id] = thumbnail(image.read(), side)
    except CurationError as error:  # a whole source has failed
        log.warning("Some images are not shown: %s", error)
    return thumbnails


def data_uri(data: bytes, media_type: str) -> str:
    """Returns a file's bytes as a URI, for a page to hold inline."""
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def jpeg_uri(image: Image.Image) -> str:
    """Returns the image as a data URI, compressed as JPEG."""
    return data_uri(image_bytes(image, "JPEG", quality=_JPEG_QUALITY), "image/jpeg")


def tinted(image: Image.Image, strength: np.ndarray) -> Image.Image:
    """Returns the image tinted red where `strength` is high: a map [height, width] of any size, from 0 to 1."""
    opacity = Image.fromarray((strength * _MAX_TINT_OPACITY).astype(np.uint8))
    opacity = opacity.resize(image.size, Image.Resampling.BOX)
    return Image.composite(Image.new("RGB", image.size, _TINT_COLOUR), image, opacity)


def with_mask_shown(mask: bytes, image: Image.Image) -> Image.Image:
    """Returns the image tinted red where the mask, the bytes of a one-bit image file, is set."""
    return tinted(image, np.asarray(Image.open(io.BytesIO(mask))))


def contact_sheet(groups: Sequence[tuple[Sequence[Image.Image], str]]) -> tuple[str, int]:
    """Draws groups of images on one sheet, each group side by side above its number and its caption.

    Each group is its images and its caption, and there must be at least one. A group shows at most one row of images.

    Returns:
        The sheet as a data URI, and how many of the groups fit on it.
    """
    tiles = _lay_out(groups)
    most_lines = max(len(tile.caption_lines) for tile in tiles)
    tile_height = CELL_SIDE + _LINE_HEIGHT * most_lines + _GAP
    column_step = CELL_SIDE + _GAP
    row_step = tile_height + _GAP
    row_count = tiles[-1].row + 1
    sheet = Image.new("RGB", (_SHEET_COLUMNS * column_step, row_count * row_step), "white")
    font = ImageFont.load_default(_FONT_SIZE)
    for tile in tiles:
        canvas = Image.new("RGB", (tile.cell_count * CELL_SIDE, tile_height), _CELL_COLOUR)
        for position, image in enumerate(tile.images):
            cell = ImageOps.pad(image, (CELL_SIDE, CELL_SIDE), color=_CELL_COLOUR)
            canvas.paste(cell, (position * CELL_SIDE, 0))
        caption = "\n".join(tile.caption_lines)
        ImageDraw.Draw(canvas).multiline_text((3, CELL_SIDE + 2), caption, "black", font, spacing=2)
        sheet.paste(canvas, (tile.column * column_step, tile.row * row_step))
    return jpeg_uri(sheet), len(tiles)


def _lay_out(groups: Sequence[tuple[Sequence[Image.Image], str]]) -> list[_Tile]:
    """Places the groups from left to right, never dividing one between rows, until the sheet is full."""
    tiles = []
    row = 0
    column = 0
    for number, (images, caption) in enumerate(groups, 1):
        shown = images[:_SHEET_COLUMNS]
        cell_count = max(len(shown), 1)
        if column + cell_count > _SHEET_COLUMNS:
            row += 1
            column = 0
        if row == _SHEET_ROWS:
            break
        width = cell_count * _LETTERS_PER_CELL
        lines = textwrap.wrap(f"{number}. {caption}", width, max_lines=_MAX_CAPTION_LINES, placeholder="...")
        tiles.append(_Tile(row, column, cell_count, shown, lines))
        column += cell_count
    return tiles
