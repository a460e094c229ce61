"""Crops of the public-domain and CC0 photographs in `photos/`, degraded by known amounts.

A program then plays the raters: each has a bias and some noise, and one clicks at random.
"""

import csv
import io
import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

PLANTED_FILE = "planted.json"
_PHOTOS = {
    "astronaut.jpg": "an astronaut",
    "chelsea.jpg": "a cat",
    "coffee.jpg": "a cup of coffee",
    "rocket.jpg": "a rocket on its launch pad",
    "camera.jpg": "a man with a camera",
    "brick.jpg": "a brick wall",
    "gravel.jpg": "gravel",
    "grass.jpg": "grass",
    "hubble_deep_field.jpg": "distant galaxies",
    "retina.jpg": "a retina",
}
_VIEWS = {
    "a photo of": (0, 0, 1),
    "the top left of": (0, 0, 0.55),
    "a close-up of": (0.5, 0.5, 0.4),
    "the lower right of": (1, 1, 0.55),
    "the lower left of": (0, 1, 0.45),
}
_FAULTS = ("blur", "noise", "dark")
_LEVELS = (0.05, 0.3, 0.6, 0.9)
_SIDE = 224
_EVERY_NTH_IS_WRONG = 14
CLICKER = "simulated-8"
_BIASES = {f"simulated-{number}": bias for number, bias in enumerate((-0.5, -0.3, -0.1, 0, 0.1, 0.3, 0.5, 0), 1)}
_RATINGS_AN_IMAGE, _RATING_NOISE = 4, 0.5

_PROJECT = """\
# The demo. A program made every label here, from the amount by which it degraded each image, and played every rater.
name: demo
images: [images]
feedback:
  - {kind: rating, path: ratings.csv, aspect: quality, range: [1, 5]}
  - {kind: pair, path: pairs.csv, aspect: quality}
  - {kind: choice, path: choices.csv, aspect: quality}
  - {kind: ranking, path: rankings.csv, aspect: quality}
  - {kind: class, path: faults.csv, aspect: fault}
  - {kind: mask, path: stains.csv, aspect: stain}
evaluation: {random_seeds: 2}
label_next: {budget: 8}
curate: {aspect: quality, min_percentile: 70}
"""


class _Picture(NamedTuple):
    name: str
    quality: float
    fault: str


def write_demo(folder: Path) -> None:
    rng = np.random.default_rng(0)
    files: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True)
    for number, (stem, prompt, scene) in enumerate(_scenes()):
        pictures: list[_Picture] = []
        for level in rng.permutation(_LEVELS):
            fault, level = _FAULTS[rng.integers(len(_FAULTS))], level + rng.uniform(-0.05, 0.1)
            name = _save(folder, f"{stem}_{len(pictures)}", _degrade(scene, fault, float(level), rng), prompt)
            pictures.append(_Picture(name, round(5 - 4 * level, 2), fault if level > 0.2 else "none"))
        if number % 7 != 3:  # some scenes are left for label_next
            _add_labels(files, pictures, rng)
        stained, mask = _stain(scene, rng)
        mask.save(folder / "masks" / f"{stem}.png")
        files["stains.csv"].append(
            {"image": _save(folder, f"{stem}_stain", stained, prompt), "mask": f"masks/{stem}.png"}
        )
        if number % 3 == 0:  # a picture with nothing to mark teaches as much
            Image.new("L", scene.size).save(folder / "masks" / "nothing.png")
            files["stains.csv"].append({"image": pictures[0].name, "mask": "masks/nothing.png"})
    (folder / PLANTED_FILE).write_text(json.dumps(_plant_mistakes(files)))
    for name, rows in files.items():
        text = io.StringIO()
        writer = csv.DictWriter(text, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
        (folder / name).write_bytes(text.getvalue().encode())
    (folder / "curation.yaml").write_text(_PROJECT)


def _scenes() -> Iterator[tuple[str, str, Image.Image]]:
    for file, subject in _PHOTOS.items():
        photo = Image.open(Path(__file__).with_name("photos") / file).convert("RGB")
        for number, (view, (x, y, zoom)) in enumerate(_VIEWS.items()):
            side = min(photo.size) * zoom
            left, top = x * (photo.width - side), y * (photo.height - side)
            crop = photo.resize((_SIDE, _SIDE), Image.Resampling.LANCZOS, (left, top, left + side, top + side))
            yield f"{Path(file).stem}{number}", f"{view} {subject}", crop


def _degrade(image: Image.Image, fault: str, level: float, rng: np.random.Generator) -> Image.Image:
    if fault == "blur":
        return image.filter(ImageFilter.GaussianBlur(5 * level))
    if fault == "dark":
        return ImageEnhance.Brightness(image).enhance(1 - 0.9 * level)
    return Image.fromarray(
        (np.asarray(image) + rng.normal(0, 70 * level, (_SIDE, _SIDE, 3))).clip(0, 255).astype(np.uint8)
    )


def _stain(image: Image.Image, rng: np.random.Generator) -> tuple[Image.Image, Image.Image]:
    mask, corner = Image.new("L", image.size), rng.integers(5, 120, 2)
    ImageDraw.Draw(mask).ellipse([*corner, *(corner + rng.integers(30, 100, 2))], fill=255)
    return Image.composite(Image.blend(image, Image.new("RGB", image.size, (60, 160, 40)), 0.7), image, mask), mask


def _save(folder: Path, stem: str, image: Image.Image, prompt: str) -> str:
    image.save(folder / "images" / f"{stem}.jpg", quality=92)
    (folder / "images" / f"{stem}.txt").write_text(prompt)
    return f"{stem}.jpg"


def _add_labels(files: dict[str, list[dict[str, Any]]], pictures: list[_Picture], rng: np.random.Generator) -> None:
    names, qualities = [picture.name for picture in pictures], np.array([picture.quality for picture in pictures])
    for picture in pictures:
        for rater in rng.choice(list(_BIASES), _RATINGS_AN_IMAGE, replace=False).tolist():
            seen = (
                rng.uniform(0.5, 5.5)
                if rater == CLICKER
                else rng.normal(picture.quality + _BIASES[rater], _RATING_NOISE)
            )
            files["ratings.csv"].append({"image": picture.name, "rating": min(max(round(seen), 1), 5), "rater": rater})
    files["faults.csv"] += [{"image": picture.name, "class": picture.fault} for picture in pictures]
    for a, b in list(combinations(pictures, 2))[:: 1 + rng.integers(2)]:
        files["pairs.csv"].append(
            {"image_a": a.name, "image_b": b.name, "winner": "a" if a.quality > b.quality else "b"}
        )
    files["choices.csv"].append({"images": json.dumps(names[:3]), "winner": qualities[:3].argmax()})
    files["rankings.csv"].append(
        {"images": json.dumps(names), "ranks": ((-qualities).argsort().argsort() + 1).tolist()}
    )


def _plant_mistakes(files: dict[str, list[dict[str, Any]]]) -> list[tuple[str, int]]:
    """Votes for the wrong side, and stars given backwards. Returns the source and row of each."""
    planted = []
    for source, role in (("ratings.csv", "rating"), ("pairs.csv", "winner")):
        careful = [
            row for row, values in enumerate(files[source]) if values.get("rater") != CLICKER and values[role] != 3
        ]
        for row in careful[3::_EVERY_NTH_IS_WRONG]:
            given = files[source][row][role]
            files[source][row][role] = {"a": "b", "b": "a"}[given] if role == "winner" else 6 - given
            planted.append((source, row))
    return planted
