"""The best of a group of images."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from curation_pipeline.core.errors import Rejected
from curation_pipeline.feedback.cells import Cells
from curation_pipeline.feedback.kinds.base import (
    Evidence,
    Form,
    Kind,
    Label,
    Predictions,
    ReadContext,
    close_call,
    group_of_images,
    log_softmax,
    soft_cross_entropy,
)

if TYPE_CHECKING:
    from torch import Tensor


class Choice(Kind):
    name = "choice"
    layouts = (("images", "winner"),)
    label_role = "winner"
    losses = ("cross_entropy",)
    main_metric = "accuracy"
    protocol = "top-1, pooled over groups; a tie between a winner's score and a loser's counts as wrong"
    compares = True
    averaged_losses = losses

    def form(self, count: int, classes: Sequence[str] = ()) -> Form:
        index = f"({'|'.join(names := self.image_names(count))})"
        pattern = rf"{index}|\[\s*{index}(\s*,\s*{index})*\s*\]"
        return Form("options", names, pattern, f"Type a number from 0 to {count - 1}.")

    def images(self, cells: Cells) -> list[Any]:
        return group_of_images(cells)

    def label(self, cells: Cells, context: ReadContext) -> Label:
        """`winner` is an index, or a list of the indices that tie for best."""
        size, given = len(self.images(cells)), cells.raw("winner")
        several = isinstance(given, list) or str(given).lstrip().startswith("[")
        winners = sorted(set(cells.numbers("winner") if several else [cells.number("winner")]))
        if not winners or not all(winner in range(size) for winner in winners):
            raise Rejected(f"'winner' is {given}, not an index from 0 to {size - 1}")
        text = str([int(winner) for winner in winners] if len(winners) > 1 else int(winners[0]))
        return Label(text, [(index in winners) / len(winners) for index in range(size)])

    def loss(self, outputs: "Tensor", targets: "Tensor", valid: "Tensor", name: str) -> "Tensor":
        return soft_cross_entropy(outputs, targets, valid)

    def statistics(self, predictions: Predictions) -> np.ndarray:
        scores, won = predictions.scores, predictions.targets > 0
        correct = np.where(won, scores, -np.inf).max(1) > np.where(won, -np.inf, scores).max(1)
        return np.column_stack([correct, -(predictions.targets * log_softmax(scores)).sum(1)])

    def metrics(self, statistics: np.ndarray) -> dict[str, float]:
        return dict(zip(("accuracy", "log_loss"), statistics.mean(0).tolist(), strict=True))

    def evidence(self, predictions: Predictions) -> Evidence:
        log_p = log_softmax(predictions.scores)
        return Evidence((predictions.targets * log_p).sum(1), -np.log(predictions.valid.sum(1)), close_call(log_p))

    def chance(self, predictions: Predictions) -> float:
        return float(((predictions.targets > 0).sum(1) / predictions.valid.sum(1)).mean())

    def suggest(self, outputs: np.ndarray, classes: Sequence[str]) -> str:
        return str(outputs[:, 0].argmax())

    def suggestions(self, outputs: np.ndarray, classes: Sequence[str]) -> list[str]:
        return list(map(str, outputs[..., 0].argmax(1).tolist()))

    def agreement(self, first: np.ndarray, second: np.ndarray) -> float:
        return float(first @ second > 0)

    def agreements(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return ((first * second).sum(1) > 0) * 1.0


CHOICE = Choice()
