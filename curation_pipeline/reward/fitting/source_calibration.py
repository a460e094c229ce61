"""From a head's one score to each source's own terms, so that sources on different scales do not fight."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from curation_pipeline.feedback.kinds.base import SCORE
from curation_pipeline.feedback.rating_scales import ANCHOR_WEIGHT
from curation_pipeline.reward.arrays.indexing import positions_of
from curation_pipeline.reward.scales.scale import Scale
from curation_pipeline.reward.tasks.batches import Batch, batches_of
from curation_pipeline.reward.tasks.task import Task

_MOST_LOG_GAIN = 10.0  # or a line search's trial step could overflow, and leave the fit at NaN


class SourceCalibration:
    """A gain for each link but the first, and for ratings an offset. `values` is [links, 2]: log gain and offset."""

    def __init__(self, task: Task, scales: Sequence[Scale | None], values: torch.Tensor | None = None) -> None:
        self.task = task
        self.scales = scales
        self.fixed: int | None = 0  # the link that is the head's own scale
        self.values = torch.zeros(task.scales.count, 2) if values is None else values

    def apply(self, outputs: torch.Tensor, source: int) -> torch.Tensor:
        link = self.task.scales.numbers[source]
        if link == self.fixed or self.task.head != SCORE:
            return outputs
        log_gain, offset = self.values[link].to(outputs.device)
        return outputs * log_gain.clamp(-_MOST_LOG_GAIN, _MOST_LOG_GAIN).exp() + (offset if self.scales[source] else 0)

    def penalty(self, rows_by_link: torch.Tensor) -> torch.Tensor:
        """The penalty that holds gains at one and offsets at zero. It is light for ratings, unless anchored.

        An anchored link must not explain away a batch of bad images as a harsh scale. For comparisons the penalty
        grows with the rows: pairs all in order would drive a gain up for ever.
        """
        rated = torch.zeros(len(rows_by_link), dtype=torch.bool)
        rated[[int(link) for link, scale in zip(self.task.scales.numbers, self.scales, strict=True) if scale]] = True
        log_gain, offset = self.values.T
        on_gain = torch.where(rated, 1.0, 1 + 0.02 * rows_by_link)
        on_offset = torch.full_like(on_gain, 0.1)
        anchored = [
            int(link) for link, source in zip(self.task.scales.numbers, self.task.sources, strict=True) if source.anchor
        ]
        on_gain[anchored] = on_offset[anchored] = 2 * ANCHOR_WEIGHT  # a rating's loss has a curvature of two
        return (on_gain * log_gain.square() + on_offset * offset.square()).sum() / 2

    def loss(self, outputs: torch.Tensor, source: int, labels: Sequence[torch.Tensor]) -> torch.Tensor:
        """[n], from a head's outputs [n, images, slots of one image, outputs] and `Task.standard_labels`."""
        origin = self.task.sources[source]
        return origin.kind.loss(self.apply(outputs.flatten(1, 2), source), labels[0], labels[1], origin.loss)

    def write(self, outputs: torch.Tensor, batch: Batch, into: np.ndarray) -> None:
        """Puts a head's outputs for a batch into the task's array, ratings on the user's scale."""
        linked, scale = self.apply(outputs, batch.source), self.scales[batch.source]
        values = (scale.to_ratings(linked) if scale else linked).detach().numpy()
        if batch.valid.all():
            into[batch.entries] = values
        else:
            into[batch.entries[batch.valid]] = values[batch.valid]


def predict_rows(
    calibration: SourceCalibration,
    run_head: Callable[[np.ndarray], torch.Tensor],
    rows: np.ndarray,
    into: np.ndarray | None = None,
) -> np.ndarray:
    """Fills the rows' part of an array of outputs for the whole task. `run_head` gives the items' outputs."""
    task = calibration.task
    into = task.empty_outputs() if into is None else into
    if not len(rows):
        return into
    items = task.items_of(rows)
    outputs, place = run_head(items).numpy(), positions_of(items, len(task.items))
    for batch in batches_of(task, rows):
        calibration.write(torch.from_numpy(outputs.take(place[task.item[batch.entries]], 0)), batch, into)
    return into
