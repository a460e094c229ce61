"""From one aspect's answers to the app's own score, or to its classes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from curation_pipeline.app.answers import Answer, parse_answer
from curation_pipeline.app.taste.features import ImageFeatures, positions_in
from curation_pipeline.app.taste.head import PriorScore, Regression, TasteHead, TrainingRows
from curation_pipeline.core.config.answers import LABELLING_WAYS
from curation_pipeline.core.errors import Rejected
from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.feedback.decisions.saved import Decision
from curation_pipeline.feedback.formats.curation_ui import ROLES_BY_KIND
from curation_pipeline.feedback.rating_scales import RatingSet, find_scales
from curation_pipeline.reward.scales.bounds import bound_to_scale

ByWay = Mapping[str, Sequence[Answer]]
CLASSES, STARS = "classes", "stars"
_MIDDLE_STAR = sum(LABELLING_WAYS[STARS]["range"]) / 2


@dataclass(frozen=True)
class Fit:
    head: TasteHead
    lessons: TrainingRows
    classes: Sequence[str]
    scores: np.ndarray  # for each row: in stars if `in_stars`, and otherwise with the mean at about 0
    in_stars: bool


def fit_score(features: ImageFeatures, answers: ByWay, priors: Sequence[PriorScore]) -> Fit | None:
    """None while nothing tells one image from another."""
    lessons = _lessons(features, {way: own for way, own in answers.items() if way != CLASSES}, ())
    adds_to_label_files = any(prior.may_know_answers for prior in priors)
    middle = _MIDDLE_STAR if adds_to_label_files and answers.get(STARS) else None
    head = TasteHead.fit(Regression(features, priors, middle), lessons)
    if not np.ptp(scores := head.outputs[:, 0]):
        return None
    stars = _lessons(features, {STARS: answers.get(STARS, ())}, ())
    if in_stars := len(np.unique(stars.target)) > 1:
        given = np.append(stars.target, head.problem.ratings_of_an_average_image)
        mean_score = scores[stars.first].sum() / len(given)  # an average image scores zero
        scores = bound_to_scale(given.mean() + given.std() * (scores - mean_score), LABELLING_WAYS[STARS]["range"])
    return Fit(head, lessons, (), scores, in_stars)


def fit_classes(features: ImageFeatures, answers: ByWay) -> Fit | None:
    classes = sorted({answer.label.text for answer in answers.get(CLASSES, ())})
    if len(classes) < 2:
        return None
    lessons = _lessons(features, {CLASSES: answers[CLASSES]}, classes)
    if lessons.target.any(0).sum() < 2:
        return None
    head = TasteHead.fit(Regression(features), lessons)
    return Fit(head, lessons, classes, head.outputs.max(1), in_stars=False)


def as_reviewed(way: str, answers: Sequence[Answer], decisions: Sequence[Decision]) -> Iterator[Answer]:
    """`decisions` are those about this file."""
    decided = {own.as_seen: own for own in decisions}
    for answer in answers:
        decision = decided.pop(answer.as_seen, None)
        if decision is None or decision.action == "keep":
            yield answer
        elif decision.action == "fix":
            *_, role = ROLES_BY_KIND[LABELLING_WAYS[way]["kind"]]
            images = {"image": answer.images[0], "image_a": answer.images[0], "image_b": answer.images[-1]}
            try:
                yield answer._replace(
                    label=parse_answer(way, images | {"images": answer.images, role: decision.label}).label
                )
            except Rejected as problem:
                raise Rejected(f"{decision.where}: {problem}.") from None


def _lessons(features: ImageFeatures, answers: ByWay, classes: Sequence[str]) -> TrainingRows:
    """Answers about images that are not embedded yet are left for a later fit.

    Raters share a scale for each way of rating, unless the images that both rated show that they differ.
    """
    stars_first = sorted(answers, key=lambda way: way != STARS)  # so that scale 0 is theirs
    listed = [(way, answer) for way in stars_first for answer in answers[way]]
    ids = [image for _, answer in listed for image in answer.images]
    row_of = dict(zip(ids, positions_in(features.ids, pack_ids(ids)).tolist(), strict=True))
    raters, found, targets = dict[tuple[str, str | None], int](), list[tuple[int, ...]](), list[Sequence[float]]()
    for number, (way, answer) in enumerate(listed):
        rows, target = [row_of[image] for image in answer.images], answer.label.target
        if min(rows) < 0:
            continue
        if len(rows) == 1:
            found.append((rows[0], -1, 0 if classes else raters.setdefault((way, answer.rater), len(raters)), number))
            targets.append([name == answer.label.text for name in classes] if classes else target)
            continue
        best = int(np.argmax(target))
        for other in (place for place in range(len(rows)) if place != best):
            found.append((rows[best], rows[other], -1, number))
            targets.append([float(target[best] > target[other])])
    first, second, rater, answer_numbers = np.array(found, int).reshape(-1, 4).T
    values = np.array(targets, float).reshape(-1, max(len(classes), 1))
    by_rater = [
        RatingSet(first[rater == number], values[rater == number, 0], LABELLING_WAYS[way]["range"])
        for (way, _), number in raters.items()
    ]
    scale = np.array(find_scales(by_rater))[rater] if by_rater else rater
    return TrainingRows(first, second, values, np.where(rater < 0, -1, scale), answer_numbers)
