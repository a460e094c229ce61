"""Fitting the app's quick model to one aspect's answers: a score to ratings and comparisons, and classes to classes.

A *feature row* is an embedded image's position in `ImageFeatures`. An *aspect* is what is judged, such as quality, and
a *way* is how: by stars, likes, pairs, choices or classes. A *prior* is a score that the model starts from, such as the
checkpoint's.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from curation_pipeline.app.reviewed_answers import AnswersByWay
from curation_pipeline.app.taste.features import ImageFeatures, positions_in
from curation_pipeline.app.taste.head import PriorScore, Regression, TasteHead, TrainingRows
from curation_pipeline.core.config.answers import LABELLING_WAYS
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.feedback.rating_scales import RatingSet, find_scales
from curation_pipeline.reward.scales.bounds import bound_to_scale

_STAR_RANGE = LABELLING_WAYS["stars"]["range"]
_MIDDLE_STAR = sum(_STAR_RANGE) / 2
_NONE = -1  # in place of a second image, a rater or a scale


@dataclass(frozen=True)
class ScoreFit:
    """The model of how good an image is.

    Attributes:
        head: The fitted model.
        rows: The answers that it was fitted to.
        scores: [images] for each feature row: in stars if `in_stars`, and otherwise with the mean at about 0.
        in_stars: Whether the user has given stars that differ, and so a scale for the scores.
    """

    head: TasteHead
    rows: TrainingRows
    scores: np.ndarray
    in_stars: bool


@dataclass(frozen=True)
class ClassFit:
    """The model of an image's class. The `head`, fitted to the `rows`, has an output for each of the `classes`."""

    head: TasteHead
    rows: TrainingRows
    classes: Sequence[str]


def fit_score(features: ImageFeatures, answers: AnswersByWay, priors: Sequence[PriorScore]) -> ScoreFit | None:
    """Fits a score to the ratings and comparisons, starting from the prior scores, such as the checkpoint's.

    Returns None while nothing tells one image from another.
    """
    rows = _training_rows(features, {way: answers[way] for way in answers if way != "classes"})
    # Stars that add to label files may all be of bad images, so the scale's middle stands for an average one.
    adds_to_label_files = any(prior.may_know_answers for prior in priors)
    average_rating = _MIDDLE_STAR if adds_to_label_files and answers.get("stars") else None
    head = TasteHead.fit(Regression(features, priors, average_rating), rows)
    scores = head.outputs[:, 0]
    if not np.ptp(scores):
        return None
    star_rows = _training_rows(features, {"stars": answers.get("stars", ())})
    if len(np.unique(star_rows.target)) < 2:
        return ScoreFit(head, rows, scores, in_stars=False)
    return ScoreFit(head, rows, _scores_in_stars(head, star_rows), in_stars=True)


def fit_classes(features: ImageFeatures, answers: AnswersByWay) -> ClassFit | None:
    """Fits a classifier to the answers that give classes. Returns None until embedded images are in two classes."""
    classes = sorted({answer.label.text for answer in answers.get("classes", ())})
    if len(classes) < 2:
        return None
    rows = _training_rows(features, {"classes": answers["classes"]}, classes)
    has_an_image = rows.target.any(0)
    if has_an_image.sum() < 2:
        return None
    return ClassFit(TasteHead.fit(Regression(features), rows), rows, classes)


def _scores_in_stars(head: TasteHead, star_rows: TrainingRows) -> np.ndarray:
    """Returns the model's standardised scores [images], moved and stretched to the mean and spread of the stars."""
    scores = head.outputs[:, 0]
    stars = np.append(star_rows.target, head.regression.made_up_ratings)
    mean_score = scores[star_rows.first].sum() / len(stars)  # the made-up ratings are of an image that scores 0
    return bound_to_scale(stars.mean() + stars.std() * (scores - mean_score), _STAR_RANGE)


class _Row(NamedTuple):
    """One rating, class or comparison. `first` and `second` are feature rows, and a comparison's winner is first.

    `rater` and `answer` are numbers for those. A comparison has no `rater`, and any other row no `second`: they are -1.
    """

    first: int
    second: int
    target: Sequence[float]
    rater: int
    answer: int


def _training_rows(features: ImageFeatures, answers: AnswersByWay, classes: Sequence[str] = ()) -> TrainingRows:
    """Turns answers into arrays. Those about images that are not embedded yet are left for a later fit.

    `classes` names the outputs if the answers give classes, and is empty if they teach a score.
    """
    stars_first = sorted(answers, key=lambda way: way != "stars")  # so that scale 0 is that of the stars
    answers_in_order = [(way, answer) for way in stars_first for answer in answers[way]]
    image_ids = [image_id for _, answer in answers_in_order for image_id in answer.images]
    feature_row_of = dict(zip(image_ids, positions_in(features.ids, pack_ids(image_ids)).tolist(), strict=True))

    rater_numbers: dict[tuple[str, str | None], int] = {}  # a person's stars and likes count as two raters
    rows: list[_Row] = []
    for answer_number, (way, answer) in enumerate(answers_in_order):
        images = [feature_row_of[image_id] for image_id in answer.images]
        if min(images) < 0:
            continue
        if len(images) > 1:
            rows += _comparison_rows(images, answer.label.target, answer_number)
        elif classes:
            one_hot = [float(name == answer.label.text) for name in classes]
            rows.append(_Row(images[0], _NONE, one_hot, 0, answer_number))
        else:
            rater = rater_numbers.setdefault((way, answer.rater), len(rater_numbers))
            rows.append(_Row(images[0], _NONE, answer.label.target, rater, answer_number))

    first = np.array([row.first for row in rows], int)
    second = np.array([row.second for row in rows], int)
    targets = np.array([row.target for row in rows], float).reshape(-1, max(len(classes), 1))
    rater_of_row = np.array([row.rater for row in rows], int)
    way_of_rater = [way for way, _ in rater_numbers]
    scale = _scale_of_each_row(first, targets[:, 0], rater_of_row, way_of_rater)
    return TrainingRows(first, second, targets, scale, np.array([row.answer for row in rows], int))


def _comparison_rows(images: Sequence[int], preference: Sequence[float], answer_number: int) -> Iterator[_Row]:
    """Yields a row that sets an answer's best image against each other one: 1 if it is preferred, and 0 for a tie.

    `images` are feature rows, and `preference` has a number for each, which is higher for the better image.
    """
    best = int(np.argmax(preference))
    for other in range(len(images)):
        if other != best:
            target = 1.0 if preference[best] > preference[other] else 0.0
            yield _Row(images[best], images[other], [target], _NONE, answer_number)


def _scale_of_each_row(
    images: np.ndarray, ratings: np.ndarray, rater_of_row: np.ndarray, way_of_rater: Sequence[str]
) -> np.ndarray:
    """Returns [n]: a number that the ratings on one scale share, or -1 for a comparison. The three arrays are [n].

    Raters share a scale for each way of rating, unless the images that both rated show that they differ.
    """
    if not way_of_rater:
        return rater_of_row  # all are comparisons, or all are classes, which count as scale 0
    rating_sets = []
    for rater, way in enumerate(way_of_rater):
        by_this_rater = rater_of_row == rater
        rating_sets.append(RatingSet(images[by_this_rater], ratings[by_this_rater], LABELLING_WAYS[way]["range"]))
    scale_of_rater = np.array(find_scales(rating_sets))
    return np.where(rater_of_row == _NONE, _NONE, scale_of_rater[rater_of_row])
