"""What to ask a rater next."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pyarrow.compute as pc
from pydantic import Field

from curation_pipeline.app.answers import Answer
from curation_pipeline.app.requests import ImageId, Name, Named, Way
from curation_pipeline.app.snapshots import AspectSnapshot
from curation_pipeline.app.taste.questions import Chooser
from curation_pipeline.feedback.kinds.base import CLASSES, SCORE


class Asking(Named):
    way: Way
    rater: Name | None = None
    goal: Literal["learn", "best"] = "learn"
    size: int = Field(4, ge=3, le=9)  # of a choice
    skipped: list[ImageId] = []  # also those that are on the screen


def next_question(
    scene: AspectSnapshot, asking: Asking, answers: Sequence[Answer], rng: np.random.Generator
) -> list[int]:
    """Images in random order, or none if nothing is left. `answers` are all so far, in this way of labelling."""
    results, size = scene.ground.results, {"pairs": 2, "choices": asking.size}.get(asking.way, 1)
    answered = results.images([image for answer in answers for image in answer.images])
    own = [answer.images for answer in answers if answer.rater == asking.rater]
    closed = results.images([*asking.skipped, *(images[0] for images in own if size == 1)])
    is_open = np.ones(len(results.ids), bool)
    is_open[closed[closed >= 0]] = False
    if is_open.sum() < min(size, 2):
        return []
    counts = np.bincount(answered[answered >= 0], minlength=len(results.ids))
    listed = asking.goal == "learn" and results.has_other_feedback(
        scene.aspect, CLASSES if asking.way == "classes" else SCORE
    )
    found = _from_the_table(scene, size, is_open, set(map(frozenset, own))) if listed else None
    if found is None:
        found = _choose(scene, asking, counts, is_open, 1, np.zeros(0, int), rng)
        is_open[found] = False
        # Images of one prompt are compared with each other, as the pipeline's pairs are.
        prompt = results.prompt_of_image
        alike = is_open & (prompt == prompt[found[0]])
        found = np.r_[found, _choose(scene, asking, counts, alike if alike.any() else is_open, size - 1, found, rng)]
    return rng.permutation(found).tolist()


def _from_the_table(
    scene: AspectSnapshot, size: int, is_open: np.ndarray, asked: set[frozenset[str]]
) -> np.ndarray | None:
    """The stored `label_next` knows the project's own label files, and which questions need another vote."""
    results = scene.ground.results
    if (table := results.table("label_next")) is None:
        return None
    table = table.filter((pc.field("aspect") == scene.aspect) & (pc.list_value_length(pc.field("image_ids")) == size))
    for ids in table["image_ids"].to_pylist():
        if frozenset(ids) not in asked and (images := results.images(ids)).min() >= 0 and is_open[images].all():
            return images
    return None


def _choose(
    scene: AspectSnapshot,
    asking: Asking,
    counts: np.ndarray,
    is_open: np.ndarray,
    count: int,
    beside: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    ground, among = scene.ground, np.flatnonzero(is_open)
    if not count:
        return among[:0]
    rows = ground.row_of_image[among]
    # Images that are not embedded yet are drawn at random, once the embedded ones have all been shown.
    if ground.features is None or (rows >= 0).sum() < count or counts[among[rows >= 0]].min() > counts[among].min():
        among = rng.permutation(among)
        return among[np.argsort(counts[among], kind="stable")[:count]]
    head = scene.score.head if scene.score and asking.goal == "best" else None
    chooser, known = Chooser(ground.features, counts[ground.image_of_row], head, rng), ground.row_of_image[beside]
    return ground.image_of_row[chooser.choose(rows[rows >= 0], count, known[known >= 0])]
