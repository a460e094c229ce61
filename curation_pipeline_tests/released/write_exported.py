"""Writes a tiny exported reward as the installed release does, with its checkpoint. Run it for each new format.

python -m curation_pipeline_tests.released.write_exported curation_pipeline_tests/released/exported-1.tar.xz

An archive whose name starts with `checkpoint` gets the checkpoint alone.
"""

import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from curation_pipeline import load_reward
from curation_pipeline_tests.support import encoders
from curation_pipeline_tests.support.projects import Sandbox, picture


def write(archive):
    with tempfile.TemporaryDirectory() as scratch:
        box = Sandbox(Path(scratch, "project"), "hf:./encoder").with_images(10).with_feedback("rating", "class")
        encoders.transformers_clip(box.root / "encoder")
        ratings, classes = box.settings["feedback"]
        box.set(feedback=[classes, ratings | {"range": [1, 5]}], compute={"device": "cpu"})
        checkpoint = box.run("reward_checkpoint").checkpoint()
        stored = Path(scratch, "stored")
        shutil.copytree(checkpoint, stored / "checkpoint")
        if not Path(archive).name.startswith("checkpoint"):
            box.cli("export-reward", stored / "my_reward", "--runtime", "both")
        picture([999, 0], 0.6).save(stored / "photo.png")
        assessed = load_reward(checkpoint).assess(stored / "photo.png", "a scene 0")
        expected = {aspect: [float(values[0]) for values in found] for aspect, found in assessed.items()}
        (stored / "expected.json").write_text(json.dumps(expected))
        with tarfile.open(archive, "w:xz") as tar:
            tar.add(stored, ".")


if __name__ == "__main__":
    write(sys.argv[1])
