"""Each generator's mean score with the effects of the prompts taken out, and the errors of those means.

This is a two-way fixed-effects model. A generator's mean score under a prompt is the sum of a term for the generator
and a term for the prompt, fitted by least squares. So a generator gains nothing from having been given easier prompts.
Where all have the same prompts, the lead of one over another is that of a paired t-test. A *cell* is the images of one
generator under one prompt.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import stdtrit

from curation_pipeline.cli.compare.standings import Estimate

# The designs, which say what an interval holds for.
OVER_PROMPTS = "over prompts"  # new prompts of the same kind
THESE_PROMPTS = "these prompts"  # new images for these prompts only
UNPAIRED = "unpaired"  # plain means, whose differences may come from the prompts

_ENOUGH_PROMPTS = 10
_MIN_DEGREES_OF_FREEDOM = 4


@dataclass(frozen=True)
class GeneratorMeans:
    """The generators' mean scores, adjusted for their prompts, with what it takes to give intervals.

    Attributes:
        design: `OVER_PROMPTS`, `THESE_PROMPTS` or `UNPAIRED`.
        values: [generators] the mean that each would have over all the prompts.
        covariance: [generators, generators] of the errors of `values`.
        degrees_of_freedom: [generators].
        cell_means: [prompts, generators] the mean score under each prompt, or NaN where there is no image.
    """

    design: str
    values: np.ndarray
    covariance: np.ndarray
    degrees_of_freedom: np.ndarray
    cell_means: np.ndarray

    def mean_of(self, generator: int, image_count: int) -> Estimate:
        """Returns one generator's adjusted mean with its 95% interval. `image_count` becomes its `n`."""
        contrast = np.zeros(len(self.values))
        contrast[generator] = 1
        return self._estimate(contrast, image_count)

    def lead(self, first: int, second: int) -> tuple[Estimate, int]:
        """Returns how far the generator `first` is ahead of `second`, and under how many prompts it is higher.

        The estimate's `n` counts the prompts that both have. In the unpaired design it is 0.
        """
        contrast = np.zeros(len(self.values))
        contrast[first] = 1
        contrast[second] = -1
        gap_by_prompt = self.cell_means[:, first] - self.cell_means[:, second]
        shared_prompts = 0 if self.design == UNPAIRED else int(np.isfinite(gap_by_prompt).sum())
        prompts_won = int((gap_by_prompt > 0).sum())
        return self._estimate(contrast, shared_prompts), prompts_won

    def _estimate(self, contrast: np.ndarray, n: int) -> Estimate:
        """Returns the means' sum weighted by `contrast` [generators], with Student's 95% interval if it has one."""
        value = float(contrast @ self.values)
        degrees_of_freedom = self.degrees_of_freedom[contrast != 0].min()
        if degrees_of_freedom < _MIN_DEGREES_OF_FREEDOM:
            return Estimate(value, None, None, n)
        variance = max(contrast @ self.covariance @ contrast, 0)
        if self.design == OVER_PROMPTS:
            variance *= 1 + 1 / degrees_of_freedom  # Bessel's correction, which the sandwich estimate lacks
        t_quantile = float(stdtrit(degrees_of_freedom, 0.975))
        half_width = t_quantile * variance**0.5 + 1e-9  # never zero, or rounding errors would tell equals apart
        return Estimate(value, value - half_width, value + half_width, n)


def fit_generator_means(generator: np.ndarray, prompt: np.ndarray, scores: np.ndarray) -> GeneratorMeans:
    """Fits the generators' means, in the design that their shared prompts allow.

    Args:
        generator: [images] the generator of each image, numbered from 0.
        prompt: [images] its prompt, numbered from 0. An image without a prompt has a number to itself.
        scores: [images].
    """
    counts, cell_means = _cell_counts_and_means(generator, prompt, scores)
    has_images = counts > 0
    design = _choose_design(counts)
    if design == OVER_PROMPTS:
        return _with_errors_over_prompts(cell_means)
    if design == THESE_PROMPTS:
        return _with_errors_within_prompts(generator, prompt, scores, THESE_PROMPTS)
    if has_images.sum(0).min() >= _ENOUGH_PROMPTS:
        # There are prompts enough for the images of one prompt to count as one.
        _, generator = np.nonzero(has_images)
        scores = cell_means[has_images]
    one_prompt_for_all = np.zeros(len(scores), int)
    return _with_errors_within_prompts(generator, one_prompt_for_all, scores, UNPAIRED)


def _choose_design(counts: np.ndarray) -> str:
    """Returns the design for these numbers of images [prompts, generators].

    It is unpaired if shared prompts do not link all the generators, or if they are fewer than ten and under half of all
    prompts. Otherwise it is over prompts, unless they are fewer than ten and each generator has enough repeats under a
    prompt to show how its images vary.
    """
    has_images = counts > 0
    shared = has_images[has_images.sum(1) > 1]  # the prompts that several generators have
    prompts_in_common = shared.T.astype(float) @ shared  # [generators, generators]
    linked_sets, _ = connected_components(prompts_in_common, directed=False)
    if linked_sets > 1:
        return UNPAIRED
    if len(shared) >= _ENOUGH_PROMPTS:
        return OVER_PROMPTS
    if len(counts) > 2 * len(shared):
        return UNPAIRED  # a few prompts that coincide by chance are no basis
    if _degrees_of_freedom_within_prompts(counts).min() >= _MIN_DEGREES_OF_FREEDOM:
        return THESE_PROMPTS
    return OVER_PROMPTS


def _degrees_of_freedom_within_prompts(counts: np.ndarray) -> np.ndarray:
    """Returns [generators]: how many images each has beyond the first for each prompt."""
    return (counts - 1).clip(0).sum(0)


def _cell_counts_and_means(
    generator: np.ndarray, prompt: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the number of images and their mean score, both [prompts, generators]. With no image the mean is NaN."""
    shape = (prompt.max() + 1, generator.max() + 1)
    counts = np.zeros(shape)
    sums = np.zeros(shape)
    np.add.at(counts, (prompt, generator), 1)
    np.add.at(sums, (prompt, generator), scores)
    return counts, np.where(counts > 0, sums / counts.clip(1), np.nan)


class _TwoWayFit:
    """The least-squares fit of a prompt's level plus a generator's effect to the cell means [prompts, generators].

    Attributes:
        has_images: [prompts, generators] which cells have a mean.
        share: [prompts, generators] each cell's weight in the mean over its prompt's cells.
        prompt_levels: [prompts].
        values: [generators] each one's effect plus the mean level.
        residuals: [prompts, generators], 0 in empty cells.
        sensitivity: [generators, generators] from a change in one prompt's centred means to that in `values`.
    """

    def __init__(self, cell_means: np.ndarray) -> None:
        self.has_images = np.isfinite(cell_means)
        self.share = self.has_images / self.has_images.sum(1, keepdims=True)
        # The normal equations of the effects, once the levels are eliminated. Effects are fixed only up to a constant.
        normal_matrix = np.diag(self.has_images.sum(0)) - self.has_images.T @ self.share
        inverse = np.linalg.pinv(normal_matrix, rcond=1e-10, hermitian=True)
        effects = inverse @ _centred_by_prompt(cell_means).sum(0)
        self.prompt_levels = np.nanmean(cell_means - effects, 1)
        self.values = effects + self.prompt_levels.mean()
        self.residuals = _centred_by_prompt(cell_means - effects)
        self.sensitivity = (inverse - self.share.mean(0) @ inverse).T


def _centred_by_prompt(cells: np.ndarray) -> np.ndarray:
    """Returns the cells [prompts, generators] less their prompt's mean, with 0 for the empty ones."""
    return np.nan_to_num(cells - np.nanmean(cells, 1, keepdims=True))


def _with_errors_over_prompts(cell_means: np.ndarray) -> GeneratorMeans:
    """Fits the means, with errors from how the prompts differ: the sandwich estimate, clustered by prompt."""
    fit = _TwoWayFit(cell_means)
    level_deviations = fit.prompt_levels - fit.prompt_levels.mean()
    # [prompts, generators]: how far each prompt moves each mean.
    influence = fit.residuals @ fit.sensitivity + level_deviations[:, None] / len(cell_means)
    is_shared_prompt = fit.has_images.sum(1) > 1
    degrees_of_freedom = fit.has_images[is_shared_prompt].sum(0) - 1
    return GeneratorMeans(OVER_PROMPTS, fit.values, influence.T @ influence, degrees_of_freedom, cell_means)


def _with_errors_within_prompts(
    generator: np.ndarray, prompt: np.ndarray, scores: np.ndarray, design: str
) -> GeneratorMeans:
    """Fits the means, with errors from how a generator's images vary under one prompt. Arrays are [images]."""
    counts, cell_means = _cell_counts_and_means(generator, prompt, scores)
    fit = _TwoWayFit(cell_means)
    degrees_of_freedom = _degrees_of_freedom_within_prompts(counts)
    squared_deviations = (scores - cell_means[prompt, generator]) ** 2
    variance_of_generator = np.bincount(generator, squared_deviations) / degrees_of_freedom.clip(1)

    cell_prompt, cell_generator = np.nonzero(fit.has_images)
    variance_of_cell = variance_of_generator[cell_generator] / counts[fit.has_images]
    # A cell's mean moves `values` through its prompt's centred means, and through the mean of the prompts' levels.
    centred_change = np.eye(len(fit.values))[cell_generator] - fit.share[cell_prompt]
    level_change = fit.share[cell_prompt, cell_generator, None] / len(cell_means)
    slopes = centred_change @ fit.sensitivity + level_change  # [cells, generators]
    covariance = slopes.T * variance_of_cell @ slopes
    return GeneratorMeans(design, fit.values, covariance, degrees_of_freedom, cell_means)
