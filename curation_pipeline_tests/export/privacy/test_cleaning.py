"""Locations and serial numbers stay out of exports, and the picture stays as it is."""

import base64
import io
import tarfile

import numpy as np
import pillow_heif
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, PngImagePlugin
from PIL.ExifTags import GPS, IFD, Base

from curation_pipeline.core.store.schemas import CURATED_IMAGES_SCHEMA, LABEL_NEXT_SCHEMA
from curation_pipeline.evaluation.report.drawing import jpeg_uri
from curation_pipeline.export import Options
from curation_pipeline.export.listing import Listing
from curation_pipeline.export.privacy.cleaning import without_private_metadata
from curation_pipeline.export.privacy.exif import clean_exif
from curation_pipeline.export.privacy.xmp import clean_xmp
from curation_pipeline.export.tables import export_listing
from curation_pipeline.images.decoding import decode_image
from curation_pipeline.images.file_checks import open_image
from curation_pipeline_tests.support.projects import Sandbox, encoded, picture

PRIVATE = b"PRIVATE"
FORMATS = ["JPEG", "MPO", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"]
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
XMP = b"""<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:aux="http://ns.adobe.com/exif/1.0/aux/" xmlns:xmp="http://ns.adobe.com/xap/1.0/"
 xmlns:e="http://ns.adobe.com/exif/1.0/" aux:SerialNumber="PRIVATE-1" xmp:Rating="4">
<e:GPSLatitude>PRIVATE-2</e:GPSLatitude></rdf:Description></rdf:RDF></x:xmpmeta>"""


def camera_exif():
    exif = Image.Exif()
    exif[Base.Orientation] = 6
    exif[Base.Copyright] = "A. Photographer"
    exif[IFD.GPSInfo] = {GPS.GPSLatitude: (48.0, 51.0, 29.0), GPS.GPSMapDatum: "PRIVATE-3"}
    exif[IFD.Exif] = {
        Base.BodySerialNumber: "PRIVATE-4",
        Base.LensSerialNumber: "PRIVATE-5",
        Base.MakerNote: b"PRIVATE-6",
        Base.LensModel: "50 mm",
    }
    return exif


def photograph(format, seed=0):
    image = picture(seed, size=(64, 48))
    options = {"exif": camera_exif().tobytes(), "xmp": XMP, "icc_profile": PROFILE}
    if format == "HEIF":
        pillow_heif.register_heif_opener()
    elif format == "MPO":
        options |= {"save_all": True, "append_images": [picture(9)]}
    elif format == "PNG":
        options["pnginfo"] = texts = PngImagePlugin.PngInfo()
        texts.add_itxt("XML:com.adobe.xmp", XMP.decode())
        texts.add_text("exif:GPSLatitude", "PRIVATE-7")
        texts.add_text("parameters", "a cat, Steps: 20")
    elif format == "TIFF":
        tags = camera_exif()
        tags.update({Base.XMLPacket: XMP, Base.CameraSerialNumber: "PRIVATE-8"})
        options["exif"] = tags.tobytes()
    return encoded(image, format, **options)


@pytest.mark.parametrize("format", FORMATS)
def test_only_what_is_private_goes(format):
    original = photograph(format)
    cleaned = without_private_metadata(original)
    assert original.count(PRIVATE) >= 6
    assert PRIVATE not in cleaned
    assert np.array_equal(decode_image(cleaned), decode_image(original))
    assert decode_image(cleaned).size == (48, 64)
    opened = open_image(cleaned)
    exif = opened.getexif()
    assert (IFD.GPSInfo in exif, exif[Base.Copyright]) == (False, "A. Photographer")
    assert exif.get_ifd(IFD.Exif) == {Base.LensModel: "50 mm"}
    assert opened.info["icc_profile"] == PROFILE
    assert b'xmp:Rating="4"' in cleaned
    assert format != "PNG" or opened.info["parameters"] == "a cat, Steps: 20"
    assert without_private_metadata(cleaned) == cleaned


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF", "GIF", "BMP", "JPEG2000"])
def test_a_file_with_nothing_private_keeps_its_bytes(format):
    pillow_heif.register_heif_opener()
    exif = Image.Exif()
    exif[Base.Orientation] = 3
    for options in ({}, {"exif": exif.tobytes()}):
        original = encoded(picture(0), format, **options)
        assert without_private_metadata(original) == original


def segment(code, content):
    return bytes([0xFF, code]) + (len(content) + 2).to_bytes(2) + content


def test_a_jpeg_loses_iptc_a_thumbnail_and_what_follows_the_picture():
    plain = encoded(picture(0), "JPEG", progressive=True, restart_marker_blocks=2)
    iptc = segment(0xED, b"Photoshop 3.0\08BIM\4\4\0\0\0\0\0\x0c\x1c\2\x5a\0\7PRIVATE")
    extended = segment(0xE1, b"http://ns.adobe.com/xmp/extension/\0PRIVATE")
    assert without_private_metadata(plain[:2] + iptc + extended + plain[2:] + b"a video, PRIVATE") == plain
    with_thumbnail = segment(0xE1, camera_exif().tobytes() + photograph("JPEG"))
    assert PRIVATE not in without_private_metadata(plain[:2] + with_thumbnail + plain[2:])


def test_compressed_texts_of_a_png_are_cleaned_too():
    block, texts = camera_exif().tobytes(), PngImagePlugin.PngInfo()
    texts.add_text("Raw profile type exif", f"\nexif\n{len(block)}\n{block.hex()}\n", zip=True)
    texts.add_itxt("XML:com.adobe.xmp", XMP.decode(), zip=True)
    cleaned = open_image(without_private_metadata(encoded(picture(0), pnginfo=texts)))
    assert PRIVATE.decode() not in str(cleaned.info)
    assert dict(cleaned.getexif()).keys() == {Base.Orientation, Base.Copyright, IFD.Exif}


@pytest.mark.parametrize("options", [{"bigtiff": True}, {"byteorder": ">"}], ids=str)
def test_every_page_of_a_tiled_tiff_stays(options):
    pages = [np.asarray(picture(seed)) for seed in range(2)]
    with tifffile.TiffWriter(file := io.BytesIO(), **options) as writer:
        for page in pages:
            writer.write(page, tile=(16, 16), compression="zlib", extratags=[(50735, "s", 0, "PRIVATE-1", False)])
    cleaned = without_private_metadata(file.getvalue())
    assert PRIVATE not in cleaned
    assert np.array_equal([page.asarray() for page in tifffile.TiffFile(io.BytesIO(cleaned)).pages], pages)


@given(st.data())
def test_damaged_metadata_is_no_error_and_keeps_its_length(data):
    for clean, block in ((clean_exif, camera_exif().tobytes()), (clean_xmp, XMP)):
        damaged = bytearray(block[: data.draw(st.integers(8, len(block)))])
        for _ in range(3):
            damaged[data.draw(st.integers(0, len(damaged) - 1))] = data.draw(st.integers(0, 255))
        assert len(clean(bytes(damaged))) == len(damaged)
    assert PRIVATE not in clean_xmp(XMP[:-5])


@pytest.mark.parametrize("format", FORMATS)
def test_the_reports_thumbnails_hold_no_metadata(format):
    thumbnail = base64.b64decode(jpeg_uri(decode_image(photograph(format))).partition(",")[2])
    assert PRIVATE not in thumbnail


def images_in(export):
    if export.is_dir():
        return [file.read_bytes() for file in export.rglob("*") if file.is_file()]
    if export.suffix == ".tar":
        with tarfile.open(export) as archive:
            return [archive.extractfile(member).read() for member in archive]
    return [image["bytes"] for image in pq.read_table(export)["image"].to_pylist()]


def test_no_format_of_export_leaks_unless_asked(tmp_path):
    box = Sandbox(tmp_path / "project", "timm:unused")
    for seed, format in enumerate(FORMATS):
        (box.photos / f"{seed}.{format.lower()}").write_bytes(photograph(format, seed))
    project = box.run("judgements")
    files = box.rows("raw_images")
    kept = Listing(project, "curated_images", pa.Table.from_pylist(files, CURATED_IMAGES_SCHEMA))
    questions = [
        {"kind": "rating", "aspect": "quality", "image_ids": [f["image_id"]], "paths": [f["path"]]} for f in files
    ]
    asked = Listing(project, "label_next", pa.Table.from_pylist(questions, LABEL_NEXT_SCHEMA))
    exports = {"a": "folder", "a.tar": "webdataset", "a.parquet": "parquet", "tasks": "label_studio"}
    for name, format in exports.items():
        export_listing(asked if format == "label_studio" else kept, tmp_path / name, format)
        contents = images_in(tmp_path / name)
        assert len(contents) >= len(FORMATS)
        assert not any(PRIVATE in content for content in contents)
    export_listing(kept, tmp_path / "whole", "folder", Options(keep_metadata=True))
    assert {file.read_bytes() for file in box.photos.iterdir()} <= set(images_in(tmp_path / "whole"))
