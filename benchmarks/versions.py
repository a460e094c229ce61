"""Finding the versions of one picture: the groups found in real data, and planted versions among photographs.

`groups` counts the groups in each data set. `planted` adds one changed copy for each of some photographs, and looks
for it by the exact search and by the index that large sets use. Neither needs an encoder. `figures` runs the
pipeline with and without the grouping.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import common
import numpy as np
import pyarrow.compute as pc
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from curation_pipeline import Project
from curation_pipeline.assets.graph import ASSETS, run_stages
from curation_pipeline.mining.image_issues import neighbours

EACH = 60
Change = Callable[[Image.Image], Image.Image]


def changes(rng: np.random.Generator) -> dict[str, Change]:
    def crop(least: float, most: float) -> Change:
        def cut(image: Image.Image) -> Image.Image:
            share = rng.uniform(least, most, 2)
            corner = rng.uniform(0, 1 - share) * image.size
            return image.crop((*corner, *(corner + share * image.size)))

        return cut

    def other_hue(image: Image.Image) -> Image.Image:
        pixels = np.array(image.convert("HSV"))
        pixels[..., 0] += np.uint8(rng.integers(30, 220))
        return Image.frombytes("HSV", image.size, pixels.tobytes()).convert("RGB")

    def next_frame(image: Image.Image) -> Image.Image:
        turned = image.rotate(rng.uniform(-2.5, 2.5), Image.Resampling.BILINEAR)
        return ImageEnhance.Brightness(crop(0.85, 0.9)(turned)).enhance(rng.uniform(0.85, 1.15))

    def moved_subject(image: Image.Image) -> Image.Image:
        width, height = image.size
        subject = image.crop((0.35 * width, 0.3 * height, 0.65 * width, 0.75 * height))
        image.paste(subject, (int(0.45 * width), int(0.33 * height)))
        return next_frame(image)

    return {
        "halved": lambda image: image.reduce(2),
        "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(6)),
        "mirrored": ImageOps.mirror,
        "another hue": other_hue,
        "a crop of 70% or more": crop(0.7, 0.95),
        "a crop of 50% to 70%": crop(0.5, 0.7),
        "a burst's next frame": next_frame,
        "the same, with a moved subject": moved_subject,
    }


def groups_of(args: argparse.Namespace, folders: list[Path], names: list[str]) -> tuple[dict[str, str], float]:
    """Returns each named image's group when all have a rating and no prompt, and the CPU seconds that it took."""
    rows = [{"image": name, "rating": 1} for name in names]
    config = common.make_project(args, "versions", [({"kind": "rating"}, rows)], images=list(map(str, folders)))
    run_stages(config, ["raw_images"])
    started = time.process_time()
    table = run_stages(config, ["judgements"])["judgements"].table()
    return dict(zip(names, table["group"].to_pylist(), strict=True)), time.process_time() - started


def count_groups(args: argparse.Namespace) -> None:
    for name in ("hecd", "agiqa", "oasis", "clive", "calista"):
        folder = args.data.resolve() / name / "images"
        paths = sorted(folder.iterdir())
        groups, seconds = groups_of(args, [folder], [path.name for path in paths])
        distinct = len({path.read_bytes() for path in paths})
        print(f"{name}: {distinct:,} distinct files, {len(set(groups.values())):,} groups, {seconds:.0f} s", flush=True)


def find_planted(args: argparse.Namespace) -> None:
    rng = np.random.default_rng(args.seed)
    folders = [args.data.resolve() / name / "images" for name in ("oasis", "clive")]
    photos = sorted(path for folder in folders for path in folder.iterdir())
    planted_folder = args.work.resolve() / "planted versions"
    planted_folder.mkdir(parents=True, exist_ok=True)
    unused = list(rng.permutation(photos))
    planted: dict[str, list[tuple[str, str]]] = {}
    for number, (label, change) in enumerate(changes(rng).items()):
        for copy in range(EACH):
            photo, name = unused.pop(), f"planted-{number}-{copy}.jpg"
            change(Image.open(photo).convert("RGB")).save(planted_folder / name, quality=80)
            planted.setdefault(label, []).append((photo.name, name))
    names = [path.name for path in photos] + [name for pairs in planted.values() for _, name in pairs]
    for search, most_exact in (("exact", len(names)), ("index", 0)):
        neighbours._MAX_VECTORS_FOR_EXACT_SEARCH = most_exact
        groups, _ = groups_of(args, [*folders, planted_folder], names)
        print(f"{search}: {len(photos)} photographs in {len({groups[path.name] for path in photos})} groups")
        for label, pairs in planted.items():
            print(f"  {label}: {sum(groups[photo] == groups[copy] for photo, copy in pairs)} of {EACH}", flush=True)


def compare_figures(args: argparse.Namespace) -> None:
    up_to_evaluation = list(ASSETS)[: list(ASSETS).index("evaluation") + 1]
    for name in ("hecd", "agiqa", "oasis", "clive"):
        rows = common.agiqa(args) if name == "agiqa" else common.read_csv(args.data / name / "labels.csv")
        settings: dict[str, Any] = {"images": [str(args.data.resolve() / name / "images")]}
        settings["evaluation"] = {"compare": False}
        for label, review in (("grouped", {}), ("not grouped", {"duplicate_cosine": 1})):
            config = common.make_project(args, name, [({"kind": "rating"}, rows)], review=review, **settings)
            run_stages(config, up_to_evaluation)
            figures = Project(config).table("evaluation")
            wanted = (pc.field("arm") == "checkpoint") & (pc.field("split") == "cv")
            found = figures.filter(wanted & pc.field("metric").isin(["srcc", "srcc_means"])).to_pylist()[-1]
            interval = f"{found['low']:.2f} to {found['high']:.2f}"
            print(f"{name}, {label}: {found['value']:.3f} ({interval}), {found['groups']} groups", flush=True)


if __name__ == "__main__":
    parts = {"groups": count_groups, "planted": find_planted, "figures": compare_figures}
    arguments = common.arguments(__doc__, list(parts))
    for part in arguments.only:
        parts[part](arguments)
