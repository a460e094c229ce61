"""Choosing the images to show a rater next.

An *image* here is an index into `PipelineResults.image_ids`, and a *feature row* is an embedded image's place in the
features of the app's model. An *aspect* is what is judged, such as quality, and a *way* is how: by stars, likes, pairs,
choices or classes.
"""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pyarrow.compute as pc

from curation_pipeline.app.active_learning import most_informative_images, most_promising_images
from curation_pipeline.app.question_pool import QuestionPool
from curation_pipeline.app.requests.questions import QuestionRequest
from curation_pipeline.app.results import PipelineResults
from curation_pipeline.app.run_snapshot import RunSnapshot
from curation_pipeline.app.snapshots import AspectSnapshot
from curation_pipeline.core.store.vectors import unpack_ids
from curation_pipeline.feedback.kinds.base import CLASSES, SCORE

Questions = Collection[frozenset[str]]  # the ids of each question's images


def next_question(pool: QuestionPool, request: QuestionRequest, rng: np.random.Generator) -> list[int]:
    """Returns the images of the next question in random order, or none if nothing is left to ask.

    Args:
        pool: The images to choose from, and the answers so far.
        request: The way of labelling, the goal, the images to leave out, and the questions that the page holds.
        rng: For the order, and for the samples that the choice is made from.
    """
    size = request.images_per_question
    is_allowed = pool.is_askable & (pool.count_by_image([request.skipped]) == 0)
    is_fresh = is_allowed & (pool.count_by_image(request.pending) == 0)
    if size == 1:
        is_allowed = is_fresh
    if is_allowed.sum() < min(size, 2):
        return []

    # Among a handful of images, a comparison has to share some with the one before it.
    is_preferred = is_fresh if is_fresh.sum() >= size else is_allowed
    already_asked = set(map(frozenset, [*pool.raters_questions, *request.pending]))
    images = _best_question(pool, request, is_preferred, already_asked, rng)
    results = pool.snapshot.results
    if _ids_of(results, images) in already_asked:
        others = np.setdiff1d(np.flatnonzero(is_allowed), images)
        candidates = np.concatenate([images, rng.permutation(others)])
        images = _any_new_comparison(results, candidates, size, already_asked)
    return rng.permutation(images).tolist()


def _best_question(
    pool: QuestionPool,
    request: QuestionRequest,
    is_allowed: np.ndarray,
    already_asked: Questions,
    rng: np.random.Generator,
) -> np.ndarray:
    """Returns the images that serve the request's goal best, of those for which `is_allowed` [images] holds."""
    snapshot = pool.snapshot
    size = request.images_per_question
    head = CLASSES if request.way == "classes" else SCORE
    if request.goal == "learn" and snapshot.results.has_label_files_for(snapshot.aspect, head):
        images = _question_from_label_next(snapshot, size, is_allowed, already_asked)
        if images is not None:
            return images
    counts_by_image = pool.count_by_image([*(answer.images for answer in pool.answers), *request.pending])
    # An answer about one version of a picture counts for all, so the other versions come after every new picture.
    picture_of_image = snapshot.run.picture_of_image
    answer_counts = np.bincount(picture_of_image, counts_by_image).astype(int)[picture_of_image]
    scores_to_follow = snapshot.standard_scores if request.goal == "best" else None
    chooser = _ImageChooser(snapshot.run, answer_counts, scores_to_follow, rng)
    return chooser.question(size, is_allowed)


def _ids_of(results: PipelineResults, images: np.ndarray) -> frozenset[str]:
    return frozenset(unpack_ids(results.image_ids[images]))


def _any_new_comparison(
    results: PipelineResults, candidates: np.ndarray, size: int, already_asked: Questions
) -> np.ndarray:
    """Returns up to `size` of the candidates that have not been compared yet, or none if all have been.

    They share a prompt, unless no two candidates do. Earlier candidates are preferred.
    """
    images_by_prompt: dict[int, list[int]] = {}
    for image, prompt in zip(candidates.tolist(), results.prompt_of_image[candidates].tolist(), strict=True):
        images_by_prompt.setdefault(prompt, []).append(image)
    groups = [images for images in images_by_prompt.values() if len(images) > 1] or [candidates.tolist()]
    for group in groups:
        for images in map(np.array, combinations(group, min(size, len(group)))):
            if _ids_of(results, images) not in already_asked:
                return images
    return candidates[:0]


def _question_from_label_next(
    snapshot: AspectSnapshot, size: int, is_allowed: np.ndarray, already_asked: Questions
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
        answer_counts: [images] how many answers each one's picture has had.
        scores: [feature rows] standardised, if the goal is to find the best images. Otherwise it is to learn the most.
        rng: For the samples.
    """

    run: RunSnapshot
    answer_counts: np.ndarray
    scores: np.ndarray | None
    rng: np.random.Generator

    def question(self, size: int, is_allowed: np.ndarray) -> np.ndarray:
        """Returns up to `size` images for which `is_allowed` [images] holds: one, and then others to compare it with.

        The others have the first one's prompt and are no versions of its picture, as far as the allowed images permit.
        """
        first = self._choose(1, is_allowed, shown_with=np.zeros(0, int))
        if size == 1:
            return first
        is_other = is_allowed.copy()
        is_other[first] = False
        # Images of one prompt are compared with each other, as the pipeline's pairs are.
        prompt_of_image = self.run.results.prompt_of_image
        shares_prompt = is_other & (prompt_of_image == prompt_of_image[first[0]])
        if shares_prompt.any():
            is_other = shares_prompt
        is_other_picture = is_other & (self.run.picture_of_image != self.run.picture_of_image[first[0]])
        if is_other_picture.sum() >= size - 1:
            is_other = is_other_picture
        others = self._choose(size - 1, is_other, shown_with=first)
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
        counts_by_row = np.ones(len(run.image_of_feature_row), int)  # a row with no image is kept for its answer
        counts_by_row[run.feature_row_of_image[run.is_embedded]] = self.answer_counts[run.is_embedded]
        if self.scores is not None:
            rows = most_promising_images(run.features, self.scores, counts_by_row, allowed_rows, count, self.rng)
        else:
            shown_rows = run.feature_row_of_image[shown_with[run.is_embedded[shown_with]]]
            rows = most_informative_images(run.features, counts_by_row, allowed_rows, count, shown_rows, self.rng)
        return run.image_of_feature_row[rows]

    def _least_answered_at_random(self, allowed: np.ndarray, count: int) -> np.ndarray:
        """Returns up to `count` of the `allowed` images, those with the fewest answers first. Ties fall at random."""
        shuffled = self.rng.permutation(allowed)
        return shuffled[np.argsort(self.answer_counts[shuffled], kind="stable")[:count]]
