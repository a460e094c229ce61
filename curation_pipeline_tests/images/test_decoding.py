import io
import struct
import zlib

import numpy as np
import png
import pytest
from PIL import Image

from curation_pipeline.errors import Rejected
from curation_pipeline.images.decoding import decode_image
from curation_pipeline.images.file_checks import check_structure
from curation_pipeline.images.pillow_decoding import to_upright_rgb
from curation_pipeline_tests.support.projects import STORED, encoded, picture, rotated

PHOTO = picture(0, size=(64, 40))
FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "HEIF"]


@pytest.fixture(autouse=True, scope="module")
def _can_write_heic():
    import pillow_heif

    pillow_heif.register_heif_opener()


def distance(data, expected):
    return np.abs(np.asarray(decode_image(data), float) - np.asarray(expected)).mean()


def written_png(rows, width, **options):
    png.Writer(width, len(rows), **options).write(buffer := io.BytesIO(), rows)
    return buffer.getvalue()


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_is_told_from_its_content(format):
    assert check_structure(encoded(PHOTO, format))[:2] == PHOTO.size
    assert distance(encoded(PHOTO, format), PHOTO) < 4


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("turn", STORED)
def test_exif_rotation_is_applied_once(format, turn):
    data = rotated(PHOTO, turn, format, **({} if format == "TIFF" else {"quality": 98}))
    assert check_structure(data)[:2] == PHOTO.size
    assert distance(data, PHOTO) < 2.5
    assert to_upright_rgb(decode_image(data)).size == PHOTO.size


@pytest.mark.parametrize("format", ["PNG", "WEBP", "TIFF"])
def test_transparency_is_laid_on_white_whatever_it_hides(format):
    image = Image.fromarray(np.array([[[9, 9, 9, 0], [200, 0, 0, 0], [0, 0, 0, 128], [1, 2, 3, 255]]], np.uint8))
    pixels = np.asarray(decode_image(encoded(image, format, lossless=True, exact=True)))
    assert pixels.tolist() == [[[255] * 3, [255] * 3, [127] * 3, [1, 2, 3]]]


@pytest.mark.parametrize("interlace", [False, True])
@pytest.mark.parametrize("depth", [1, 2, 4, 8, 16])
def test_grey_png_of_every_depth_with_a_transparent_level(depth, interlace):
    top = 2**depth - 1
    levels, options = [0, top // 2, top], {"greyscale": True, "bitdepth": depth, "interlace": interlace}
    expected = [round(255 * level / top) for level in levels]
    assert np.asarray(decode_image(written_png([levels], 3, **options)))[0, :, 1].tolist() == expected
    keyed = decode_image(written_png([levels], 3, transparent=top // 2, **options))
    assert np.asarray(keyed)[0, :, 1].tolist() == [
        255 if level == top // 2 else e for level, e in zip(levels, expected, strict=True)
    ]


def test_sixteen_bit_colour_palette_cmyk_and_animation():
    deep = written_png(
        [[0x8000, 0, 0xFFFF, 0x8001, 0, 0xFFFF]], 2, greyscale=False, bitdepth=16, transparent=(0x8001, 0, 0xFFFF)
    )
    assert np.asarray(decode_image(deep)).tolist() == [[[128, 0, 255], [255, 255, 255]]]
    palette = written_png([[0, 1]], 2, palette=[(0, 0, 0, 0), (10, 20, 30, 255)])
    assert np.asarray(decode_image(palette)).tolist() == [[[255, 255, 255], [10, 20, 30]]]
    assert distance(encoded(Image.new("CMYK", (8, 8), (255, 0, 0, 0)), "JPEG"), (0, 255, 255)) < 2
    for format in ("GIF", "PNG", "WEBP"):
        frames = [Image.new("RGB", (8, 8), colour) for colour in ("red", "blue")]
        assert distance(encoded(frames[0], format, save_all=True, append_images=frames[1:]), (255, 0, 0)) < 2


@pytest.mark.parametrize(("format", "options"), [("PNG", {}), ("WEBP", {}), ("WEBP", {"lossless": True})])
@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_the_faster_decoders_give_pillows_pixels(format, options, mode):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (33, 47, len(mode)), np.uint8))
    data = encoded(noise, format, **options)
    assert distance(data, to_upright_rgb(Image.open(io.BytesIO(data)))) == 0


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("share", [0, 0.02, 0.6, 0.9])
def test_a_cut_off_file_is_rejected(format, share):
    data = encoded(picture(1, size=(200, 200)), format)
    with pytest.raises(Rejected, match=r"empty|cut off|cannot be decoded|not an image"):
        decode_image(data[: int(len(data) * share)])


def test_a_huge_image_is_refused_from_its_header_and_a_100_megapixel_one_passes():
    header = b"IHDR" + struct.pack(">IIBBBBB", 60_000, 60_000, 8, 2, 0, 0, 0)
    data = encoded(PHOTO)
    with pytest.raises(Rejected, match="over the limit"):
        check_structure(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    assert decode_image(encoded(Image.new("L", (12_000, 8400), 99), "JPEG"), at_least=500).getpixel((5, 5)) == (
        99,
        99,
        99,
    )
