"""The next question, by `label_next`'s rule of the most telling answer, taken anew after every answer."""

from dataclasses import dataclass

import numpy as np
import torch

from curation_pipeline.app.taste.features import ImageFeatures
from curation_pipeline.app.taste.head import TasteHead
from curation_pipeline.mining.gram import gram_matrix
from curation_pipeline.mining.label_next.variance_reduction import greedy_variance_reduction

_CANDIDATES, _MOST_KNOWN = 700, 2000
_NOISE = 0.3  # of an answer; set low, or the questions would dwell on a few strong directions
_WORN_BY_ASKING = 0.25  # in standard deviations of the score, for each time that an image has been shown


@dataclass(frozen=True)
class Chooser:
    """`answers` counts, for each row, the answers so far. With a `head`, the aim is to find the best images."""

    features: ImageFeatures
    answers: np.ndarray
    head: TasteHead | None
    rng: np.random.Generator

    def choose(self, among: np.ndarray, count: int, beside: np.ndarray) -> np.ndarray:
        """Up to `count` of the rows `among`, to be shown with the rows `beside`."""
        return self._promising(self.head, among, count) if self.head else self._telling(among, count, beside)

    def _promising(self, head: TasteHead, among: np.ndarray, count: int) -> np.ndarray:
        score = head.outputs[among, 0] - _WORN_BY_ASKING * self.answers[among]
        best = np.argsort(-score)[:_CANDIDATES]
        return among[best[np.argsort(-score[best] - head.deviation(among[best]))[:count]]]

    def _telling(self, among: np.ndarray, count: int, beside: np.ndarray) -> np.ndarray:
        """Those whose answers would tell most about the others, among those with the fewest answers."""
        answers = self.answers[among]
        # Twice as many as are needed, or the same images would meet again in every round.
        enough = min(count if count + len(beside) == 1 else 2 * count, len(among))
        fewest = among[answers <= np.partition(answers, enough - 1)[enough - 1]]
        candidates = self.rng.choice(fewest, min(len(fewest), _CANDIDATES), replace=False)
        if self.answers[candidates].any():
            return candidates[np.argsort(self.answers[candidates], kind="stable")[:count]]
        known = np.r_[self.rng.permutation(np.flatnonzero(self.answers))[:_MOST_KNOWN], beside]
        new, old = (torch.from_numpy(self.features.columns[rows]) for rows in (candidates, known))
        precision = gram_matrix(old.T) / _NOISE + torch.eye(old.shape[1])
        spread = torch.linalg.solve_triangular(torch.linalg.cholesky(precision), new.T, upper=False)
        picks, _ = greedy_variance_reduction(
            gram_matrix(spread.T), torch.full((len(new),), _NOISE), list(range(len(new))), count
        )
        return candidates[picks]
