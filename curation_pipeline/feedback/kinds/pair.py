"""Which of two images is better: a winner, a tie, a probability or vote counts."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from curation_pipeline.core.errors import Rejected
from curation_pipeline.feedback.cells import Cells, Unlabelled
from curation_pipeline.feedback.kinds.base import (
    CLOSE_CALL,
    Evidence,
    Form,
    Kind,
    Label,
    Predictions,
    ReadContext,
    order_agreement,
    order_agreements,
    ratio,
    softplus,
)

if TYPE_CHECKING:
    from torch import Tensor

P_A_BY_WINNER_WORD = {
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

    def image_names(self, count: int) -> list[str]:
        return ["a", "b"]

    def form(self, count: int, classes: Sequence[str] = ()) -> Form:
        return Form("options", ("a", "b", "tie"), "a|b|tie", "Type a, b or tie.")

    def images(self, cells: Cells) -> list[Any]:
        return [cells.raw("image_a"), cells.raw("image_b")]

    def label(self, cells: Cells, context: ReadContext) -> Label:
        p_a = _probability(cells)
        return Label({1.0: "a", 0.0: "b", 0.5: "tie"}.get(p_a, f"p_a={p_a:.3g}"), [p_a, 1 - p_a])

    def loss(self, outputs: "Tensor", targets: "Tensor", valid: "Tensor", name: str) -> "Tensor":
        margin, (p_a, p_b) = outputs[:, 0, 0].float() - outputs[:, 1, 0].float(), targets.unbind(1)
        zero = margin.new_zeros(())
        # Less the label's own entropy, or every tie would look hard.
        return p_a * (-margin).logaddexp(zero) + p_b * margin.logaddexp(zero) + p_a.xlogy(p_a) + p_b.xlogy(p_b)

    def statistics(self, predictions: Predictions) -> np.ndarray:
        return np.column_stack([_margin(predictions.outputs), predictions.targets[:, 0]])

    def metrics(self, statistics: np.ndarray) -> dict[str, float]:
        margin, p_a = statistics.T
        size, towards_a = np.abs(margin), np.sign(margin)
        confidence, outcome = 1 / (1 + np.exp(-size)), 0.5 + towards_a * (p_a - 0.5)
        bins = np.minimum((confidence - 0.5) * 2 * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).clip(0).astype(int)
        return {
            "accuracy": _accuracy(statistics),
            "log_loss": float((size * (1 - outcome) - np.log(confidence)).sum() / len(margin)),
            "calibration_error": float(np.abs(np.bincount(bins, confidence - outcome)).sum() / len(margin)),
        }

    def main_value(self, statistics: np.ndarray) -> float:
        return _accuracy(statistics) if self.main_metric == "accuracy" else super().main_value(statistics)

    def evidence(self, predictions: Predictions) -> Evidence:
        margin, p_a = _margin(predictions.outputs), predictions.targets[:, 0]
        log_p_b = -softplus(margin)
        return Evidence(log_p_b + p_a * margin, log_p_b + (1 - p_a) * margin, np.abs(margin) < CLOSE_CALL)

    def chance(self, predictions: Predictions) -> float:
        return 0.5

    def near_tie(self, predictions: Predictions) -> np.ndarray:
        return np.abs(predictions.targets[:, 0] - 0.5) <= 1 / 6 + 1e-9  # two votes to one, or closer

    def suggest(self, outputs: np.ndarray, classes: Sequence[str]) -> str:
        return _winners(outputs[None])[0]

    def suggestions(self, outputs: np.ndarray, classes: Sequence[str]) -> np.ndarray:
        return _winners(outputs)

    def agreement(self, first: np.ndarray, second: np.ndarray) -> float:
        return order_agreement(first, second)

    def agreements(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return order_agreements(first, second)


def _margin(outputs: np.ndarray) -> np.ndarray:
    """[n]: by how much the first image's score leads."""
    return outputs[:, 0, 0].astype(np.float64) - outputs[:, 1, 0]


def _winners(outputs: np.ndarray) -> np.ndarray:
    margin = _margin(outputs)
    return np.array(["a", "b", "tie"], object)[np.where(np.abs(margin) < CLOSE_CALL, 2, margin < 0)]


def _accuracy(statistics: np.ndarray) -> float:
    margin, p_a = statistics.T
    return ratio(int(np.count_nonzero(margin * (p_a - 0.5) > 0)), int(np.count_nonzero(p_a != 0.5)))


def _probability(cells: Cells) -> float:
    """From the finest form that the row has."""
    if cells.has_number("votes_a") or cells.has_number("votes_b"):
        votes_a, votes_b = cells.number("votes_a"), cells.number("votes_b")
        if min(votes_a, votes_b) < 0:
            raise Rejected("a vote count is negative")
        if votes_a + votes_b == 0:
            raise Unlabelled("it has no votes")
        return votes_a / (votes_a + votes_b)
    if cells.has_number("p_a") or ("p_a" in cells.values and "winner" not in cells.values):
        if not 0 <= (p_a := cells.number("p_a")) <= 1:
            raise Rejected(f"'p_a' is {p_a:g}, not between 0 and 1")
        return p_a
    winner = cells.text("winner")
    if winner.casefold() in P_A_BY_WINNER_WORD:
        return P_A_BY_WINNER_WORD[winner.casefold()]
    if winner in (cells.text("image_a"), cells.text("image_b")):
        return float(winner == cells.text("image_a"))
    raise Rejected(f"'winner' is {winner[:60]!r}, not a, b, left, right or tie. For 1 and 0, use the role p_a")


PAIR = Pair()
