import pytest
from PIL import Image, ImageFilter
from skimage import data

from curation_pipeline.images.catalog import StoredImage
from curation_pipeline.mining.image_issues.originals import best_versions
from curation_pipeline_tests.support.projects import encoded

PHOTO = Image.fromarray(data.astronaut()).crop((0, 0, 400, 320))


def best(**versions):
    """Of pictures, or pairs of a picture and a JPEG quality."""
    given = {name: version if isinstance(version, tuple) else (version, 95) for name, version in versions.items()}
    largest_first = sorted(given, key=lambda name: -given[name][0].width)
    files = {name: encoded(picture, "JPEG", quality=quality) for name, (picture, quality) in given.items()}
    return sorted(best_versions([StoredImage(name, lambda name=name: files[name]) for name in largest_first]))


@pytest.mark.parametrize(
    "copy",
    [
        PHOTO.resize((360, 288), Image.Resampling.LANCZOS),
        PHOTO.resize((100, 80), Image.Resampling.LANCZOS),
        PHOTO.resize((200, 160)).filter(ImageFilter.UnsharpMask(1, 80, 0)),
        PHOTO.resize((800, 640), Image.Resampling.BICUBIC),
        PHOTO.resize((800, 640)).filter(ImageFilter.GaussianBlur(4)),
        PHOTO.filter(ImageFilter.GaussianBlur(0.7)),
        PHOTO.crop((40, 30, 340, 280)),
        (PHOTO, 40),
    ],
    ids=["reduced", "thumbnail", "sharpened", "enlarged", "large and blurred", "soft", "cropped", "compressed"],
)
def test_the_original_beats_its_copy_in_either_order(copy):
    assert best(original=PHOTO, copy=copy) == best(copy=copy, original=PHOTO) == ["original"]


def test_the_sharp_frames_of_a_burst_are_equally_good():
    frames = [PHOTO.crop((shift, 0, 380 + shift, 320)) for shift in (0, 6, 12)]
    assert best(blurred=frames[0].filter(ImageFilter.GaussianBlur(1.5)), a=frames[1], b=frames[2]) == ["a", "b"]
