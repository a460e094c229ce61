"""How much quicker than the release is a first run over a folder of JPEGs, on one CPU thread, with no settings?

Each row runs the whole graph into an empty cache, under the release and under this checkout, and counts CPU seconds.
"""

import argparse
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import yaml
from PIL import Image
from release import MATERIALIZE_ALL, RELEASE, Cost, Source, release_and_checkout

FEW_IMAGES = 10
SIDE = 500
# What each library is told, to behave as on a CPU with fewer instructions.
INSTRUCTION_LIMITS = {
    "native": {},
    "avx2": {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"},
}
RUN_WITHOUT_DAGSTER = """
from curation_pipeline import Project
from curation_pipeline.{package}.graph import run_stages

if __name__ == "__main__":
    run_stages(Project.load("curation.yaml").config)
"""


def write_images(folder: Path, count: int) -> None:
    """Writes JPEGs of smooth colour with grain, which take about as long to decode as photographs."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    for number in range(count):
        smooth = Image.fromarray(rng.integers(10, 246, (12, 12, 3), np.uint8)).resize((SIDE, SIDE))
        grainy = np.asarray(smooth) + rng.integers(-8, 9, (SIDE, SIDE, 3))
        Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(folder / f"{number}.jpg", quality=90)


def untrained_encoder(folder: Path) -> str:
    """Saves the default encoder's image tower with random weights, and returns its name."""
    import transformers

    transformers.SiglipVisionModel(transformers.SiglipVisionConfig()).save_pretrained(folder)
    transformers.SiglipImageProcessorPil().save_pretrained(folder)
    return f"hf:{folder}"


def first_run(args: argparse.Namespace, source: Source, limit: str, count: int) -> Cost:
    project = args.work / f"{source.name}-{limit}-{count}"
    shutil.rmtree(project, ignore_errors=True)
    project.mkdir()
    settings = {"images": [str(args.work / f"images-{count}")], "cache": "cache"}
    if args.encoder:
        settings["encoder"] = args.encoder
    (project / "curation.yaml").write_text(yaml.safe_dump(settings))

    command = MATERIALIZE_ALL
    if args.without_dagster:
        command = ("-c", RUN_WITHOUT_DAGSTER.format(package="stages" if source.name == RELEASE else "assets"))
    return source.run(command, project, variables={"CUDA_VISIBLE_DEVICES": ""} | INSTRUCTION_LIMITS[limit])


def compare(args: argparse.Namespace, sources: tuple[Source, Source], limit: str) -> None:
    """Prints the ratio for a small job, for a large one, and for each image that the large one has more."""
    with ThreadPoolExecutor(args.at_once) as pool:
        runs = {
            (source, count): pool.submit(first_run, args, source, limit, count)
            for count in (args.count, FEW_IMAGES)
            for source in sources
        }
    seconds = {key: run.result().cpu_seconds for key, run in runs.items()}
    rows = {f"{count} images": [seconds[source, count] for source in sources] for count in (FEW_IMAGES, args.count)}
    rows["each further image"] = [
        (seconds[source, args.count] - seconds[source, FEW_IMAGES]) / (args.count - FEW_IMAGES) for source in sources
    ]
    for label, (before, after) in rows.items():
        print(
            f"{limit}, {label}: {before:.3f} s under {RELEASE}, {after:.3f} s here, {before / after:.2f} times as fast"
        )
    before, after = (runs[source, args.count].result().peak_megabytes for source in sources)
    print(f"{limit}, peak memory: {before:.0f} MB under {RELEASE}, {after:.0f} MB here", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--work", type=Path, default=Path("work/cpu_embedding"))
    parser.add_argument("--count", type=int, default=500, help="the images of the large job")
    parser.add_argument("--only", nargs="+", choices=INSTRUCTION_LIMITS, default=["native", "avx2"])
    parser.add_argument("--untrained", action="store_true", help="use random weights, and download nothing")
    parser.add_argument("--without-dagster", action="store_true", help="run the graph by run_stages")
    parser.add_argument("--at-once", type=int, default=1, help="how many of the runs go side by side")
    args = parser.parse_args()
    args.work = args.work.resolve()

    for count in (FEW_IMAGES, args.count):
        write_images(args.work / f"images-{count}", count)
    args.encoder = untrained_encoder(args.work / "encoder") if args.untrained else None
    sources = release_and_checkout(args.work)
    for limit in args.only:
        compare(args, sources, limit)


if __name__ == "__main__":
    main()
