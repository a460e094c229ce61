"""The app's quick model: Bayesian linear (ridge) regression on ratings, comparisons and classes.

A *feature row* is a position in `ImageFeatures`, and so stands for one image. The model has one output for a score, or
one for each class. A *scale* is a set of ratings whose numbers can be compared, such as the stars of raters who agree;
scale 0 is that of the stars, if there are any.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from curation_pipeline.app.taste.features import ImageFeatures

_PENALTIES_TO_TRY = 2.0 ** np.arange(-4, 6, 0.5)
_MIN_NOISE_VARIANCE = 0.1
# The standard deviation of a prior score's column, which says how readily the answers change that score's weight.
_PRIOR_COLUMN_SPREAD = 0.4
_MADE_UP_RATING_COUNT = 12
_VOTE_PER_DEVIATION = 0.5  # about the mean vote, from -1 to 1, for a lead of one standard deviation in the score


class TrainingRows(NamedTuple):
    """Answers as arrays, with a training row for each rating, class or comparison of two images.

    The choice of one image among K gives K - 1 comparisons.

    Attributes:
        first: [n] the feature row of the image, or in a comparison of the winner.
        second: [n] the feature row of the loser, or -1 if it is no comparison.
        target: [n, outputs] the rating; or 1 for a win and 0 for a tie; or the class, one-hot.
        scale: [n] a number that ratings on one scale share. It is 0 for classes, and -1 for comparisons.
        answer: [n] a number that the rows of one answer share.
    """

    first: np.ndarray
    second: np.ndarray
    target: np.ndarray
    scale: np.ndarray
    answer: np.ndarray

    @property
    def is_comparison(self) -> np.ndarray:
        """[n]: whether each row is about two images."""
        return self.second >= 0

    @property
    def answer_count(self) -> int:
        """How many answers the rows come from."""
        return len(np.unique(self.answer))

    def take(self, wanted: np.ndarray) -> "TrainingRows":
        """Returns the rows that an array of indices or booleans selects."""
        return TrainingRows(*(array[wanted] for array in self))


class PriorScore(NamedTuple):
    """A score that the model starts from, such as the checkpoint's, or the likeness to the user's words.

    Attributes:
        values: [images] standardised, for each feature row.
        weight: What it counts for until the answers say otherwise.
        may_know_answers: Whether it may have been trained on the app's answers, as a checkpoint is.
    """

    values: np.ndarray
    weight: float
    may_know_answers: bool = False


@dataclass(frozen=True)
class Regression:
    """The set-up of the regression: its inputs, and the weights that it starts from and is pulled back to.

    Attributes:
        features: The images' columns, whose weights start at 0.
        priors: Each is one more column, which starts with its own weight.
        average_rating: The rating on scale 0 that an average image is taken to have. It is for ratings that add to
            labels from elsewhere, and so may all be of bad images. Without it, the rated images are taken as average.
    """

    features: ImageFeatures
    priors: Sequence[PriorScore] = ()
    average_rating: float | None = None

    @property
    def made_up_ratings(self) -> np.ndarray:
        """Ratings of an average image, by turns one above `average_rating` and one below. Empty without it."""
        if self.average_rating is None:
            return np.zeros(0)
        return self.average_rating + np.resize([1.0, -1.0], _MADE_UP_RATING_COUNT)

    def inputs(self, feature_rows: np.ndarray) -> np.ndarray:
        """Returns [n, columns] for these images: their features, and then their prior scores."""
        prior_columns = [_PRIOR_COLUMN_SPREAD * prior.values[feature_rows] for prior in self.priors]
        return np.column_stack([self.features.columns[feature_rows], *prior_columns])

    def starting_weights(self, output_count: int) -> np.ndarray:
        """Returns the weights [columns, outputs] before any answer: 0 for the features, and its own for each prior."""
        feature_weights = np.zeros(self.features.columns.shape[1])
        prior_weights = [prior.weight / _PRIOR_COLUMN_SPREAD for prior in self.priors]
        weights = np.concatenate([feature_weights, prior_weights])
        return weights[:, None].repeat(output_count, 1)

    def equations(self, rows: TrainingRows) -> tuple[np.ndarray, np.ndarray]:
        """Returns the least-squares system for the change from the starting weights.

        A comparison's input is the difference between its two images. The rows of each rating scale are centred and
        their targets standardised, so that neither a rater's level nor a scale's unit matters.

        Returns:
            The inputs [n, columns], and the residuals [n, outputs] that the starting weights leave of the targets.
            Any made-up ratings are the last rows.
        """
        inputs = self.inputs(rows.first).astype(float)
        targets = rows.target.astype(float)
        output_count = targets.shape[1]
        is_comparison = rows.is_comparison
        differences = inputs[is_comparison] - self.inputs(rows.second[is_comparison])
        inputs[is_comparison] = _VOTE_PER_DEVIATION * differences

        scale_of_row = rows.scale
        if (scale_of_row == 0).any():
            made_up = self.made_up_ratings
            average_images = np.zeros((len(made_up), inputs.shape[1]))
            inputs = np.vstack([inputs, average_images])
            targets = np.vstack([targets, made_up[:, None].repeat(output_count, 1)])
            scale_of_row = np.append(scale_of_row, np.zeros(len(made_up), int))

        for scale in np.unique(scale_of_row[scale_of_row >= 0]):
            on_scale = scale_of_row == scale
            centred = targets[on_scale] - targets[on_scale].mean(0)
            spread = np.sqrt(np.square(centred).sum(1).mean())
            if spread > 1e-9:
                inputs[on_scale] -= inputs[on_scale].mean(0)
                targets[on_scale] = centred / spread
            else:  # one value throughout, such as a first few likes, says nothing yet
                inputs[on_scale] = 0
                targets[on_scale] = 0
        return inputs, targets - inputs @ self.starting_weights(output_count)

    def ridge_weights(self, rows: TrainingRows, penalty: float) -> np.ndarray:
        """Returns the weights [columns, outputs] that ridge regression with this penalty fits to the rows."""
        inputs, residuals = self.equations(rows)
        row_count, column_count = inputs.shape
        if row_count < column_count:  # the dual form, whose system is then the smaller
            change = inputs.T @ np.linalg.solve(inputs @ inputs.T + penalty * np.eye(row_count), residuals)
        else:
            change = np.linalg.solve(inputs.T @ inputs + penalty * np.eye(column_count), inputs.T @ residuals)
        return self.starting_weights(residuals.shape[1]) + change

    def intercepts(self, rows: TrainingRows, weights: np.ndarray) -> np.ndarray:
        """Returns the constant [outputs] to add to each class's output, which makes a common class likelier.

        It is 0 for a score, of which only the order counts. `weights` [columns, outputs] were fitted to the rows.
        """
        output_count = weights.shape[1]
        if output_count == 1 or not len(rows.first):
            return np.zeros(output_count)
        spread = np.sqrt(rows.target.var(0).sum()).clip(1e-6)
        return rows.target.mean(0) / spread - self.inputs(rows.first).mean(0) @ weights


@dataclass(frozen=True)
class TasteHead:
    """The fitted model.

    Attributes:
        regression: Its inputs and starting weights.
        penalty: The ridge penalty that the answers chose.
        outputs: [images, outputs] for each feature row, its score or how well each class fits it.
        covariance_factor: [columns, columns]. Times its own transpose, it is the posterior covariance of the weights.
    """

    regression: Regression
    penalty: float
    outputs: np.ndarray
    covariance_factor: np.ndarray

    @classmethod
    def fit(cls, regression: Regression, rows: TrainingRows) -> Self:
        """Fits the model to the rows, with the penalty of the highest marginal likelihood, and scores every image."""
        inputs, residuals = regression.equations(rows)
        # Along the eigenvectors the regression falls apart into single numbers, so each penalty is cheap to try.
        eigenvalues, eigenvectors = np.linalg.eigh(inputs.T @ inputs)
        eigenvalues = eigenvalues.clip(0)
        projections = eigenvectors.T @ inputs.T @ residuals
        penalty, noise_variance = _likeliest_penalty(eigenvalues, projections, residuals)

        precisions = eigenvalues + penalty
        change = eigenvectors @ (projections / precisions[:, None])
        weights = regression.starting_weights(residuals.shape[1]) + change
        covariance_factor = eigenvectors * np.sqrt(max(noise_variance, _MIN_NOISE_VARIANCE) / precisions)
        return cls(regression, penalty, _outputs_for_all_images(regression, rows, weights), covariance_factor)

    def standard_errors(self, feature_rows: np.ndarray) -> np.ndarray:
        """Returns [n]: how unsure the model is of each of these images' scores, as a posterior standard deviation."""
        return np.linalg.norm(self.regression.inputs(feature_rows) @ self.covariance_factor, axis=1)


def _likeliest_penalty(eigenvalues: np.ndarray, projections: np.ndarray, residuals: np.ndarray) -> tuple[float, float]:
    """Returns the penalty under which the residuals are likeliest, and the variance of the noise that goes with it.

    A weak prior pulls the penalty towards 1, which matters while the answers are few.

    Args:
        eigenvalues: [columns] of the inputs' Gram matrix.
        projections: [columns, outputs] the products of inputs and residuals, along that matrix's eigenvectors.
        residuals: [n, outputs] what the regression is to explain.
    """
    penalties = _PENALTIES_TO_TRY[:, None]
    explained = (np.square(projections).sum(1) / (eigenvalues + penalties)).sum(1)
    unexplained = (np.square(residuals).sum() - explained).clip(1e-9)
    noise_variances = unexplained / max(residuals.size, 1)
    # The three terms are -2 times a log-probability, for each penalty.
    misfit = residuals.size * np.log(noise_variances)
    complexity = residuals.shape[1] * np.log1p(eigenvalues / penalties).sum(1)
    pull_towards_one = 2 * np.log(_PENALTIES_TO_TRY) ** 2
    best = int(np.argmin(misfit + complexity + pull_towards_one))
    return float(_PENALTIES_TO_TRY[best]), float(noise_variances[best])


def _outputs_for_all_images(regression: Regression, rows: TrainingRows, weights: np.ndarray) -> np.ndarray:
    """Returns float32 [images, outputs]: what the `weights` [columns, outputs], fitted to `rows`, give every image.

    The priors are added one by one, so that the features are not copied.
    """
    feature_count = regression.features.columns.shape[1]
    outputs = regression.features.columns @ weights[:feature_count].astype(np.float32)
    outputs += regression.intercepts(rows, weights)
    for prior, prior_weights in zip(regression.priors, weights[feature_count:], strict=True):
        outputs += _PRIOR_COLUMN_SPREAD * prior.values[:, None] * prior_weights
    return outputs
