"""Real files and labels with a simulated model, so that the shortcut and the verdict are tested without training."""

import json
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from curation_pipeline.assets.graph import store_for
from curation_pipeline.core.store.schemas import EVALUATION_SCHEMA
from curation_pipeline.core.store.vectors import unpack_ids
from curation_pipeline.evaluation.headlines import headlines, matching_row
from curation_pipeline.evaluation.shortcut.finder import ShortcutFinder
from curation_pipeline.evaluation.verdict.from_table import verdicts_from_table
from curation_pipeline.feedback.stored import Judgements
from curation_pipeline.images.raw_images_output import RawImages
from curation_pipeline.reward.figures.evaluation_set import cross_validated_sets
from curation_pipeline.reward.figures.intervals import Figure
from curation_pipeline.reward.project_learners import tasks_of
from curation_pipeline.reward.tasks.folds import Folds
from curation_pipeline_tests.support.projects import picture, write_rows

GENERATORS = ("alpha", "bravo", "coda", "delta")


class Picture(NamedTuple):
    """Its rating is the sum of what its generator, its prompt and the picture itself are worth."""

    number: int
    generator: str
    prompt: str
    of_generator: float
    of_prompt: float
    of_itself: float

    @property
    def rating(self):
        return self.of_generator + self.of_prompt + self.of_itself


def pictures(prompts=20, each=2, generator_gap=1.5, seed=0):
    """Returns `each` pictures for every prompt and generator."""
    rng = np.random.default_rng(seed)
    made = []
    for prompt, of_prompt in enumerate(rng.normal(0, 0.3, prompts)):
        for place, generator in enumerate(GENERATORS):
            for of_itself in rng.normal(size=each):
                made.append(Picture(len(made), generator, f"a {prompt}", place * generator_gap, of_prompt, of_itself))
    return [made[index]._replace(number=number) for number, index in enumerate(rng.permutation(len(made)))]


def label_rows(kind, made, name, columns):
    """Returns the rows of a label file. `name` gives a picture's path, and `columns` its further cells."""
    if kind in ("rating", "class"):
        middle = np.median([image.rating for image in made])
        answers = [image.rating if kind == "rating" else ("cat", "dog")[int(image.rating > middle)] for image in made]
        return [
            {"image": name(image), "prompt": image.prompt, kind: answer, **columns(image)}
            for image, answer in zip(made, answers, strict=True)
        ]
    rows = []
    for prompt in dict.fromkeys(image.prompt for image in made):
        rivals = [image for image in made if image.prompt == prompt]
        for group in combinations(rivals, 2) if kind == "pair" else [rivals]:
            ratings = np.array([image.rating for image in group])
            if kind == "pair":
                row = {"winner": "ab"[ratings.argmax()]}
                for side, image in zip("ab", group, strict=True):
                    row |= {f"{key}_{side}": cell for key, cell in {"image": name(image), **columns(image)}.items()}
            else:
                row = {"images": json.dumps([name(image) for image in group])}
                row |= {"winner": ratings.argmax()} if kind == "choice" else {"ranks": json.dumps((-ratings).tolist())}
            rows.append(row | {"prompt": prompt})
    return rows


class Study:
    """A project with a file for each of the `made` pictures, and labels of one kind that follow their ratings."""

    def __init__(self, box, made, name, kind="rating", columns=lambda image: {}, size=lambda image: 16):
        self._by_path = {name(image): image for image in made}
        for path, image in self._by_path.items():
            (box.photos / path).parent.mkdir(parents=True, exist_ok=True)
            picture(image.number, size=(size(image),) * 2).save(box.photos / path)
        write_rows(box.root / "labels.csv", label_rows(kind, made, name, columns))
        self.box = box.set(feedback=[{"kind": kind, "path": "labels.csv", "aspect": "quality"}])
        box.set(review={"duplicate_cosine": 1})  # no picture is a version of another, so none need be looked for

    def judged(self, score=lambda image: image.rating):
        """Returns the figures and the verdict of a model that gives each picture this score."""
        config = self.box.run("judgements").config
        judgements = store_for(config, "judgements").load("judgements", Judgements)
        images = store_for(config, "raw_images").load("raw_images", RawImages)
        (task,) = tasks_of(judgements, config.feedback, None)
        path_of = {row["image_id"]: row["path"] for row in images.table().to_pylist()}
        scores = np.array([score(self._by_path[path_of[image]]) for image in unpack_ids(task.items.image_ids)])
        outputs = task.empty_outputs()
        outputs[:, 0, -1] = (scores - np.median(scores))[task.item]

        (eval_set,) = cross_validated_sets(Folds.of(task, 5, 0), np.arange(len(task.source)), 100)
        (findings,) = ShortcutFinder(judgements, images, config.feedback).findings([(eval_set, outputs)])
        chance = Figure(eval_set.headline_metric, eval_set.chance, None, None, len(eval_set.rows))
        findings += [("checkpoint", eval_set.headline_figure([outputs]), "", None), ("chance", chance, "", None)]
        common = {
            "split": "cv",
            "aspect": "quality",
            "kind": eval_set.kind.name,
            "source": "s",
            "images": eval_set.image_count,
        }
        rows = [
            common | figure._asdict() | {"arm": arm, "protocol": protocol, "fact": fact}
            for arm, figure, protocol, fact in findings
        ]
        return Judged(pa.Table.from_pylist(rows, EVALUATION_SCHEMA))


class Judged:
    """The table `evaluation` of a simulated model, with its verdict and the fact that is claimed as a shortcut."""

    def __init__(self, table):
        self._table = table
        self.verdict = verdicts_from_table(table)["quality"]
        self.fact = self.row("shortcut").get("fact")

    def row(self, arm, metric=None):
        return matching_row(self._table, headlines(self._table)[0].row, arm, metric)

    def value(self, arm, metric=None):
        return self.row(arm, metric)["value"]
