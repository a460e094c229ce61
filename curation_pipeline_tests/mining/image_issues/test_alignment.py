import numpy as np
import pytest
from PIL import Image, ImageDraw

from curation_pipeline.core.config.mining import ReviewSettings
from curation_pipeline.mining.image_issues.alignment import aligned_similarity
from curation_pipeline.mining.image_issues.measures import measure_image
from curation_pipeline_tests.support.pictures import VERSIONS, burst_frame, drawing

THRESHOLD = ReviewSettings().duplicate_cosine


def miniatures(images):
    return np.array([measure_image(image.copy()).miniature for image in images])


@pytest.mark.parametrize("change", VERSIONS)
def test_a_version_aligns_with_its_picture_and_with_no_other(change):
    rng = np.random.default_rng(0)
    pictures = [drawing(seed) for seed in range(40)]
    versions = miniatures(VERSIONS[change](picture, rng) for picture in pictures)
    originals = miniatures(pictures)
    assert (aligned_similarity(versions, originals) >= THRESHOLD).mean() >= 0.95
    assert all(aligned_similarity(np.roll(versions, shift, 0), originals).max() < THRESHOLD for shift in (1, 2, 3))


def test_two_frames_of_a_burst_align_though_the_subject_has_moved():
    rng = np.random.default_rng(0)

    def frame(seed, left):
        scene = drawing(seed)
        scene.paste(drawing(99, (45, 70)), (left, 70))
        return burst_frame(scene, rng)

    first, second = (miniatures(frame(seed, left) for seed in range(20)) for left in (85, 110))
    assert (aligned_similarity(first, second) >= THRESHOLD).mean() >= 0.8


def test_two_dots_on_black_are_no_versions_of_each_other():
    dots = [Image.new("RGB", (200, 200)) for _ in range(2)]
    ImageDraw.Draw(dots[0]).ellipse((90, 90, 104, 104), "white")
    ImageDraw.Draw(dots[1]).ellipse((80, 95, 100, 113), "yellow")
    assert aligned_similarity(miniatures(dots[:1]), miniatures(dots[1:]))[0] < THRESHOLD
