"""`image_issues` on OASIS's photographs with planted faults, beside CleanVision (the `bench` extra).

A fault takes the place of a photograph, but a copy or an outlier is added. The outliers are Calista's web pages and
generated patterns. A fault is found if its file gets that very issue. Times are CPU seconds.
"""

import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path

import common
import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from curation_pipeline import Project
from curation_pipeline.assets.graph import run_stages

EACH = 12
IN_CLEANVISION = {
    "blank": ["low_information"],
    "dark": ["dark"],
    "bright": ["light"],
    "blurry": ["blurry"],
    "small": ["odd_size"],
    "odd_shape": ["odd_aspect_ratio"],
    "near_duplicate": ["near_duplicates", "exact_duplicates"],
}
Fault = Callable[[Image.Image], Image.Image]


def faults(rng: np.random.Generator, pages: list[Path]) -> dict[tuple[str, str], Fault]:
    """By the issue that is due, and the manner."""

    def cropped(image: Image.Image) -> Image.Image:
        share = rng.uniform(0.6, 0.95, 2)
        corner = rng.uniform(0, 1 - share)
        return image.crop(tuple(np.r_[corner * image.size, (corner + share) * image.size].astype(int)))

    def scaled(low: float, high: float) -> Fault:
        return lambda image: image.resize(tuple((rng.uniform(low, high) * np.array(image.size)).astype(int)))

    def exposed(low: float, high: float) -> Fault:
        return lambda image: ImageEnhance.Brightness(image).enhance(rng.uniform(low, high))

    def pattern(image: Image.Image) -> Image.Image:
        cells = int(rng.choice([20, 100, 400]))
        noise = Image.fromarray(rng.integers(0, 256, (cells, cells, 3), np.uint8))
        return noise.resize(image.size, Image.Resampling.NEAREST)

    return {
        ("blank", "one colour"): lambda image: Image.new("RGB", image.size, tuple(rng.integers(0, 256, 3).tolist())),
        ("dark", "underexposed"): exposed(0.08, 0.35),
        ("bright", "overexposed"): exposed(3, 6),
        ("bright", "washed out"): lambda i: Image.blend(i, Image.new("RGB", i.size, "white"), rng.uniform(0.6, 0.85)),
        ("blurry", "out of focus"): lambda image: image.filter(ImageFilter.GaussianBlur(rng.uniform(2, 8))),
        ("small", "shrunk"): scaled(0.05, 0.25),
        ("odd_shape", "a strip"): lambda image: image.crop((0, 150, image.width, 150 + int(rng.integers(60, 140)))),
        ("near_duplicate", "resized"): scaled(0.4, 0.9),
        ("near_duplicate", "cropped"): cropped,
        ("outlier", "web page"): lambda image: Image.open(pages.pop()).convert("RGB").resize(image.size),
        ("outlier", "pattern"): pattern,
    }


def plant(data: Path, folder: Path, seed: int) -> tuple[dict[str, tuple[str, str]], list[str]]:
    """Returns each planted file's fault, and the sound files. The original of a copy is neither."""
    rng, planted = np.random.default_rng(seed), {}
    photos, pages = (list(rng.permutation(sorted((data / name / "images").iterdir()))) for name in ("oasis", "calista"))
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for (issue, manner), fault in faults(rng, pages).items():
        for _ in range(EACH // 4 if issue == "outlier" else EACH):  # many of a sort would be no outliers
            photo = photos[0] if issue in ("outlier", "blank") else photos.pop()
            if issue == "near_duplicate":
                shutil.copy(photo, folder)
            fault(Image.open(photo).convert("RGB")).save(folder / (name := f"planted-{len(planted)}.jpg"), quality=85)
            planted[name] = issue, manner
    return planted, [Path(shutil.copy(photo, folder)).name for photo in photos]


def cleanvision(folder: Path) -> dict[str, list[str]]:
    from cleanvision import Imagelab

    lab = Imagelab(str(folder), verbose=False)
    lab.find_issues(n_jobs=1, verbose=False)
    return {
        os.path.basename(path): [
            issue for issue, names in IN_CLEANVISION.items() if any(row[f"is_{n}_issue"] for n in names)
        ]
        for path, row in lab.issues.iterrows()
    }


def main() -> None:
    args = common.arguments(__doc__, ["oasis"])
    planted, sound = plant(args.data, folder := args.work.resolve() / "planted", args.seed)
    config, seconds = common.make_project(args, "issues", [], images=[str(folder)]), {}
    run_stages(config, ["raw_images", "judgements"])
    for asset, view in (("image_embeddings", None), ("image_issues", "measures")):
        for space in args.cache.glob(f"vectors/{view}-*") if view else ():
            shutil.rmtree(space)  # so that every image is measured
        started = time.process_time()
        computed = run_stages(config, [asset])[asset].metadata["computed"]
        seconds[asset] = (time.process_time() - started) / computed if computed else float("nan")
    ours = {row["path"]: row["issues"] for row in Project(config).table("image_issues").to_pylist()}
    for title, found in (("image_issues", ours), ("CleanVision", cleanvision(folder))):
        hits = {name: issue in found[name] for name, (issue, _) in planted.items()}
        marked = {name: found[name] for name in sound if found[name]}
        print(f"{title}: {np.mean(list(hits.values())):.3f} of {len(planted)} faults found")
        print(f"  {np.mean([bool(found[name]) for name in planted]):.3f} of them marked with any issue")
        print(f"  {len(marked)} of {len(sound)} sound photographs marked: {marked}")
        for fault in dict.fromkeys(planted.values()):
            hits_of_fault = [hit for name, hit in hits.items() if planted[name] == fault]
            print(f"  {fault[0]}, {fault[1]}: {sum(hits_of_fault)} of {len(hits_of_fault)}")
    checking, embedding = seconds["image_issues"], seconds["image_embeddings"]
    print(f"An image: {1000 * checking:.1f} ms, {checking / embedding:.3f} of the {1000 * embedding:.0f} ms to embed")


if __name__ == "__main__":
    main()
