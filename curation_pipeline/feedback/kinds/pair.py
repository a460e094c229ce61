"""Which of two images is better: a winner, a tie, a probability or vote counts."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from curation_pipeline.errors import Rejected
from curation_pipeline.feedback.cells import Cells, Unlabelled
from curation_pipeline.feedback.kinds.base import (
    Evidence,
    Kind,
    Label,
    Predictions,
    ReadContext,
    close_call,
    log_softmax,
    order_agreement,
    ratio,
    soft_cross_entropy,
)

if TYPE_CHECKING:
    from torch import Tensor

_WINNERS = {
    **dict.fromkeys(("a", "left", "image_a"), 1.0),
    **dict.fromkeys(("b", "right", "image_b"), 0.0),
    **dict.fromkeys(("tie", "draw", "equal", "same"), 0.5),
}
_CALIBRATION_BINS = 10


class Pair(Kind):
    name = "pair"
    layouts = (
        ("image_a", "image_b", "winner"),
        ("image_a", "image_b", "p_a"),
        ("image_a", "image_b", "votes_a", "votes_b"),
    )
    number_roles = ("p_a", "votes_a", "votes_b")
    label_role = "winner"
    losses = ("cross_entropy",)
    main_metric = "accuracy"
    protocol = "pooled over pairs; accuracy skips tied labels and counts tied scores as wrong; calibration in 10 bins"
    compares = True
    mistakes_at_random = 0.5  # a mistake is a vote for the wrong side
    averaged_losses = losses

    def images(self, cells: Cells) -> list[Any]:
        return [cells.raw("image_a"), cells.raw("image_b")]

    def label(self, cells: Cells, context: ReadContext) -> Label:
        p_a = _probability(cells)
        return Label({1.0: "a", 0.0: "b", 0.5: "tie"}.get(p_a, f"p_a={p_a:.3g}"), [p_a, 1 - p_a])

    def loss(self, outputs: "Tensor", targets: "Tensor", valid: "Tensor", name: str) -> "Tensor":
        return soft_cross_entropy(outputs, targets, valid)

    def statistics(self, predictions: Predictions) -> np.ndarray:
        scores = predictions.scores
        return np.column_stack([scores[:, 0] - scores[:, 1], predictions.targets[:, 0]])

    def metrics(self, statistics: np.ndarray) -> dict[str, float]:
        margin, p_a = statistics.T
        confidence = np.exp(-np.logaddexp(0, -np.abs(margin)))
        outcome = np.where(margin > 0, p_a, np.where(margin < 0, 1 - p_a, 0.5))
        bins = np.minimum((confidence - 0.5) * 2 * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).clip(0).astype(int)
        return {
            "accuracy": ratio((margin * (p_a - 0.5) > 0).sum(), (p_a != 0.5).sum()),
            "log_loss": float(np.mean(p_a * np.logaddexp(0, -margin) + (1 - p_a) * np.logaddexp(0, margin))),
            "calibration_error": float(np.abs(np.bincount(bins, confidence - outcome)).sum() / len(margin)),
        }

    def evidence(self, predictions: Predictions) -> Evidence:
        log_p, targets = log_softmax(predictions.scores), predictions.targets
        return Evidence((targets * log_p).sum(1), (targets * log_p[:, ::-1]).sum(1), close_call(log_p))

    def chance(self, predictions: Predictions) -> float:
        return 0.5

    def near_tie(self, predictions: Predictions) -> np.ndarray:
        return np.abs(predictions.targets[:, 0] - 0.5) <= 1 / 6 + 1e-9  # two votes to one, or closer

    def suggest(self, outputs: np.ndarray, classes: Sequence[str]) -> str:
        return "tie" if close_call(outputs.T)[0] else "ab"[int(outputs[:, 0].argmax())]

    def agreement(self, first: np.ndarray, second: np.ndarray) -> float:
        return order_agreement(first, second)


def _probability(cells: Cells) -> float:
    """From the finest form that the row has."""
    if cells.has("votes_a") or cells.has("votes_b"):
        votes_a, votes_b = cells.number("votes_a"), cells.number("votes_b")
        if min(votes_a, votes_b) < 0:
            raise Rejected("a vote count is negative")
        if votes_a + votes_b == 0:
            raise Unlabelled("it has no votes")
        return votes_a / (votes_a + votes_b)
    if cells.has("p_a") or ("p_a" in cells.values and "winner" not in cells.values):
        if not 0 <= (p_a := cells.number("p_a")) <= 1:
            raise Rejected(f"'p_a' is {p_a:g}, not between 0 and 1")
        return p_a
    winner = cells.text("winner")
    if winner.casefold() in _WINNERS:
        return _WINNERS[winner.casefold()]
    if winner in (cells.text("image_a"), cells.text("image_b")):
        return float(winner == cells.text("image_a"))
    raise Rejected(f"'winner' is {winner[:60]!r}, not a, b, left, right or tie. For 1 and 0, use the role p_a")


PAIR = Pair()
