"""Small pictures of a project's images, alone, under masks, or on a contact sheet."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa
from PIL import Image, ImageDraw, ImageFont, ImageOps

from curation_pipeline.errors import CurationError
from curation_pipeline.images.catalog import read_images
from curation_pipeline.images.decoding import decode_image
from curation_pipeline.images.sources import ImageSource
from curation_pipeline.progress import log

SIDE = 224
_CELL, _GAP, _CAPTION, _SHEET_CELLS, _SHEET_ROWS = 112, 6, 18, 8, 3


def load_thumbnails(
    sources: Mapping[str, ImageSource], raw_images: pa.Table, ids: Iterable[str]
) -> dict[str, Image.Image]:
    """A picture is only a courtesy, so one that cannot be read now is grey, and fails nothing."""
    thumbnails = dict.fromkeys(ids, Image.new("RGB", (SIDE, SIDE), "#d9d9d9"))
    try:
        for stored in read_images(sources, raw_images, list(thumbnails)):
            try:
                thumbnails[stored.image_id] = _fit(decode_image(stored.read(), at_least=SIDE), SIDE)
            except CurationError:
                continue
    except CurationError as error:
        log.warning("Some images are not shown: %s", error)
    return thumbnails


def data_uri(image: Image.Image) -> str:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=78)
    return encoded_uri(buffer.getvalue(), "jpeg")


def encoded_uri(data: bytes, subtype: str) -> str:
    return f"data:image/{subtype};base64,{base64.b64encode(data).decode()}"


def overlay(image: Image.Image, strength: np.ndarray) -> Image.Image:
    """Tints the image where `strength` (0 to 1, any size) is high."""
    alpha = Image.fromarray((strength * 150).astype(np.uint8)).resize(image.size, Image.Resampling.BOX)
    return Image.composite(Image.new("RGB", image.size, (255, 0, 80)), image, alpha)


def contact_sheet(groups: Sequence[tuple[Sequence[Image.Image], str]]) -> str:
    """Each group's images side by side above its caption, for as many groups as fit."""
    step, height = _CELL + _GAP, _CELL + _CAPTION + _GAP
    sheet = Image.new("RGB", (_SHEET_CELLS * step, _SHEET_ROWS * height), "white")
    font, row, column = ImageFont.load_default(11), 0, 0
    for images, caption in groups:
        images = images[:_SHEET_CELLS]
        if column + len(images) > _SHEET_CELLS:
            if row + 1 == _SHEET_ROWS:
                break
            row, column = row + 1, 0
        tile = Image.new("RGB", (max(len(images), 1) * _CELL, _CELL + _CAPTION), "#eeeeee")
        for position, image in enumerate(images):
            tile.paste(ImageOps.pad(image, (_CELL, _CELL), color="#eeeeee"), (position * _CELL, 0))
        ImageDraw.Draw(tile).text((3, _CELL + 2), " ".join(caption.split())[:120], "black", font)
        sheet.paste(tile, (column * step, row * height))
        column += max(len(images), 1)
    return data_uri(sheet.crop((0, 0, sheet.width, (row + 1) * height)))


def _fit(image: Image.Image, side: int) -> Image.Image:
    scale = side / max(image.size)
    return image.resize((max(round(image.width * scale), 1), max(round(image.height * scale), 1)), reducing_gap=2)
