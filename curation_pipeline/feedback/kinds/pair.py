"""The kind `pair`: which of two images is better, given as a winner, a tie, a probability or counts of votes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from curation_pipeline.errors import Rejected
from curation_pipeline.feedback.cells import Cells, Unlabelled
from curation_pipeline.feedback.kinds.base import (
    CLOSE_CALL_LOG_ODDS,
    Evidence,
    Form,
    Kind,
    Label,
    Predictions,
    ReadContext,
    ratio,
    softplus,
    x_log_x,
)
from curation_pipeline.feedback.kinds.correlation import order_agreement, order_agreements

if TYPE_CHECKING:
    from torch import Tensor

# What a `winner` cell may say, and the probability that this gives to image a being the better one.
P_A_BY_WINNER_WORD = {
    **dict.fromkeys(("a", "left", "image_a"), 1.0),
    **dict.fromkeys(("b", "right", "image_b"), 0.0),
    **dict.fromkeys(("tie", "draw", "equal", "same"), 0.5),
}
_TEXT_BY_P_A = {1.0: "a", 0.0: "b", 0.5: "tie"}
_CALIBRATION_BINS = 10
_NEAR_TIE_FROM_EVEN = 1 / 6 + 1e-9  # how far p_a is from a half at two votes to one


class Pair(Kind):
    """A comparison of images a and b, under the Bradley-Terry model: P(a wins) = sigmoid(score a - score b).

    That difference of scores is the *margin*. For n pairs, the model's outputs [n, 2, 1] are the scores. The targets
    [n, 2] are (p_a, 1 - p_a), where p_a is the label's probability that a is better: 1, 0, a half for a tie, or a share
    of votes.
    """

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
        """Returns "a" and "b"."""
        return ["a", "b"]

    def form(self, count: int, classes: Sequence[str] = ()) -> Form:
        """Returns the input for a person: a choice of a, b or tie."""
        return Form("options", ("a", "b", "tie"), "a|b|tie", "Type a, b or tie.")

    def images(self, cells: Cells) -> list[Any]:
        """Returns the cells `image_a` and `image_b`."""
        return [cells.raw("image_a"), cells.raw("image_b")]

    def label(self, cells: Cells, context: ReadContext) -> Label:
        """Reads the row's votes, probability or winner. The text is "a", "b", "tie", or such as "p_a=0.7"."""
        p_a = _read_p_a(cells)
        return Label(_TEXT_BY_P_A.get(p_a, f"p_a={p_a:.3g}"), [p_a, 1 - p_a])

    def loss(self, outputs: "Tensor", targets: "Tensor", valid: "Tensor", name: str) -> "Tensor":
        """Returns [n] the KL divergence from the label to the Bradley-Terry probabilities.

        That is the cross-entropy less the label's own entropy, without which every tie would look hard.
        """
        margin = outputs[:, 0, 0].float() - outputs[:, 1, 0].float()
        p_a, p_b = targets.unbind(1)
        zero = margin.new_zeros(())
        cross_entropy = p_a * (-margin).logaddexp(zero) + p_b * margin.logaddexp(zero)
        return cross_entropy + p_a.xlogy(p_a) + p_b.xlogy(p_b)

    def loss_and_slopes(
        self, outputs: np.ndarray, targets: np.ndarray, valid: np.ndarray, name: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns `loss` [n], and its derivatives in the scores [n, 2, 1]."""
        margin = outputs[:, 0, 0] - outputs[:, 1, 0]
        p_a = targets[:, 0]
        log_total_odds = softplus(margin)
        predicted_p_a = np.exp(margin - log_total_odds)
        label_terms = x_log_x(targets)
        slope = predicted_p_a - p_a
        losses = log_total_odds - p_a * margin + label_terms[:, 0] + label_terms[:, 1]
        return losses, np.stack([slope, -slope]).T[..., None]

    def statistics(self, predictions: Predictions) -> np.ndarray:
        """Returns [n, 2]: each pair's margin and p_a."""
        return np.column_stack([_margin(predictions.outputs), predictions.targets[:, 0]])

    def metrics(self, statistics: np.ndarray) -> dict[str, float]:
        """Returns the accuracy, the mean log loss, and the expected calibration error (ECE)."""
        margin, p_a = statistics.T
        lead = np.abs(margin)
        # The probability that the image with the higher score wins: by the model, and by the label.
        confidence = 1 / (1 + np.exp(-lead))
        outcome = 0.5 + np.sign(margin) * (p_a - 0.5)
        log_losses = lead * (1 - outcome) - np.log(confidence)
        # The bins divide the range of confidence, 0.5 to 1, evenly.
        bins = np.minimum((confidence - 0.5) * 2 * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).clip(0).astype(int)
        overconfidence_by_bin = np.bincount(bins, confidence - outcome)
        return {
            "accuracy": _accuracy(statistics),
            "log_loss": float(log_losses.sum() / len(margin)),
            "calibration_error": float(np.abs(overconfidence_by_bin).sum() / len(margin)),
        }

    def main_value(self, statistics: np.ndarray) -> float:
        """Returns the main metric without computing the others, unless a subclass has chosen another one."""
        return _accuracy(statistics) if self.main_metric == "accuracy" else super().main_value(statistics)

    def evidence(self, predictions: Predictions) -> Evidence:
        """Returns each label's log-probability if it is honest, and if it is a mistake.

        An honest vote follows Bradley-Terry, and a mistake is such a vote with its sides swapped.
        """
        margin = _margin(predictions.outputs)
        p_a = predictions.targets[:, 0]
        log_p_b_wins = -softplus(margin)  # and log P(a wins) is this plus the margin
        return Evidence(
            if_right=log_p_b_wins + p_a * margin,
            if_wrong=log_p_b_wins + (1 - p_a) * margin,
            unsure=np.abs(margin) < CLOSE_CALL_LOG_ODDS,
        )

    def chance(self, predictions: Predictions) -> float:
        """Returns the accuracy of tossing a coin."""
        return 0.5

    def near_tie(self, predictions: Predictions) -> np.ndarray:
        """Returns bool [n]: whether each label is split two votes to one, or more evenly."""
        return np.abs(predictions.targets[:, 0] - 0.5) <= _NEAR_TIE_FROM_EVEN

    def suggest(self, outputs: np.ndarray, classes: Sequence[str]) -> str:
        """Returns "a", "b", or "tie" for a close call, from outputs [2, 1]."""
        return _predicted_winners(outputs[None])[0]

    def suggestions(self, outputs: np.ndarray, classes: Sequence[str]) -> np.ndarray:
        """Returns [n] "a", "b" or "tie" for each pair, from outputs [n, 2, 1]."""
        return _predicted_winners(outputs)

    def agreement(self, first: np.ndarray, second: np.ndarray) -> float:
        """Returns 1 if two targets [2] favour the same image, 0 if they differ, and NaN if either is a tie."""
        return order_agreement(first, second)

    def agreements(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Returns `agreement` [n] between the rows of two arrays of targets [n, 2]."""
        return order_agreements(first, second)


def _margin(outputs: np.ndarray) -> np.ndarray:
    """Returns float64 [n]: the score of image a less that of image b, from outputs [n, 2, 1]."""
    return outputs[:, 0, 0].astype(np.float64) - outputs[:, 1, 0]


def _predicted_winners(outputs: np.ndarray) -> np.ndarray:
    """Returns [n] "a" or "b" by the higher score in outputs [n, 2, 1], or "tie" for odds nearer than 3 to 2."""
    margin = _margin(outputs)
    winners = np.full(len(margin), "a", object)
    winners[margin < 0] = "b"
    winners[np.abs(margin) < CLOSE_CALL_LOG_ODDS] = "tie"
    return winners


def _accuracy(statistics: np.ndarray) -> float:
    """Returns, among the pairs whose label is no tie, the share in which the better image scores strictly higher."""
    margin, p_a = statistics.T
    correct = int(np.count_nonzero(margin * (p_a - 0.5) > 0))
    return ratio(correct, int(np.count_nonzero(p_a != 0.5)))


def _read_p_a(cells: Cells) -> float:
    """Returns the probability that image a is better: from a row's votes, else its `p_a`, else its `winner`.

    Raises Rejected if that cell is unusable, and Unlabelled if both counts of votes are zero.
    """
    if cells.has_number("votes_a") or cells.has_number("votes_b"):
        votes_a = cells.number("votes_a")
        votes_b = cells.number("votes_b")
        if min(votes_a, votes_b) < 0:
            raise Rejected("a vote count is negative")
        if votes_a + votes_b == 0:
            raise Unlabelled("it has no votes")
        return votes_a / (votes_a + votes_b)
    has_only_p_a_column = "p_a" in cells.values and "winner" not in cells.values
    if cells.has_number("p_a") or has_only_p_a_column:
        p_a = cells.number("p_a")
        if not 0 <= p_a <= 1:
            raise Rejected(f"'p_a' is {p_a:g}, not between 0 and 1")
        return p_a
    winner = cells.text("winner")
    if winner.casefold() in P_A_BY_WINNER_WORD:
        return P_A_BY_WINNER_WORD[winner.casefold()]
    if winner in (cells.text("image_a"), cells.text("image_b")):  # the cell names the winning file
        return 1.0 if winner == cells.text("image_a") else 0.0
    raise Rejected(f"'winner' is {winner[:60]!r}, not a, b, left, right or tie. For 1 and 0, use the role p_a")


PAIR = Pair()
