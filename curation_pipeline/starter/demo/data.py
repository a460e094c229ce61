"""Writing the demo's images and its simulated labels.

The images are crops of the public-domain and CC0 photographs in `photos/`, degraded by known amounts. A program then
plays the raters: each has a bias and some noise, and one clicks at random. A few labels are made wrong on purpose.
"""

import csv
import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

PLANTED_FILE = "planted.json"  # the file name and row of each label that was made wrong
RANDOM_RATER = "simulated-8"

_PHOTO_FOLDER = Path(__file__).with_name("photos")
_SUBJECT_OF_PHOTO = {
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
# By the start of a crop's prompt: where it lies from left to right and from top to bottom, and its share of the photo.
_CROPS = {
    "a photo of": (0, 0, 1),
    "the top left of": (0, 0, 0.55),
    "a close-up of": (0.5, 0.5, 0.4),
    "the lower right of": (1, 1, 0.55),
    "the lower left of": (0, 1, 0.45),
}
_IMAGE_SIDE = 224
_FAULTS = ("blur", "noise", "dark")
_FAULT_STRENGTHS = (0.05, 0.3, 0.6, 0.9)  # each crop is degraded once by about each
_MIN_VISIBLE_STRENGTH = 0.2
_STAIN_COLOUR = (60, 160, 40)
_BIAS_OF_RATER = {
    f"simulated-{number}": bias for number, bias in enumerate((-0.5, -0.3, -0.1, 0, 0.1, 0.3, 0.5, 0), start=1)
}
_RATINGS_PER_IMAGE = 4
_RATING_NOISE = 0.5  # a standard deviation, in stars
_EVERY_NTH_IS_WRONG = 14

_PROJECT_TEXT = """\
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


_LabelFiles = dict[str, list[dict[str, Any]]]  # the rows of each CSV file, by its name


class _Crop(NamedTuple):
    """A clean square from a photograph. All the images that are made of it share its prompt."""

    stem: str
    prompt: str
    image: Image.Image


class _DegradedImage(NamedTuple):
    """An image file, and the truth about it."""

    name: str
    quality: float  # from 1 to 5
    fault: str


def write_demo(folder: Path) -> None:
    """Writes the demo into a new folder: its images, masks, label files and project file. It is always the same."""
    rng = np.random.default_rng(0)
    label_files: _LabelFiles = defaultdict(list)
    (folder / "images").mkdir(parents=True)
    (folder / "masks").mkdir()
    Image.new("L", (_IMAGE_SIDE, _IMAGE_SIDE)).save(folder / "masks" / "nothing.png")
    for number, crop in enumerate(_crops()):
        images = _write_degraded_images(folder, crop, rng)
        if number % 7 != 3:  # the others are left for label_next to ask about
            _simulate_ratings(label_files, images, rng)
            _simulate_other_labels(label_files, images, rng)
        stained, mask = _stain(crop.image, rng)
        stained_name = _save(folder, f"{crop.stem}_stain", stained, crop.prompt)
        mask.save(folder / "masks" / f"{crop.stem}.png")
        label_files["stains.csv"].append({"image": stained_name, "mask": f"masks/{crop.stem}.png"})
        if number % 3 == 0:  # an image with nothing to mark teaches as much
            label_files["stains.csv"].append({"image": images[0].name, "mask": "masks/nothing.png"})

    (folder / PLANTED_FILE).write_text(json.dumps(_plant_mistakes(label_files)), encoding="utf-8")
    for name, rows in label_files.items():
        with (folder / name).open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
    (folder / "curation.yaml").write_text(_PROJECT_TEXT, encoding="utf-8")


def _crops() -> Iterator[_Crop]:
    """Yields each crop of each photograph."""
    for file, subject in _SUBJECT_OF_PHOTO.items():
        photo = Image.open(_PHOTO_FOLDER / file).convert("RGB")
        for number, (prompt_start, (across, down, share)) in enumerate(_CROPS.items()):
            side = min(photo.size) * share
            left = across * (photo.width - side)
            top = down * (photo.height - side)
            box = (left, top, left + side, top + side)
            image = photo.resize((_IMAGE_SIDE, _IMAGE_SIDE), Image.Resampling.LANCZOS, box)
            yield _Crop(f"{Path(file).stem}{number}", f"{prompt_start} {subject}", image)


def _write_degraded_images(folder: Path, crop: _Crop, rng: np.random.Generator) -> list[_DegradedImage]:
    """Writes the crop once at each strength of a random fault, in a random order, so that no name tells the quality."""
    images = []
    for number, nominal_strength in enumerate(rng.permutation(_FAULT_STRENGTHS)):
        fault = _FAULTS[rng.integers(len(_FAULTS))]
        strength = nominal_strength + rng.uniform(-0.05, 0.1)
        name = _save(folder, f"{crop.stem}_{number}", _degrade(crop.image, fault, float(strength), rng), crop.prompt)
        visible_fault = fault if strength > _MIN_VISIBLE_STRENGTH else "none"
        images.append(_DegradedImage(name, quality=round(5 - 4 * strength, 2), fault=visible_fault))
    return images


def _degrade(image: Image.Image, fault: str, strength: float, rng: np.random.Generator) -> Image.Image:
    """Returns the image blurred, darkened or noisy. A `strength` of 0 leaves it as it is, and 1 ruins it."""
    if fault == "blur":
        return image.filter(ImageFilter.GaussianBlur(5 * strength))
    if fault == "dark":
        return ImageEnhance.Brightness(image).enhance(1 - 0.9 * strength)
    noise = rng.normal(0, 70 * strength, (_IMAGE_SIDE, _IMAGE_SIDE, 3))
    return Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype(np.uint8))


def _stain(image: Image.Image, rng: np.random.Generator) -> tuple[Image.Image, Image.Image]:
    """Returns the image with a green ellipse at a random place, and the mask of that ellipse."""
    top_left = rng.integers(5, 120, 2)
    bottom_right = top_left + rng.integers(30, 100, 2)
    mask = Image.new("L", image.size)
    ImageDraw.Draw(mask).ellipse([*top_left, *bottom_right], fill=255)
    tinted = Image.blend(image, Image.new("RGB", image.size, _STAIN_COLOUR), 0.7)
    return Image.composite(tinted, image, mask), mask


def _save(folder: Path, stem: str, image: Image.Image, prompt: str) -> str:
    """Writes an image with its prompt as a caption file, and returns the image's file name."""
    image.save(folder / "images" / f"{stem}.jpg", quality=92)
    (folder / "images" / f"{stem}.txt").write_text(prompt, encoding="utf-8")
    return f"{stem}.jpg"


def _simulate_ratings(label_files: _LabelFiles, images: list[_DegradedImage], rng: np.random.Generator) -> None:
    """Adds whole stars, from 1 to 5, from a few of the raters for each image."""
    for image in images:
        for rater in rng.choice(list(_BIAS_OF_RATER), _RATINGS_PER_IMAGE, replace=False).tolist():
            if rater == RANDOM_RATER:
                perceived = rng.uniform(0.5, 5.5)
            else:
                perceived = rng.normal(image.quality + _BIAS_OF_RATER[rater], _RATING_NOISE)
            stars = min(max(round(perceived), 1), 5)
            label_files["ratings.csv"].append({"image": image.name, "rating": stars, "rater": rater})


def _simulate_other_labels(label_files: _LabelFiles, images: list[_DegradedImage], rng: np.random.Generator) -> None:
    """Adds true labels for one crop's images: their faults, votes on all or half the pairs, a choice, a ranking."""
    label_files["faults.csv"] += [{"image": image.name, "class": image.fault} for image in images]
    step = 1 + rng.integers(2)
    for first, second in list(combinations(images, 2))[::step]:
        winner = "a" if first.quality > second.quality else "b"
        label_files["pairs.csv"].append({"image_a": first.name, "image_b": second.name, "winner": winner})
    names = [image.name for image in images]
    qualities = np.array([image.quality for image in images])
    label_files["choices.csv"].append({"images": json.dumps(names[:3]), "winner": qualities[:3].argmax()})
    best_first = (-qualities).argsort()
    ranks = best_first.argsort() + 1
    label_files["rankings.csv"].append({"images": json.dumps(names), "ranks": ranks.tolist()})


def _plant_mistakes(label_files: _LabelFiles) -> list[tuple[str, int]]:
    """Turns a few stars backwards, and gives a few votes to the wrong side. Returns the file and the row of each."""
    planted = []
    ratings = label_files["ratings.csv"]
    # Three stars are the same backwards, and a random rating is no more wrong for being turned.
    turnable = [row for row, label in enumerate(ratings) if label["rater"] != RANDOM_RATER and label["rating"] != 3]
    for row in turnable[3::_EVERY_NTH_IS_WRONG]:
        ratings[row]["rating"] = 6 - ratings[row]["rating"]
        planted.append(("ratings.csv", row))
    votes = label_files["pairs.csv"]
    for row in range(3, len(votes), _EVERY_NTH_IS_WRONG):
        votes[row]["winner"] = "b" if votes[row]["winner"] == "a" else "a"
        planted.append(("pairs.csv", row))
    return planted
