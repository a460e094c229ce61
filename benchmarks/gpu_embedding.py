"""What share of the model's own rate does a first run reach on a GPU, from JPEG files and with the scan?

The release and this checkout take turns on the same files, each through its own `benchmarks/embedding.py`. Listing the
folder and starting the workers count, and loading the model does not. It needs no Dagster and no download.
"""

import argparse
import json
import os
from pathlib import Path

import images
from release import release_and_checkout

# Runs in the `benchmarks` folder of either version, and prints images a second as its last line.
MEASURE = """
import json, sys, tempfile
from pathlib import Path

import embedding, images, torch

encoder, folder = sys.argv[1], Path(sys.argv[2])
with torch.no_grad(), tempfile.TemporaryDirectory() as scratch:
    bench = embedding.Bench(encoder, embedding.ComputeSettings())
    images.make_images(Path(scratch, "warm-up"), "jpeg500", bench.size)
    bench.product(Path(scratch, "warm-up"), Path(scratch, "warm-up cache"))
    model_before = bench.model_alone(20)
    one_read = bench.single_read(folder, Path(scratch, "first cache"))
    count, scanning, embedding_alone, cosine = bench.product(folder, Path(scratch, "second cache"))
    model = (model_before + bench.model_alone(20)) / 2
rates = {
    "with the scan, in one read": count / one_read,
    "with the scan, in two reads": count / (scanning + embedding_alone),
    "without the scan": count / embedding_alone,
}
print(json.dumps([model, rates, cosine]))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path("work/gpu_embedding"))
    parser.add_argument("--encoder", default="open_clip:ViT-B-16/random")
    parser.add_argument("--count", type=int, default=80_000, help="the number of 500 px JPEGs")
    args = parser.parse_args()

    folder = args.work.resolve() / f"images-{args.count}"
    if not folder.exists():
        images.make_images(folder, "jpeg500", args.count)
        os.sync()  # or the first side would share the disk with the writing of these files
    for source in release_and_checkout(args.work):
        run = source.run(("-c", MEASURE, args.encoder, str(folder)), source.folder / "benchmarks", threads=None)
        *warnings, last_line = run.output.splitlines()
        model, rates, cosine = json.loads(last_line)
        print(f"{source.name}: the model alone takes {model:,.0f} images a second", *warnings, sep="\n")
        for label, rate in rates.items():
            print(f"  {label}: {rate:,.0f}, {rate / model:.1%} of that")
        print(f"  cosine: {cosine}", flush=True)


if __name__ == "__main__":
    main()
