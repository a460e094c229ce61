"""How high a figure could go, given how far the raters disagree among themselves."""

import math
from functools import partial

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from curation_pipeline.feedback.kinds.base import CLASSES
from curation_pipeline.feedback.kinds.correlation import rank_correlation
from curation_pipeline.feedback.raters.answers import is_rating_or_comparison
from curation_pipeline.feedback.raters.latent_scores import fit_latent_scores
from curation_pipeline.feedback.raters.reliability import other_raters_class_votes
from curation_pipeline.reward.figures.evaluation_set import PLCC_MEANS, SRCC_MEANS, EvaluationSet, MeanLabels
from curation_pipeline.reward.figures.intervals import Figure
from curation_pipeline.reward.tasks.agreement import answers_of
from curation_pipeline.reward.tasks.task import Task

OF_RATINGS = "estimated from the spread of each image's ratings: what a model that knew the true means would reach"
OF_TIES = "what a perfect order would reach, given how many of the labels tie"
OF_VOTES = "each answer predicted from the other raters' answers about its images; low where those are few"
_WORTH_STATING = 0.9  # a cap from ties that is below this
_FEWEST_OTHERS = 2
_LEAST_COVERED = 0.8  # of the rows, which must have that many other raters
_FEWEST_REPEATS = 10
_FEWEST_MEETINGS = 10  # of the median image, for scores from comparisons to stand as its truth


class Crowd:
    """All the answers of one source, in every split. `raters` has a number, or -1, for each row of the task."""

    def __init__(self, task: Task, source: int, raters: np.ndarray) -> None:
        self._task, self._rows = task, task.without_outliers(np.flatnonzero(task.source == source))
        self._answers, self._entries = answers_of(task, self._rows, raters), task.entries_of(self._rows)
        kind, self._panel = self._answers.kind, None
        repeated = np.bincount(self._answers.item).max() > 1
        # Comparisons with no rater and no repeat may all be one person's, or derived from scores.
        by_several = task.questions.has_repeats or (self._answers.rater >= 0).any()
        if repeated and is_rating_or_comparison(kind, self._answers.sizes) and (kind.has_scale or by_several):
            self._panel, self._voice = fit_latent_scores(self._answers)

    def ceiling(self, eval_set: EvaluationSet) -> tuple[list[Figure], str]:
        """No figure where too few people answered the same questions."""
        if eval_set.kind.has_scale and not eval_set.mean_ratings:
            return _under_ties(eval_set), OF_TIES
        if eval_set.kind.has_scale:
            return self._of_ratings(eval_set), OF_RATINGS
        outputs, others = self._task.empty_outputs(), np.zeros(len(self._task.item))
        if self._panel:
            outputs[self._entries, 0, 0], _, others[self._entries] = self._panel.leave_rater_out(self._voice)
        elif eval_set.kind.head == CLASSES and self._task.questions.has_repeats:
            votes = other_raters_class_votes(self._answers, np.ones(len(self._rows)))
            coin = np.random.default_rng(0).random(votes.shape) / 2  # settles a tie, which would count as wrong
            outputs[self._entries, 0, : votes.shape[1]], others[self._entries] = votes + coin, votes.sum(1)
        covered = np.minimum.reduceat(others, self._task.offsets[:-1])[eval_set.rows] >= _FEWEST_OTHERS
        return [eval_set.headline_figure([outputs])] if covered.mean() >= _LEAST_COVERED else [], OF_VOTES

    def strengths(self, eval_set: EvaluationSet) -> MeanLabels | None:
        """Each image's Bradley-Terry score, where comparisons tie the images into one pool and each has many."""
        answers, items = self._answers, len(self._task.items)
        if not answers.kind.compares or np.median(np.unique(answers.item, return_counts=True)[1]) < _FEWEST_MEETINGS:
            return None
        first, second = answers.item[answers.pairwise.first], answers.item[answers.pairwise.second]
        graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(items, items))
        tied, entries = connected_components(graph, directed=False)[1], self._task.entries_of(eval_set.rows)
        item, place = np.unique(self._task.item[entries], return_index=True)
        if len(np.unique(tied[item])) > 1:
            return None
        return MeanLabels(entries[place], (self._panel or fit_latent_scores(answers)[0]).score[item], item)

    def _of_ratings(self, eval_set: EvaluationSet) -> list[Figure]:
        if not (eval_set.mean_ratings and self._panel) or self._answers.repeats_are_copies:
            return []
        task, place = self._task, np.searchsorted(self._rows, eval_set.rows)
        question = np.unique(task.questions.of_row[eval_set.rows], return_inverse=True)[1]
        count, bias, given = np.bincount(question), self._voice.bias[place], self._answers.target[place]
        if (count - 1).sum() < _FEWEST_REPEATS:
            return []
        lean = np.bincount(question, bias) / count
        within = np.bincount(question, (given - bias - (eval_set.mean_ratings.value - lean)[question]) ** 2)
        return eval_set.bootstrap(
            partial(_attainable, eval_set.mean_ratings.value, lean, within, count), eval_set.mean_ratings
        )


def _under_ties(eval_set: EvaluationSet) -> list[Figure]:
    """Likes of which few are given cannot correlate highly with any score."""
    given = np.sort(eval_set.task.target[eval_set.task.offsets[eval_set.rows], 0])
    cap = rank_correlation(np.arange(len(given)), given)
    return (
        [Figure("srcc", cap, None, None, len(given))]
        if eval_set.headline_metric == "srcc" and cap < _WORTH_STATING
        else []
    )


def _attainable(
    means: np.ndarray, lean: np.ndarray, within: np.ndarray, count: np.ndarray, positions: np.ndarray
) -> dict[str, float]:
    """The root of the means' reliability. Their noise is the raters' scatter, and the lean of those who rated each."""
    means, lean, within, count = (values[positions] for values in (means, lean, within, count))
    if not (means.var() and (count - 1).sum()):
        return dict.fromkeys((SRCC_MEANS, PLCC_MEANS), math.nan)
    noise = within.sum() / (count - 1).sum() * (1 / count).mean() + lean.var()
    linear = math.sqrt(max(1 - noise / means.var(ddof=1), 0))
    return {SRCC_MEANS: 6 / math.pi * math.asin(linear / 2), PLCC_MEANS: linear}  # as for normal values
