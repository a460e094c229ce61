"""Small projects whose labels are generated: an image's quality is its brightness."""

import csv
import io
import json
import os
import shutil
import subprocess
import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import yaml
from PIL import Image

from curation_pipeline import Project
from curation_pipeline.assets.graph import ASSETS, run_stages, store_for
from curation_pipeline.core.config.loading import load_config
from curation_pipeline.encoders.asset_outputs import StoredEmbeddings
from curation_pipeline.evaluation.headlines import main_figures
from curation_pipeline.feedback.stored import Judgements

REPOSITORY = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
ALL_KINDS = ("rating", "pair", "choice", "ranking", "class", "mask")
MATERIALIZE = [str(BIN / "dagster"), "asset", "materialize", "-m", "curation_pipeline.definitions", "--select", "*"]
# For tests that need a run, but none of its comparisons.
QUICK_EVALUATION = {"compare": False, "bootstrap": 20}
# For tests that need a checkpoint, but not the comparison of the sets of rows that it could be trained on.
QUICK_TRAINING = {"evaluation": QUICK_EVALUATION, "train": {"data": "all"}}
# How a camera stores an upright picture under each EXIF orientation.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}
_SPLITS = ("train", "train", "val", "train", "test")


def picture(seed, quality=0.5, size=(48, 48)):
    rng = np.random.default_rng(seed)
    texture = np.asarray(
        Image.fromarray(rng.integers(0, 50, (6, 6, 3), np.uint8)).resize(size, Image.Resampling.BICUBIC)
    )
    return Image.fromarray((texture + 20 + 170 * quality).astype(np.uint8))


def encoded(image, format="PNG", **options):
    image.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


def rotated(image, turn, format="JPEG", **options):
    exif = Image.Exif()
    exif[0x0112] = turn
    return encoded(Image.fromarray(STORED[turn](np.asarray(image))), format, exif=exif, **options)


def write_rows(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def read_rows(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def figure(project, kind, arm="checkpoint"):
    """The main metric on the test split."""
    return next(row["value"] for row in main_figures(project.table("evaluation"), arm, ["test"]) if row["kind"] == kind)


def learner_of(box):
    from curation_pipeline.reward.project_learners import build_learners

    config = box.run("prompt_embeddings").config
    wanted = {"judgements": Judgements, "image_embeddings": StoredEmbeddings, "prompt_embeddings": StoredEmbeddings}
    return build_learners(config, *(store_for(config, name).load(name, kind) for name, kind in wanted.items()), None)[0]


class Sandbox:
    """A project folder. Each scene has a prompt and four images."""

    def __init__(self, root, encoder):
        self.root, self.file, self.photos = root, root / "curation.yaml", root / "photos"
        self.photos.mkdir(parents=True, exist_ok=True)
        self.scenes, self.wrong, self.settings = [], set(), {}
        self.set(
            images=["photos"],
            encoder=encoder,
            evaluation={"bootstrap": 20, "random_seeds": 1},
            losses={"folds": 3},
        )

    def set(self, **settings):
        self.settings |= settings
        self.file.write_text(yaml.safe_dump(self.settings))
        return self

    def with_images(self, scenes, unlabelled=0):
        first = len(self.scenes)
        for scene in range(first, first + scenes + unlabelled):
            rng, images = np.random.default_rng(scene), {}
            for number, level in enumerate(rng.permutation(4)):
                name, quality = f"s{scene}_{number}.png", (level + rng.uniform(0.2, 0.8)) / 4
                image, images[name] = picture([scene, number], quality), round(float(1 + 4 * quality), 3)
                if number == 0:
                    image.paste((255, 0, 0), self._stain(scene))
                image.save(self.photos / name)
                (self.photos / name).with_suffix(".txt").write_text(f"a scene {scene}")
            self.scenes += [images] if scene < first + scenes else []
        return self

    def with_feedback(self, *kinds, wrong_every=None):
        for kind in kinds:
            rows = [
                row | {"split": _SPLITS[scene % 5]}
                for scene in range(len(self.scenes))
                for row in self._rows(kind, scene)
            ]
            for number, row in (
                list(enumerate(rows))[::wrong_every] if wrong_every and kind in ("rating", "pair") else ()
            ):
                if row["split"] == "train":
                    row |= (
                        {"rating": 1 if row["rating"] > 3 else 5}
                        if kind == "rating"
                        else {"winner": "ab"[row["winner"] == "a"]}
                    )
                    self.wrong.add((f"{kind}.csv", number))
            write_rows(self.root / f"{kind}.csv", rows)
        aspects = {"class": "tone", "mask": "stain"}
        return self.set(feedback=[{"kind": k, "path": f"{k}.csv", "aspect": aspects.get(k, "quality")} for k in kinds])

    def edit(self, name, change):
        write_rows(self.root / name, change(read_rows(self.root / name)))
        return self

    def copy_to(self, root):
        shutil.copytree(self.root, root)
        copy = Sandbox(root, self.settings["encoder"]).set(**self.settings)
        copy.scenes, copy.wrong = list(self.scenes), set(self.wrong)
        return copy

    @property
    def project(self):
        return Project.load(self.file)

    def run(self, upto="report", **settings):
        """Without Dagster, as far as one asset."""
        config = load_config(self.file, settings)
        run_stages(config, list(ASSETS)[: list(ASSETS).index(upto) + 1])
        return Project(config)

    def materialize(self, **settings):
        from curation_pipeline import materialize

        return materialize(self.file, **settings)

    def rows(self, table):
        return self.project.table(table).to_pylist()

    def computed(self, asset):
        return self.project.metadata(asset)["computed"]

    def environment(self, **more):
        return os.environ | {"CURATION_PROJECT": str(self.file), **more}

    def command(self, command, **environment):
        return subprocess.run(
            command, cwd=self.root, env=self.environment(**environment), capture_output=True, text=True, timeout=900
        )

    def cli(self, *arguments):
        """The `curation` command in this process. An error is raised."""
        from typer.testing import CliRunner

        from curation_pipeline.cli import app

        environment = {"CURATION_PROJECT": str(self.file)}
        return CliRunner().invoke(app, list(map(str, arguments)), env=environment, catch_exceptions=False)

    def _stain(self, scene):
        left, top = 12 * (scene % 3), 12 * (scene // 3 % 3)
        return left, top, left + 22, top + 22

    def _rows(self, kind, scene):
        images = self.scenes[scene]
        names, ratings = list(images), np.array(list(images.values()))
        if kind == "mask":
            mask = Image.new("L", (48, 48))
            mask.paste(255, self._stain(scene))
            (self.root / "masks").mkdir(exist_ok=True)
            mask.save(self.root / "masks" / f"{scene}.png")
            return [{"image": names[0], "mask": f"masks/{scene}.png"}]
        size = 2 + scene % 3
        return {
            "rating": [{"image": name, "rating": rating} for name, rating in images.items()],
            "class": [{"image": name, "class": "light" if rating > 3 else "dark"} for name, rating in images.items()],
            "pair": [
                {"image_a": a, "image_b": b, "winner": "ab"[images[a] < images[b]]} for a, b in combinations(names, 2)
            ],
            "choice": [{"images": json.dumps(names[:size]), "winner": ratings[:size].argmax()}],
            "ranking": [{"images": json.dumps(names[-size:]), "ranks": json.dumps((-ratings[-size:]).tolist())}],
        }[kind]


def study(box, raters=6, noise=0.5, seed=0):
    """Whole stars from simulated raters, each with a bias. Replaces the feedback, and returns each image's truth."""
    rng, truth = np.random.default_rng(seed), {name: value for scene in box.scenes for name, value in scene.items()}
    rows = [
        {"image": name, "rating": min(max(round(rng.normal(value + bias, noise)), 1), 5), "rater": f"r{rater}"}
        for rater, bias in enumerate(np.linspace(-0.4, 0.4, raters))
        for name, value in truth.items()
    ]
    write_rows(box.root / "rating.csv", rows)
    box.set(feedback=[{"kind": "rating", "path": "rating.csv"}])
    return truth


def one_pool(box, votes=900, raters=10, seed=0):
    """Noisy votes between any two images, which then have no prompts. Returns each image's truth."""
    rng, truth = np.random.default_rng(seed), {name: value for scene in box.scenes for name, value in scene.items()}
    for caption in box.photos.glob("*.txt"):
        caption.unlink()
    pairs = (rng.choice(list(truth), 2, replace=False) for _ in range(votes))
    rows = [
        {"image_a": a, "image_b": b, "winner": "ab"[truth[a] - truth[b] < rng.logistic()], "rater": f"r{n % raters}"}
        for n, (a, b) in enumerate(pairs)
    ]
    write_rows(box.root / "pair.csv", rows)
    box.set(feedback=[{"kind": "pair", "path": "pair.csv"}])
    return truth
