"""A folder to cull, for the tests of the grid: more pictures than one page holds, and one that has three versions."""

import shutil

import numpy as np
from PIL import Image

from curation_pipeline.assets.graph import run_stages
from curation_pipeline_tests.support.projects import Sandbox

PICTURE_COUNT = 260
VERSIONS = {"p002.png", "p002_copy.png", "p002_saved.jpg"}
FILE_COUNT = PICTURE_COUNT + len(VERSIONS) - 1


def make_project(root, encoder):
    """Makes the project, and runs it as far as the check for bad images. Its pictures are sharp and differ in light."""
    box = Sandbox(root, encoder)
    for number in range(PICTURE_COUNT):
        rng = np.random.default_rng(number)
        blocks = rng.integers(0, 130, (8, 8, 3)) + rng.integers(0, 125)
        image = Image.fromarray(blocks.astype(np.uint8)).resize((96, 96), Image.Resampling.NEAREST)
        image.save(box.photos / f"p{number:03}.png")
    shutil.copy(box.photos / "p002.png", box.photos / "p002_copy.png")
    with Image.open(box.photos / "p002.png") as original:
        original.save(box.photos / "p002_saved.jpg", quality=98, subsampling=0)
    run_stages(box.project.config, ["raw_images", "judgements", "image_embeddings", "image_issues"])
    return box
