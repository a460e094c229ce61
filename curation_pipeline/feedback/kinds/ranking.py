"""A group of images in order. A lower rank is better, and equal ranks tie."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from curation_pipeline.core.errors import Rejected
from curation_pipeline.feedback.cells import Cells
from curation_pipeline.feedback.kinds.base import (
    FAR_BELOW,
    NUMBER_PATTERN,
    Evidence,
    Form,
    Kind,
    Label,
    Predictions,
    ReadContext,
    group_of_images,
    order_agreement,
    order_agreements,
    ratio,
)

if TYPE_CHECKING:
    from torch import Tensor

_MARGIN = 1.0


class Ranking(Kind):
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
        """Rows of one image each make one ranking for each group and rater."""
        judgements: list[tuple[int, Mapping[str, Any]]] = []
        groups: dict[tuple[str, str | None], dict[str, Any]] = {}
        for position, row in enumerate(rows):
            cells = Cells(row)
            if "ranks" in row or not cells.has("group"):
                judgements.append((position, row))
                continue
            key = cells.text("group"), cells.optional_text("rater")
            if key not in groups:
                groups[key] = {**row, "images": [], "ranks": [], "weights": []}
                judgements.append((position, groups[key]))
            groups[key]["weights"].append(row.get("weight"))
            groups[key]["images"].append(row.get("image"))
            groups[key]["ranks"].append(row.get("rank"))
        return judgements

    def form(self, count: int, classes: Sequence[str] = ()) -> Form:
        pattern = rf"\[\s*{NUMBER_PATTERN}(\s*,\s*{NUMBER_PATTERN}){{{count - 1}}}\s*\]"
        return Form("order", pattern=pattern, hint=f"Type {count} ranks in square brackets, one for each image.")

    def images(self, cells: Cells) -> list[Any]:
        if "images" not in cells.values:
            raise Rejected("'group' is empty")
        return group_of_images(cells)

    def label(self, cells: Cells, context: ReadContext) -> Label:
        ranks, size = cells.numbers("ranks"), len(self.images(cells))
        if len(ranks) != size:
            raise Rejected(f"it has {size} images but {len(ranks)} ranks")
        for weight in cells.values.get("weights", ()):
            Cells({"weight": weight}, cells.mark).weight()  # the first row's holds, but none may be unusable
        return Label(json.dumps([int(rank) if rank.is_integer() else rank for rank in ranks]), ranks)

    def loss(self, outputs: "Tensor", targets: "Tensor", valid: "Tensor", name: str) -> "Tensor":
        scores = outputs[..., 0].float()
        beats = (targets[:, :, None] < targets[:, None, :]) & valid[:, :, None] & valid[:, None, :]
        lead = scores[:, :, None] - scores[:, None, :]
        if name == "hinge":
            return ((_MARGIN - lead).relu() * beats).sum((1, 2)) / beats.sum((1, 2)).clamp(min=1)
        # Each image is picked from among itself and those ranked strictly below it, so ties are not ordered.
        rivals = (-lead).masked_fill(~beats, FAR_BELOW).logsumexp(-1)
        return rivals.logaddexp(rivals.new_zeros(())).sum(-1) / beats.any(-1).sum(-1).clamp(min=1)

    def statistics(self, predictions: Predictions) -> np.ndarray:
        beats, lead = _pairs(predictions)
        size = predictions.valid.sum(1)
        right, ordered = (beats & (lead > 0)).sum((1, 2)), beats.sum((1, 2))
        return np.column_stack([right, ordered, 1 - (ordered - right) / (size * (size - 1) / 2)])

    def metrics(self, statistics: np.ndarray) -> dict[str, float]:
        right, ordered, inversion_score = statistics.T
        return {"accuracy": ratio(right.sum(), ordered.sum()), "inversion_score": float(inversion_score.mean())}

    def evidence(self, predictions: Predictions) -> Evidence:
        """By its pairs, which count as only as many as there are independent choices in the ranking."""
        beats, lead = _pairs(predictions)
        choices, pairs = beats.any(2).sum(1), np.maximum(beats.sum((1, 2)), 1)
        mean_log_p = -(np.logaddexp(0, -lead) * beats).sum((1, 2)) / pairs
        mean_gap = (np.abs(lead) * beats).sum((1, 2)) / pairs
        return Evidence(choices * mean_log_p, choices * np.log(0.5), mean_gap < np.log(1.5))

    def chance(self, predictions: Predictions) -> float:
        return 0.5

    def decisions(self, sizes: np.ndarray) -> np.ndarray:
        return sizes - 1

    def preference(self, targets: np.ndarray) -> np.ndarray:
        return -targets

    def suggest(self, outputs: np.ndarray, classes: Sequence[str]) -> str:
        return json.dumps((1 + (outputs[:, 0] > outputs[:, :1]).sum(1)).tolist())

    def agreement(self, first: np.ndarray, second: np.ndarray) -> float:
        return order_agreement(first, second)

    def agreements(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return order_agreements(first, second)


def _pairs(predictions: Predictions) -> tuple[np.ndarray, np.ndarray]:
    """[n, i, j]: whether i is ranked above j, and by how much its score leads."""
    outputs, ranks, valid = predictions
    beats = (ranks[:, :, None] < ranks[:, None, :]) & valid[:, :, None] & valid[:, None, :]
    return beats, outputs[:, :, None, 0] - outputs[:, None, :, 0]


RANKING = Ranking()
