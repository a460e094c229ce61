"""What a first run costs beside the release, once every vector is cached, and whether its figures are the same.

Each side runs the whole graph by Dagster's command into an empty work folder, on one thread, with no settings.

agiqa   the mean quality of every image in the folder agiqa
study   145 of those images, from five generators, with single ratings of four aspects by 22 simulated raters
"""

import argparse
import shutil
from pathlib import Path

import common
import numpy as np
import pyarrow.parquet as pq
from release import MATERIALIZE_ALL, RELEASE, Source, release_and_checkout

GENERATORS = ("AttnGAN", "DALLE2", "glide", "midjourney", "sd1.5")
PROMPT_COUNT = 29
RATER_COUNT = 22
CARELESS_RATER_COUNT = 2  # of those. They answer at random, so that review has labels to flag
# An aspect's true value mixes the published quality, by this share, with the published match to the prompt.
QUALITY_SHARE_BY_ASPECT = {"quality": 1.0, "appeal": 0.7, "realism": 0.4, "prompt_match": 0.0}
RATER_BIAS = 0.3  # standard deviations, in stars
RATING_NOISE = 0.8
CACHING_ASSETS = ",".join([*common.INPUT_ASSETS, "image_issues"])
FIGURE_KEY = ("arm", "split", "aspect", "metric")

Figures = dict[tuple[str, ...], np.ndarray]  # each one's value and the ends of its interval, by `FIGURE_KEY`


def agiqa_project(args: argparse.Namespace, name: str) -> Path:
    entry = {"kind": "rating", "aspect": "quality", "columns": {"image": "name", "rating": "mos_quality"}}
    feedback = [(entry, common.read_csv(args.data / "agiqa" / "data.csv"))]
    return common.make_project(args, name, feedback, **common.agiqa_settings(args)).root


def study_images(args: argparse.Namespace) -> common.Rows:
    """Returns the published rows of one image by each generator, for the first prompts that have all five."""
    chosen = []
    for rows in common.by_prompt(common.read_csv(args.data / "agiqa" / "data.csv")):
        first_by_generator = {row["name"].split("_")[0]: row for row in reversed(rows)}
        if first_by_generator.keys() >= set(GENERATORS):
            chosen += [first_by_generator[generator] for generator in GENERATORS]
    return chosen[: PROMPT_COUNT * len(GENERATORS)]


def simulated_ratings(images: common.Rows, quality_share: float, rng: np.random.Generator) -> common.Rows:
    """Returns each rater's one to five stars for each image."""
    quality, match = np.array([[image["mos_quality"], image["mos_align"]] for image in images], float).T
    true_stars = 1 + 4 / 5 * (quality_share * quality + (1 - quality_share) * match)  # the published scores are 0 to 5
    rows = []
    for rater in range(RATER_COUNT):
        stars = true_stars + rng.normal(0, RATER_BIAS) + rng.normal(0, RATING_NOISE, len(images))
        if rater < CARELESS_RATER_COUNT:
            stars = rng.uniform(0.5, 5.5, len(images))
        for image, rating in zip(images, stars.round().clip(1, 5).tolist(), strict=True):
            rows.append({"image": image["name"], "prompt": image["prompt"], "rater": f"r{rater}", "rating": rating})
    return rows


def study_project(args: argparse.Namespace, name: str) -> Path:
    images = study_images(args)
    rng = np.random.default_rng(args.seed)
    feedback = [
        ({"kind": "rating", "aspect": aspect, "range": [1, 5]}, simulated_ratings(images, quality_share, rng))
        for aspect, quality_share in QUALITY_SHARE_BY_ASPECT.items()
    ]
    folder = common.make_project(args, name, feedback, images=["images"]).root
    (folder / "images").mkdir()
    for image in images:
        shutil.copy(args.data / "agiqa" / "images" / image["name"], folder / "images")
    return folder


PROJECTS = {"agiqa": agiqa_project, "study": study_project}


def figures_of(project: Path) -> Figures:
    """Returns the table `evaluation` of a project that has been run once, and its learning curve as one more arm."""
    (table_file,) = project.glob("work/evaluation/*/table.parquet")
    rows = pq.read_table(table_file).to_pylist()
    for point in pq.read_table(table_file.with_name("learning_curve.parquet")).to_pylist():
        rows.append(point | {"arm": "learning curve", "metric": f"{point['metric']} at {point['share']}"})
    return {
        tuple(row[column] for column in FIGURE_KEY): np.array([row["value"], row["low"], row["high"]], float)
        for row in rows
    }


def print_differences(before: Figures, after: Figures) -> None:
    """Prints the largest change of a figure, and of an interval's end, for each arm and split."""
    lost = before.keys() - after.keys()
    print(f"  {len(before)} figures under {RELEASE}, and {len(after)} here. Missing here: {sorted(lost) or 'none'}")
    changes_by_arm: dict[tuple[str, ...], list[np.ndarray]] = {}
    for key in sorted(before.keys() & after.keys()):
        changes_by_arm.setdefault(key[:2], []).append(np.nan_to_num(np.abs(after[key] - before[key])))
    for (arm, split), changes in changes_by_arm.items():
        value, low, high = np.max(changes, 0)
        print(f"  {arm}, {split}: a figure differs by at most {value:.4f}, and an interval by {max(low, high):.4f}")


def compare(args: argparse.Namespace, name: str, release: Source, checkout: Source) -> None:
    make_project = PROJECTS[name]
    if not args.cache_is_full:
        # A whole run also embeds the audit's changed pictures, which both sides then find.
        checkout.run(MATERIALIZE_ALL, make_project(args, f"{name}-filling"))
        release.run((*MATERIALIZE_ALL[:-1], CACHING_ASSETS), make_project(args, f"{name}-filling"))
    release_project = make_project(args, f"{name}-release")
    checkout_project = make_project(args, f"{name}-checkout")
    before = release.run(MATERIALIZE_ALL, release_project).cpu_seconds
    after = checkout.run(MATERIALIZE_ALL, checkout_project).cpu_seconds
    print(f"{name}: {before:.1f} CPU seconds under {RELEASE}, and {after:.1f} here, which is {after / before:.1%}")
    print_differences(figures_of(release_project), figures_of(checkout_project))


def main() -> None:
    parser = common.argument_parser(__doc__, list(PROJECTS))
    parser.add_argument("--cache-is-full", action="store_true", help="skip the untimed runs that fill the cache")
    args = parser.parse_args()
    sources = release_and_checkout(args.work)
    for name in args.only:
        compare(args, name, *sources)


if __name__ == "__main__":
    main()
