"""What an item is worth, by all the answers about it together with a head that never saw it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from curation_pipeline.feedback.kinds.rating import Rating
from curation_pipeline.feedback.raters.latent_scores import LatentScoreModel, SourceLikelihood
from curation_pipeline.reward.arrays.indexing import distinct, renumber
from curation_pipeline.reward.figures.metrics import split_by_source
from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.reward.fitting.linear import with_shared_bias
from curation_pipeline.reward.tasks.agreement import answers_of
from curation_pipeline.reward.tasks.task import Task

_FOLDS, _FEW_ITEMS = 20, 2000  # with few items, each fold's head gains by missing only a twentieth of them
_LEAST_L2 = 0.1


class Consensus(NamedTuple):
    """Arrays [items] on the score's scale, which is that of the first ratings or log-odds. Higher is better."""

    answers: np.ndarray
    mean: np.ndarray  # of its ratings as they were typed, and so not on that scale
    scaled_mean: np.ndarray  # without ratings in the task, both means are the share of its comparisons that it won
    predicted: np.ndarray
    score: np.ndarray
    deviation: np.ndarray
    lowest: np.ndarray  # of its ratings, or NaN if it has none
    highest: np.ndarray


def find_consensus(learner: Learner, raters: np.ndarray, trust: np.ndarray) -> Consensus:
    """`raters` and `trust` are for the task's rows. Every split takes part, since nothing is trained on the result."""
    task, weights = learner.task, learner.task.weight * trust
    everything = task.without_outliers(np.arange(len(task.source)))
    teaching = everything[np.array([source.ratio != 0 for source in task.sources])[task.source[everything]]]
    whole = learner.restricted_to(teaching, _FOLDS if len(task.items) < _FEW_ITEMS else None)
    if len(task.items) < _FEW_ITEMS:
        # The axes of few training items do not span the held-out ones, and a fit to those could then go wild.
        del whole.design
    whole.regularisation = replace(learner.regularisation, l2=max(learner.regularisation.l2, _LEAST_L2))
    folds, predicted = whole.folds, np.zeros(len(task.items))
    # Under the same folds, the heads behind the losses saw nothing that these must not.
    same_folds = task.is_large and np.array_equal(folds.fold, learner.folds.fold)
    starts = learner.fold_fits if same_folds else [None] * len(folds.numbers)
    fits = [
        whole.fit(folds.rows_outside(teaching, fold), weights=weights, start=own) for fold, own in enumerate(starts)
    ]
    fits = with_shared_bias(fits)
    for fold, fit in enumerate(fits):
        items = distinct(task.item[folds.fold == fold])
        predicted[items] = whole.design.outputs(items, fit.weights)[:, 0, 0].numpy()
    gains = torch.stack([fit.calibration.values for fit in fits]).mean(0).numpy()
    voices = []
    for rows in _rows_by_voice(task, everything):
        source = int(task.source[rows[0]])
        log_gain, offset = gains[task.scales.numbers[source]].tolist() if task.scales.numbers[source] else (0.0, 0.0)
        level, unit = _level_and_unit(task, source)
        given = answers_of(task, rows, _raters_apart(task, rows, raters))
        voices.append(SourceLikelihood(given, weights[rows], unit * np.exp(log_gain), level + unit * offset))
    panel, (level, unit) = (
        LatentScoreModel(voices, len(task.items), predicted),
        _level_and_unit(task, task.scales.reference_source),
    )
    answers = np.bincount(task.item[task.entries_of(everything)], minlength=len(task.items))
    if any(voice.answers.kind.has_scale for voice in voices):
        mean = _typed_mean(task, everything)
        scaled_mean = level + unit * _mean_rating(voices, len(task.items))
    else:
        mean = scaled_mean = _share_won(voices, len(task.items))
    deviation = np.sqrt(panel.variance + max(voice.level_variance for voice in voices))
    lowest, highest = level + unit * _rating_extremes(voices, len(task.items))
    return Consensus(
        answers=answers,
        mean=mean,
        scaled_mean=scaled_mean,
        predicted=level + unit * predicted,
        score=level + unit * panel.score,
        deviation=unit * deviation,
        lowest=lowest,
        highest=highest,
    )


def _rows_by_voice(task: Task, rows: np.ndarray) -> list[np.ndarray]:
    """Divides the rows by source, but keeps together the ratings of sources that share a scale.

    Alone, a small file that the head predicts badly would be taken for noise.
    """
    voices: dict[str | int, list[np.ndarray]] = {}
    for number, of_source in split_by_source(task, rows):
        source = task.sources[number]
        voices.setdefault(source.scale_name if source.kind.has_scale else number, []).append(of_source)
    return [np.concatenate(parts) for parts in voices.values()]


def _raters_apart(task: Task, rows: np.ndarray, raters: np.ndarray) -> np.ndarray:
    """[rows of the task]: where `rows` are of several sources, each has raters of its own, one if it names none."""
    if not np.ptp(task.source[rows]):
        return raters
    return renumber((raters + 1) * len(task.sources) + task.source)[1]


def _typed_mean(task: Task, rows: np.ndarray) -> np.ndarray:
    """[items]: the mean of each one's ratings as they were typed. NaN for an item with no rating.

    Stars and percentages have no mean, so only the ratings in the range of the item's first source count.
    """
    mean = np.full(len(task.items), np.nan)
    for number, of_source in split_by_source(task, rows):
        kind = task.sources[number].kind
        if not kind.has_scale:
            continue
        entries = task.offsets[rows[_same_range(task, number)[task.source[rows]]]]
        means = _mean_by_item(task.item[entries], task.target[entries, 0], len(task.items))
        items = task.item[task.offsets[of_source]]
        items = items[np.isnan(mean[items])]
        mean[items] = kind.mirror_if_lower_is_better(means[items]) if isinstance(kind, Rating) else means[items]
    return mean


def _same_range(task: Task, number: int) -> np.ndarray:
    """[sources]: whether each is this source, or has ratings in its range."""
    first = task.sources[number].first_of_range
    if first is None:
        return np.arange(len(task.sources)) == number
    return np.array([source.first_of_range == first for source in task.sources])


def _rating_extremes(voices: list[SourceLikelihood], items: int) -> np.ndarray:
    """[2, items]: each item's lowest and highest rating on the panel's scale. NaN for an item with no rating."""
    extremes = np.full((2, items), np.nan)
    for voice in voices:
        if voice.answers.kind.has_scale:
            ratings = (voice.answers.target - voice.offset) / voice.gain
            np.fmin.at(extremes[0], voice.answers.item, ratings)
            np.fmax.at(extremes[1], voice.answers.item, ratings)
    return extremes


def _level_and_unit(task: Task, source: int) -> tuple[float, float]:
    scale = task.scales.linear[source]
    return (scale.ratings[0], scale.ratings[1] - scale.ratings[0]) if scale else (0.0, 1.0)


def _mean_rating(voices: list[SourceLikelihood], items: int) -> np.ndarray:
    rated = [voice for voice in voices if voice.answers.kind.has_scale]
    values = [(voice.answers.target - voice.offset) / voice.gain for voice in rated]
    return _mean_by_item(np.concatenate([voice.answers.item for voice in rated]), np.concatenate(values), items)


def _share_won(voices: list[SourceLikelihood], items: int) -> np.ndarray:
    pairwise = [(voice.answers.item, voice.answers.pairwise) for voice in voices]
    item = np.concatenate([own[entries] for own, duel in pairwise for entries in (duel.first, duel.second)])
    return _mean_by_item(
        item, np.concatenate([won for _, d in pairwise for won in (d.win_share, 1 - d.win_share)]), items
    )


def _mean_by_item(item: np.ndarray, values: np.ndarray, items: int) -> np.ndarray:
    counts = np.bincount(item, minlength=items)
    return np.where(counts, np.bincount(item, values, items) / counts.clip(1), np.nan)
