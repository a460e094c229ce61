"""A score file under `losses:` against Data-Juicer's `image_ohem_selector` on the same file and images.

Data-Juicer pins other versions of our dependencies, so it runs from an environment of its own: name its Python.
Each side is timed from its rows to its selection, after its imports.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import images
import synthetic
import torchvision  # noqa: F401

import curation_pipeline.mining.hard_subset  # noqa: F401
from curation_pipeline.assets.graph import ASSETS, run_stages
from curation_pipeline.core.config.loading import load_config

SCORE_FILE = """
import torch
from torchvision import models, transforms

PREPARE = transforms.Compose([transforms.Resize((224, 224)), transforms.ToTensor()])

def model_factory():
    torch.manual_seed(0)
    return models.resnet18()

def score_fn(model, samples, images, device):
    with torch.no_grad():
        return model(torch.stack([PREPARE(row[0]) for row in images]).to(device)).square().mean(1).tolist()
"""
THEIRS = """
import json, time, torchvision
from data_juicer.core.data import NestedDataset
from data_juicer.ops.selector.image_ohem_selector import ImageOHEMSelector

started = time.perf_counter()
rows = NestedDataset.from_list([json.loads(line) for line in open("data.jsonl")])
kept = ImageOHEMSelector(score_file="loss.py", top_ratio=0.25, batch_size=8).process(rows)
print(time.perf_counter() - started, len(kept))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="a Python that has py-data-juicer")
    parser.add_argument("--count", type=int, default=600)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        paths = images.make_images(folder / "photos", "jpeg500", args.count)
        (folder / "data.jsonl").write_text("".join(json.dumps({"images": [str(path)]}) + "\n" for path in paths))
        (folder / "loss.py").write_text(SCORE_FILE)
        output = subprocess.run([args.python, "-c", THEIRS], cwd=folder, stdout=subprocess.PIPE, text=True, check=True)
        theirs, kept = map(float, output.stdout.split()[-2:])
        print(f"Data-Juicer: {theirs:.2f} s, keeps {kept:.0f}")
        config = load_config(
            synthetic.write_project(
                folder, images=["data.jsonl"], losses={"score_file": "loss.py"}, select={"top_ratio": 0.25}
            )
        )
        for name in ("first run", "second run"):
            started = time.perf_counter()
            subset = run_stages(config, list(ASSETS)[: list(ASSETS).index("hard_subset") + 1])["hard_subset"]
            ours = time.perf_counter() - started
            print(f"{name}: {ours:.2f} s, keeps {subset.metadata['rows']}; {theirs / ours:.2f} times as fast")


if __name__ == "__main__":
    main()
