"""The kind `ranking`: a group of images put in order."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from curation_pipeline.errors import Rejected
from curation_pipeline.feedback.cells import Cells
from curation_pipeline.feedback.kinds.base import (
    CLOSE_CALL_LOG_ODDS,
    FAR_BELOW,
    NUMBER_PATTERN,
    Evidence,
    Form,
    Kind,
    Label,
    Predictions,
    ReadContext,
    group_of_images,
    ratio,
)
from curation_pipeline.feedback.kinds.correlation import order_agreement, order_agreements

if TYPE_CHECKING:
    from torch import Tensor

_HINGE_MARGIN = 1.0


class Ranking(Kind):
    """An order of images, under the Plackett-Luce model: the best is picked by a softmax, then the next, and so on.

    For n rankings, the model's outputs [n, images, 1] are scores, and the targets [n, images] are the ranks. A lower
    rank is better, and equal ranks tie. `valid` [n, images] is False where a shorter ranking is padded.
    """

    name = "ranking"
    layouts = (("images", "ranks"), ("group", "image", "rank"))
    number_roles = ("rank",)
    label_role = "ranks"
    losses = ("plackett_luce", "hinge")
    main_metric = "accuracy"
    protocol = (
        "accuracy is pooled over pairs, skips tied labels and counts tied scores as wrong; "
        "inversion_score is 1 - inverted pairs / all pairs, averaged over rankings"
    )
    compares = True

    def assemble(self, rows: Sequence[Mapping[str, Any]]) -> list[tuple[int, Mapping[str, Any]]]:
        """Gathers rows that have one image each into one ranking for each group and rater.

        Each row maps a role (what a column means, such as `rank`) to its cell. A row that holds a whole ranking, or has
        no group, stays as it is. Returns for each ranking the index of its first row, and its values by role, in which
        a gathered one has the lists `images`, `ranks` and `weights`.
        """
        judgements: list[tuple[int, Mapping[str, Any]]] = []
        rankings: dict[tuple[str, str | None], dict[str, Any]] = {}
        for index, row in enumerate(rows):
            cells = Cells(row)
            if "ranks" in row or not cells.has("group"):
                judgements.append((index, row))
                continue
            group_and_rater = (cells.text("group"), cells.optional_text("rater"))
            if group_and_rater not in rankings:
                rankings[group_and_rater] = {**row, "images": [], "ranks": [], "weights": []}
                judgements.append((index, rankings[group_and_rater]))
            ranking = rankings[group_and_rater]
            ranking["weights"].append(row.get("weight"))
            ranking["images"].append(row.get("image"))
            ranking["ranks"].append(row.get("rank"))
        return judgements

    def form(self, count: int, classes: Sequence[str] = ()) -> Form:
        """Returns the input for a person: images to put in order, or a typed list of `count` ranks."""
        pattern = rf"\[\s*{NUMBER_PATTERN}(\s*,\s*{NUMBER_PATTERN}){{{count - 1}}}\s*\]"
        return Form("order", pattern=pattern, hint=f"Type {count} ranks in square brackets, one for each image.")

    def images(self, cells: Cells) -> list[Any]:
        """Returns the images of the ranking. Raises Rejected if there are fewer than two."""
        if "images" not in cells.values:  # a row of one image, which `assemble` could not put in any group
            raise Rejected("'group' is empty")
        return group_of_images(cells)

    def label(self, cells: Cells, context: ReadContext) -> Label:
        """Reads the `ranks` cell, which must have a number for each image. The text is those ranks as a JSON list."""
        ranks = cells.numbers("ranks")
        image_count = len(self.images(cells))
        if len(ranks) != image_count:
            raise Rejected(f"it has {image_count} images but {len(ranks)} ranks")
        # Of an assembled ranking only the first row's weight is used, but an unusable one in any row rejects it.
        for weight in cells.values.get("weights", ()):
            Cells({"weight": weight}, cells.mark).weight()
        return Label(json.dumps([int(rank) if rank.is_integer() else rank for rank in ranks]), ranks)

    def loss(self, outputs: "Tensor", targets: "Tensor", valid: "Tensor", name: str) -> "Tensor":
        """Returns [n] the Plackett-Luce loss averaged over picks, or for "hinge" the hinge loss averaged over pairs."""
        scores = outputs[..., 0].float()
        # Both are [n, i, j]: whether image i is ranked above image j, and by how much its score leads.
        is_above = (targets[:, :, None] < targets[:, None, :]) & valid[:, :, None] & valid[:, None, :]
        lead = scores[:, :, None] - scores[:, None, :]
        if name == "hinge":
            return ((_HINGE_MARGIN - lead).relu() * is_above).sum((1, 2)) / is_above.sum((1, 2)).clamp(min=1)
        # Each image is picked from among itself and those ranked strictly below it, so ties are not ordered.
        log_odds_against = (-lead).masked_fill(~is_above, FAR_BELOW).logsumexp(-1)
        pick_losses = log_odds_against.logaddexp(log_odds_against.new_zeros(()))
        pick_counts = is_above.any(-1).sum(-1)
        return pick_losses.sum(-1) / pick_counts.clamp(min=1)

    def loss_and_slopes(
        self, outputs: np.ndarray, targets: np.ndarray, valid: np.ndarray, name: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns `loss` [n], and its derivatives in the scores [n, images, 1]."""
        # The judgements go last, since NumPy is slow along a short last axis.
        scores, ranks, valid = (np.ascontiguousarray(values.T) for values in (outputs[..., 0], targets, valid))
        # All are [i, j, n]. `pull` is the loss's derivative in the score of j, through its being ranked below i.
        is_above = (ranks[:, None] < ranks) & valid[:, None] & valid
        lead = scores[:, None] - scores
        if name == "hinge":
            pull = (is_above & (lead < _HINGE_MARGIN)).astype(np.float32)
            losses = (pull * (_HINGE_MARGIN - lead)).sum((0, 1))
            term_counts = is_above.sum((0, 1), dtype=np.float32)
        else:
            log_odds_against = np.where(is_above, -lead, FAR_BELOW)
            largest = log_odds_against.max(1, initial=0)  # is taken off the exponents, so that none overflows
            odds_against = np.exp(log_odds_against - largest[:, None])
            total_odds = np.exp(-largest) + odds_against.sum(1)
            pull = odds_against / total_odds[:, None]
            losses = (largest + np.log(total_odds)).sum(0)
            term_counts = is_above.any(1).sum(0, dtype=np.float32)
        term_counts = np.maximum(term_counts, 1)
        slopes = (pull.sum(0) - pull.sum(1)) / term_counts
        return losses / term_counts, slopes.T[..., None]

    def statistics(self, predictions: Predictions) -> np.ndarray:
        """Returns [n, 3]: each ranking's correctly scored pairs, its untied pairs, and its inversion score."""
        is_above, lead = _pairwise_order(predictions)
        image_counts = predictions.valid.sum(1)
        all_pairs = image_counts * (image_counts - 1) / 2
        untied_pairs = is_above.sum((1, 2))
        correct_pairs = (is_above & (lead > 0)).sum((1, 2))
        return np.column_stack([correct_pairs, untied_pairs, 1 - (untied_pairs - correct_pairs) / all_pairs])

    def metrics(self, statistics: np.ndarray) -> dict[str, float]:
        """Returns the accuracy over the untied pairs of all rankings, and the mean inversion score."""
        correct_pairs, untied_pairs, inversion_scores = statistics.T
        return {
            "accuracy": ratio(correct_pairs.sum(), untied_pairs.sum()),
            "inversion_score": float(inversion_scores.mean()),
        }

    def evidence(self, predictions: Predictions) -> Evidence:
        """Returns each ranking's log-probability if it is honest, and if it is a mistake.

        The pairs of an honest ranking follow Bradley-Terry, and those of a mistake are coin tosses. Pairs of one
        ranking are not independent. So their mean log-probability counts only once for each pick, that is, for each
        image that is ranked above another.
        """
        is_above, lead = _pairwise_order(predictions)
        pick_counts = is_above.any(2).sum(1)
        pair_counts = np.maximum(is_above.sum((1, 2)), 1)
        mean_log_p = -(np.logaddexp(0, -lead) * is_above).sum((1, 2)) / pair_counts
        mean_gap = (np.abs(lead) * is_above).sum((1, 2)) / pair_counts
        return Evidence(
            if_right=pick_counts * mean_log_p, if_wrong=pick_counts * np.log(0.5), unsure=mean_gap < CLOSE_CALL_LOG_ODDS
        )

    def chance(self, predictions: Predictions) -> float:
        """Returns the pairwise accuracy of a random order."""
        return 0.5

    def decisions(self, sizes: np.ndarray) -> np.ndarray:
        """Returns [n] one less than each ranking's number of images, since the last place is no decision."""
        return sizes - 1

    def preference(self, targets: np.ndarray) -> np.ndarray:
        """Returns the ranks [n, images] negated, so that higher is better."""
        return -targets

    def suggest(self, outputs: np.ndarray, classes: Sequence[str]) -> str:
        """Returns the images' ranks by score as a JSON list, with 1 for the best, from outputs [images, 1]."""
        scores = outputs[:, 0]
        better_images = (scores > scores[:, None]).sum(1)
        return json.dumps((1 + better_images).tolist())

    def agreement(self, first: np.ndarray, second: np.ndarray) -> float:
        """Returns the share of untied pairs that two lists of ranks [images] put in the same order."""
        return order_agreement(first, second)

    def agreements(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Returns `agreement` [n] between the rows of two arrays of ranks [n, images]."""
        return order_agreements(first, second)


def _pairwise_order(predictions: Predictions) -> tuple[np.ndarray, np.ndarray]:
    """Returns two arrays [n, i, j]: whether image i is ranked above image j, and by how much its score leads."""
    outputs, ranks, valid = predictions
    is_above = (ranks[:, :, None] < ranks[:, None, :]) & valid[:, :, None] & valid[:, None, :]
    return is_above, outputs[:, :, None, 0] - outputs[:, None, :, 0]


RANKING = Ranking()
