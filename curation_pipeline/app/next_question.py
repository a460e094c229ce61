"""Choosing the images to show a rater next.

An *image* here is an index into `PipelineResults.image_ids`, and a *feature row* is an embedded image's place in the
features of the app's model. An *aspect* is what is judged, such as quality, and a *way* is how: by stars, likes, pairs,
choices or classes.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from curation_pipeline.app.answers import Answer
from curation_pipeline.app.requests.questions import QuestionRequest
from curation_pipeline.app.snapshots import AspectSnapshot, RunSnapshot
from curation_pipeline.app.taste.head import TasteHead
from curation_pipeline.app.taste.questions import most_informative_images, most_promising_images
from curation_pipeline.feedback.kinds.base import CLASSES, SCORE


def next_question(
    snapshot: AspectSnapshot, request: QuestionRequest, answers: Sequence[Answer], rng: np.random.Generator
) -> list[int]:
    """Returns the images of the next question in random order, or none if nothing is left to ask.

    Args:
        snapshot: What is known of the aspect.
        request: The way of labelling, the rater, the goal, and the images to leave out.
        answers: All answers so far in this aspect and way of labelling, by any rater.
        rng: For the order, and for the samples that the choice is made from.
    """
    results = snapshot.results
    size = {"pairs": 2, "choices": request.size}.get(request.way, 1)
    raters_questions = [answer.images for answer in answers if answer.rater == request.rater]
    excluded_ids = list(request.skipped)
    if size == 1:
        excluded_ids += [images[0] for images in raters_questions]
    is_allowed = _count_by_image(snapshot, excluded_ids) == 0
    if is_allowed.sum() < min(size, 2):
        return []

    images = None
    head = CLASSES if request.way == "classes" else SCORE
    if request.goal == "learn" and results.has_label_files_for(snapshot.aspect, head):
        images = _question_from_label_next(snapshot, size, is_allowed, set(map(frozenset, raters_questions)))
    if images is None:
        answer_counts = _count_by_image(snapshot, [image_id for answer in answers for image_id in answer.images])
        head_to_follow = snapshot.score.head if snapshot.score and request.goal == "best" else None
        images = _ImageChooser(snapshot.run, answer_counts, head_to_follow, rng).question(size, is_allowed)
    return rng.permutation(images).tolist()


def _count_by_image(snapshot: AspectSnapshot, image_ids: Sequence[str]) -> np.ndarray:
    """Returns [images]: how often each of the project's images is among these ids."""
    images = snapshot.results.images_with(image_ids)
    return np.bincount(images[images >= 0], minlength=len(snapshot.results.image_ids))


def _question_from_label_next(
    snapshot: AspectSnapshot, size: int, is_allowed: np.ndarray, already_asked: Collection[frozenset[str]]
) -> np.ndarray | None:
    """Returns the images of the first open question of this size in the table `label_next`, or None.

    That table has the questions that the last run proposed. Unlike the app's model, it knows the project's own label
    files, and which questions need another vote. A question is open if `is_allowed` [images] holds for all its images,
    and the set of their ids is not in `already_asked`.
    """
    table = snapshot.results.table("label_next")
    if table is None:
        return None
    is_suitable = (pc.field("aspect") == snapshot.aspect) & (pc.list_value_length(pc.field("image_ids")) == size)
    for image_ids in table.filter(is_suitable)["image_ids"].to_pylist():
        if frozenset(image_ids) in already_asked:
            continue
        images = snapshot.results.images_with(image_ids)
        if images.min() >= 0 and is_allowed[images].all():
            return images
    return None


@dataclass(frozen=True)
class _ImageChooser:
    """Chooses images by the app's own model.

    Attributes:
        run: The images and their features.
        answer_counts: [images] how many answers each has had.
        head: The model, if the goal is to find the best images. Without it, the goal is to learn the most.
        rng: For the samples.
    """

    run: RunSnapshot
    answer_counts: np.ndarray
    head: TasteHead | None
    rng: np.random.Generator

    def question(self, size: int, is_allowed: np.ndarray) -> np.ndarray:
        """Returns up to `size` images for which `is_allowed` [images] holds: one, and then others to compare it with.

        The others have the first one's prompt, unless no allowed image has.
        """
        first = self._choose(1, is_allowed, shown_with=np.zeros(0, int))
        if size == 1:
            return first
        is_other = is_allowed.copy()
        is_other[first] = False
        # Images of one prompt are compared with each other, as the pipeline's pairs are.
        prompt_of_image = self.run.results.prompt_of_image
        shares_prompt = is_other & (prompt_of_image == prompt_of_image[first[0]])
        others = self._choose(size - 1, shares_prompt if shares_prompt.any() else is_other, shown_with=first)
        return np.concatenate([first, others])

    def _choose(self, count: int, is_allowed: np.ndarray, shown_with: np.ndarray) -> np.ndarray:
        """Returns up to `count` of the allowed images, for a question that has the images `shown_with` already."""
        run = self.run
        allowed = np.flatnonzero(is_allowed)
        embedded = allowed[run.is_embedded[allowed]]
        if run.features is None or len(embedded) < count:
            return self._least_answered_at_random(allowed, count)
        if self.answer_counts[embedded].min() > self.answer_counts[allowed].min():
            # The embedded images have all been shown, so it is the turn of those that are not embedded yet.
            return self._least_answered_at_random(allowed, count)

        allowed_rows = run.feature_row_of_image[embedded]
        counts_by_row = self.answer_counts[run.image_of_feature_row]
        if self.head:
            rows = most_promising_images(self.head, counts_by_row, allowed_rows, count)
        else:
            shown_rows = run.feature_row_of_image[shown_with[run.is_embedded[shown_with]]]
            rows = most_informative_images(run.features, counts_by_row, allowed_rows, count, shown_rows, self.rng)
        return run.image_of_feature_row[rows]

    def _least_answered_at_random(self, allowed: np.ndarray, count: int) -> np.ndarray:
        """Returns up to `count` of the `allowed` images, those with the fewest answers first. Ties fall at random."""
        shuffled = self.rng.permutation(allowed)
        return shuffled[np.argsort(self.answer_counts[shuffled], kind="stable")[:count]]
