"""Each generator's mean with the prompts' own effects taken out, and the errors of those means.

A generator's mean under a prompt is modelled as the sum of a term for each, by least squares. So a generator gains
nothing from having been given easier prompts. Where all have the same prompts, a lead is that of a paired t-test.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import stdtrit

from curation_pipeline.cli.compare.standings import Estimate

OVER_PROMPTS, THESE_PROMPTS, UNPAIRED = "over prompts", "these prompts", "unpaired"
_ENOUGH_PROMPTS, _FEWEST_DEGREES = 10, 4


@dataclass(frozen=True)
class Effects:
    design: str
    values: np.ndarray  # [generators]
    covariance: np.ndarray  # [generators, generators]
    degrees: np.ndarray  # [generators], of freedom
    cells: np.ndarray  # [prompts, generators]: the means, NaN where there is no image

    def of(self, generator: int, images: int) -> Estimate:
        return self._estimate(np.eye(len(self.values))[generator], images)

    def lead(self, first: int, second: int) -> tuple[Estimate, int]:
        """Its `n` counts the prompts that both have. With it comes on how many of them the first is higher."""
        gaps, axes = self.cells[:, first] - self.cells[:, second], np.eye(len(self.values))
        shared = 0 if self.design == UNPAIRED else int(np.isfinite(gaps).sum())
        return self._estimate(axes[first] - axes[second], shared), int((gaps > 0).sum())

    def _estimate(self, contrast: np.ndarray, n: int) -> Estimate:
        value, degrees = float(contrast @ self.values), self.degrees[contrast != 0].min()
        if degrees < _FEWEST_DEGREES:
            return Estimate(value, None, None, n)
        variance = max(contrast @ self.covariance @ contrast, 0) * (1 + (self.design == OVER_PROMPTS) / degrees)
        half = float(stdtrit(degrees, 0.975)) * variance**0.5 + 1e-9  # or rounding would tell equals apart
        return Estimate(value, value - half, value + half, n)


def fit_effects(generator: np.ndarray, prompt: np.ndarray, values: np.ndarray) -> Effects:
    """All are [images]. Generators and prompts are numbered from 0; an image without a prompt has its own number."""
    counts, cells = _cell_means(generator, prompt, values)
    has = counts > 0
    shared = has[has.sum(1) > 1]
    linked = connected_components(shared.T.astype(float) @ shared, directed=False)[0] == 1
    within = (counts - 1).clip(0).sum(0)
    if linked and len(shared) < _ENOUGH_PROMPTS:
        if len(cells) > 2 * len(shared):
            linked = False  # a few prompts that coincide by chance are no basis
        elif within.min() >= _FEWEST_DEGREES:
            return _for_these_prompts(generator, prompt, values, THESE_PROMPTS)
    if linked:
        return _over_prompts(cells)
    if has.sum(0).min() >= _ENOUGH_PROMPTS:  # the images of one prompt count as one
        generator, values = np.nonzero(has)[1], cells[has]
    return _for_these_prompts(generator, np.zeros(len(values), int), values, UNPAIRED)


def _cell_means(generator: np.ndarray, prompt: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    counts, sums = np.zeros((2, prompt.max() + 1, generator.max() + 1))
    np.add.at(counts, (prompt, generator), 1)
    np.add.at(sums, (prompt, generator), values)
    return counts, np.where(counts, sums / counts.clip(1), np.nan)


class _Fit:
    def __init__(self, cells: np.ndarray) -> None:
        self.has = np.isfinite(cells)
        self.share = self.has / self.has.sum(1, keepdims=True)
        inverse = np.linalg.pinv(np.diag(self.has.sum(0)) - self.has.T @ self.share, rcond=1e-10, hermitian=True)
        effects = inverse @ self.centred(cells).sum(0)
        self.levels = np.nanmean(cells - effects, 1)
        self.values, self.residuals = effects + self.levels.mean(), self.centred(cells - effects)
        # From a change in one prompt's centred means to that in the values.
        self.response = (inverse - self.share.mean(0) @ inverse).T

    def centred(self, cells: np.ndarray) -> np.ndarray:
        return np.nan_to_num(cells - np.nanmean(cells, 1, keepdims=True))


def _over_prompts(cells: np.ndarray) -> Effects:
    """The sandwich estimate, with the prompt as the unit."""
    fit = _Fit(cells)
    influence = fit.residuals @ fit.response + (fit.levels - fit.levels.mean())[:, None] / len(cells)
    degrees = fit.has[fit.has.sum(1) > 1].sum(0) - 1
    return Effects(OVER_PROMPTS, fit.values, influence.T @ influence, degrees, cells)


def _for_these_prompts(generator: np.ndarray, prompt: np.ndarray, values: np.ndarray, design: str) -> Effects:
    """The errors come from how a generator's images vary under one prompt."""
    counts, cells = _cell_means(generator, prompt, values)
    fit, degrees = _Fit(cells), (counts - 1).clip(0).sum(0)
    variances = np.bincount(generator, (values - cells[prompt, generator]) ** 2) / degrees.clip(1)
    prompts, generators = np.nonzero(fit.has)
    centred = np.eye(len(degrees))[generators] - fit.share[prompts]
    slopes = centred @ fit.response + fit.share[prompts, generators, None] / len(cells)
    covariance = slopes.T * (variances[generators] / counts[fit.has]) @ slopes
    return Effects(design, fit.values, covariance, degrees, cells)
