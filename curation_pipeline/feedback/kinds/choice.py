"""The kind `choice`: the best of a group of images."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from curation_pipeline.errors import Rejected
from curation_pipeline.feedback.cells import Cells
from curation_pipeline.feedback.kinds.base import (
    FAR_BELOW,
    Evidence,
    Form,
    Kind,
    Label,
    Predictions,
    ReadContext,
    close_call,
    group_of_images,
    log_softmax,
    x_log_x,
)

if TYPE_CHECKING:
    from torch import Tensor


class Choice(Kind):
    """A best-of-K pick, modelled as a softmax over the images' scores (the multinomial logit model).

    For n judgements, the model's outputs [n, images, 1] are scores. The targets [n, images] are probabilities: 1 for
    the winner, or equal shares for several that tie for best. `valid` [n, images] is False where a smaller group is
    padded.
    """

    name = "choice"
    layouts = (("images", "winner"),)
    label_role = "winner"
    losses = ("cross_entropy",)
    main_metric = "accuracy"
    protocol = "top-1, pooled over groups; a tie between a winner's score and a loser's counts as wrong"
    compares = True
    averaged_losses = losses

    def form(self, count: int, classes: Sequence[str] = ()) -> Form:
        """Returns the input for a person: a choice of the positions 0 to `count` - 1. A typed list of them is a tie."""
        indices = self.image_names(count)
        any_index = f"({'|'.join(indices)})"
        pattern = rf"{any_index}|\[\s*{any_index}(\s*,\s*{any_index})*\s*\]"
        return Form("options", indices, pattern, f"Type a number from 0 to {count - 1}.")

    def images(self, cells: Cells) -> list[Any]:
        """Returns the images in the `images` cell. Raises Rejected if there are fewer than two."""
        return group_of_images(cells)

    def label(self, cells: Cells, context: ReadContext) -> Label:
        """Reads the `winner` cell: an index into the images, or a list of the indices that tie for best."""
        image_count = len(self.images(cells))
        cell = cells.raw("winner")
        is_list = isinstance(cell, list) or str(cell).lstrip().startswith("[")
        numbers = cells.numbers("winner") if is_list else [cells.number("winner")]
        if not numbers or not all(number in range(image_count) for number in numbers):
            raise Rejected(f"'winner' is {cell}, not an index from 0 to {image_count - 1}")
        winners = sorted({int(number) for number in numbers})
        text = str(winners) if len(winners) > 1 else str(winners[0])
        return Label(text, [1 / len(winners) if index in winners else 0.0 for index in range(image_count)])

    def loss(self, outputs: "Tensor", targets: "Tensor", valid: "Tensor", name: str) -> "Tensor":
        """Returns [n] the KL divergence from the targets to the softmax of the scores.

        That is the cross-entropy less the label's own entropy, without which every tie would look hard.
        """
        targets = targets.masked_fill(~valid, 0)
        log_p = outputs[..., 0].float().masked_fill(~valid, FAR_BELOW).log_softmax(-1)
        return (targets.xlogy(targets) - targets * log_p).sum(-1)

    def loss_and_slopes(
        self, outputs: np.ndarray, targets: np.ndarray, valid: np.ndarray, name: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns `loss` [n], and its derivatives in the scores [n, images, 1]."""
        targets = targets * valid
        log_p = log_softmax(np.where(valid, outputs[..., 0], FAR_BELOW))
        slopes = np.exp(log_p) * targets.sum(-1, keepdims=True) - targets
        return (x_log_x(targets) - targets * log_p).sum(-1), slopes[..., None]

    def statistics(self, predictions: Predictions) -> np.ndarray:
        """Returns [n, 2]: whether a winner scores above every loser, and the cross-entropy."""
        scores = predictions.scores
        is_winner = predictions.targets > 0
        best_winner_score = np.where(is_winner, scores, -np.inf).max(1)
        best_loser_score = np.where(is_winner, -np.inf, scores).max(1)
        cross_entropy = -(predictions.targets * log_softmax(scores)).sum(1)
        return np.column_stack([best_winner_score > best_loser_score, cross_entropy])

    def metrics(self, statistics: np.ndarray) -> dict[str, float]:
        """Returns the top-1 accuracy and the mean log loss."""
        accuracy, log_loss = statistics.mean(0).tolist()
        return {"accuracy": accuracy, "log_loss": log_loss}

    def evidence(self, predictions: Predictions) -> Evidence:
        """Returns each pick's log-probability if it is honest, and if it is a mistake.

        An honest pick follows the softmax of the scores, and a mistake is any image with equal chance.
        """
        log_p = log_softmax(predictions.scores)
        return Evidence(
            if_right=(predictions.targets * log_p).sum(1),
            if_wrong=-np.log(predictions.valid.sum(1)),
            unsure=close_call(log_p),
        )

    def chance(self, predictions: Predictions) -> float:
        """Returns the accuracy of picking an image at random."""
        return float(((predictions.targets > 0).sum(1) / predictions.valid.sum(1)).mean())

    def suggest(self, outputs: np.ndarray, classes: Sequence[str]) -> str:
        """Returns the index of the image with the highest score, from outputs [images, 1]."""
        return str(outputs[:, 0].argmax())

    def suggestions(self, outputs: np.ndarray, classes: Sequence[str]) -> list[str]:
        """Returns the index of each judgement's best image, from outputs [n, images, 1]."""
        return list(map(str, outputs[..., 0].argmax(1).tolist()))

    def agreement(self, first: np.ndarray, second: np.ndarray) -> float:
        """Returns 1 if two targets [images] have a winner in common, and otherwise 0."""
        return float(first @ second > 0)

    def agreements(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Returns `agreement` [n] between the rows of two arrays of targets [n, images]."""
        return ((first * second).sum(1) > 0).astype(float)


CHOICE = Choice()
