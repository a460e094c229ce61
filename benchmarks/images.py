"""Photograph-like test images of a given size and format, cut from those that scikit-image ships."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image

PHOTOS = ("astronaut.png", "chelsea.png", "coffee.png", "rocket.jpg", "motorcycle_left.png", "hubble_deep_field.jpg")
# The suffix, the width, and the range of heights.
SETS = {
    "jpeg500": ("jpg", 500, (333, 500)),
    "jpeg1024": ("jpg", 1024, (1024, 1024)),
    "png1024": ("png", 1024, (1024, 1024)),
    "webp1024": ("webp", 1024, (1024, 1024)),
    "jpeg12mp": ("jpg", 4000, (3000, 3000)),
}


@cache
def photographs() -> list[Image.Image]:
    folder = Path(find_spec("skimage").origin).parent / "data"
    return [Image.open(folder / name).convert("RGB") for name in PHOTOS if (folder / name).exists()]


def picture(number: int, width: int, height: int) -> Image.Image:
    """With sensor-like noise, or an enlarged photograph would compress and decode unusually quickly."""
    rng = np.random.default_rng(number)
    photo = photographs()[number % len(photographs())]
    left, top = rng.uniform(0, 0.2, 2) * photo.size
    pixels = np.asarray(photo.resize((width, height), Image.Resampling.BICUBIC, (left, top, photo.width, photo.height)))
    return Image.fromarray((pixels + rng.integers(-5, 6, pixels.shape, np.int16)).clip(0, 255).astype(np.uint8))


def make_images(folder: Path, name: str, count: int, distinct: int = 48) -> list[Path]:
    """Every file has its own bytes, and so its own id, but only `distinct` pictures are encoded."""
    suffix, width, (low, high) = SETS[name]
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{number:07}.{suffix}" for number in range(count)]
    photographs()

    def write(number: int) -> None:
        height = int(np.random.default_rng(number).integers(low, high + 1))
        picture(number, width, height).save(paths[number], quality=90)
        data = paths[number].read_bytes()
        for path in paths[number + distinct :: distinct]:
            path.write_bytes(data + path.stem.encode())

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, range(min(distinct, count))))
    return paths
