"""From a head's one score to each source's scale, so that sources on different scales do not fight.

A *head* is a small model, and its *task* is what it learns from. The task's *rows* are its judgements, and its
*entries* their images, end to end. An image has one *slot*, or for a mask one for each patch. An *item* is what a head
scores: a distinct image under a prompt or none. The *standard scale* of ratings has a mean of 0 and a deviation of 1.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from curation_pipeline.feedback.kinds.base import SCORE
from curation_pipeline.feedback.rating_scales import ANCHOR_WEIGHT
from curation_pipeline.reward.arrays.indexing import positions_of
from curation_pipeline.reward.scales.scale import Scale
from curation_pipeline.reward.tasks.batches import Batch, batches_of
from curation_pipeline.reward.tasks.task import Task

MAX_LOG_GAIN = 10.0  # or a line search's trial step could overflow, and leave the fit at NaN
_GAIN_PENALTY = 1.0
_GAIN_PENALTY_PER_COMPARISON = 0.02
_OFFSET_PENALTY = 0.1
_FIRM_GAIN_PENALTY = 50.0
_FIRM_GAIN_PENALTY_PER_ROW = 0.5


class SourceCalibration:
    """A learned gain for each of a task's scales, and for a rating scale also an offset.

    A *source* is one origin of judgements, such as a file. Several sources may share a scale.

    Attributes:
        task: The judgements that the head is fitted to.
        scales: For each source, the map between its ratings and the standard scale, or None if it has no ratings.
        values: [scales, 2] the logarithm of each gain, and each offset.
        fixed: The number of the scale that is the head's own and so is not calibrated, or None if all are.
    """

    def __init__(self, task: Task, scales: Sequence[Scale | None], values: torch.Tensor | None = None) -> None:
        self.task = task
        self.scales = scales
        self.values = torch.zeros(task.scales.count, 2) if values is None else values
        self.fixed: int | None = 0

    def has_gain(self, source: int) -> bool:
        """Whether `task.sources[source]` is calibrated. Classes, regions and the `fixed` scale are not."""
        return self.task.head == SCORE and self.task.scales.numbers[source] != self.fixed

    def apply(self, outputs: torch.Tensor, source: int) -> torch.Tensor:
        """Returns a head's outputs, of any shape, under the gain and offset of `task.sources[source]`."""
        if not self.has_gain(source):
            return outputs
        log_gain, offset = self.values[self.task.scales.numbers[source]].to(outputs.device)
        scaled = outputs * log_gain.clamp(-MAX_LOG_GAIN, MAX_LOG_GAIN).exp()
        return scaled + offset if self.scales[source] else scaled

    def penalties(self, weight_by_scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the ridge penalties [scales, 2] on each log gain and offset: if it is negative, and if positive.

        They are light, unless a rating scale is *anchored*: its ends are taken to match those of the head's own.
        An anchored scale must not explain away a batch of bad images as harsh rating. The app's ratings are few, so
        their gain is held near one.

        A large gain lets its source be fitted by weights too small for their own penalty to restrain, so that the head
        learns that source's noise. Every gain is therefore held firmly from above, the more so the more rows it has.
        It stays free to fall, as that of a noisy source should.

        Args:
            weight_by_scale: [scales] the summed weight of the rows that are trained on.
        """
        numbers = self.task.scales.numbers
        is_rated = np.array([bool(scale) for scale in self.scales])
        is_anchored = np.array([bool(source.anchor) for source in self.task.sources])
        is_from_app = np.array([source.from_app for source in self.task.sources])

        on_gain = _GAIN_PENALTY + _GAIN_PENALTY_PER_COMPARISON * weight_by_scale
        on_offset = np.full_like(on_gain, _OFFSET_PENALTY)
        on_gain[numbers[is_rated]] = _GAIN_PENALTY
        anchored = numbers[is_anchored]
        on_gain[anchored] = on_offset[anchored] = 2 * ANCHOR_WEIGHT  # a rating's loss has a curvature of two
        rated_in_app = numbers[is_rated & is_from_app]
        on_gain[rated_in_app] = np.maximum(on_gain[rated_in_app], _FIRM_GAIN_PENALTY)

        on_high_gain = np.maximum(on_gain, _FIRM_GAIN_PENALTY + _FIRM_GAIN_PENALTY_PER_ROW * weight_by_scale)
        return np.column_stack([on_gain, on_offset]), np.column_stack([on_high_gain, on_offset])

    def loss(self, outputs: torch.Tensor, source: int, labels: Sequence[torch.Tensor]) -> torch.Tensor:
        """Returns [n]: the loss of each judgement in a batch of this source, after calibration.

        Args:
            outputs: [n, images, slots of one image, outputs] from the head.
            labels: The targets on the standard scale, and which of them are not padding. Both are [n, slots].
        """
        targets, valid = labels
        calibrated = self.apply(outputs.flatten(1, 2), source)
        return self.task.sources[source].kind.loss(calibrated, targets, valid, self.task.sources[source].loss)

    def to_user_scale(self, outputs: torch.Tensor, source: int) -> np.ndarray:
        """Returns a head's outputs, of any shape, as this source's ratings or log-odds."""
        calibrated = self.apply(outputs, source)
        if scale := self.scales[source]:
            calibrated = scale.to_ratings(calibrated)
        return calibrated.detach().numpy()


def predict_rows(
    calibration: SourceCalibration,
    run_head: Callable[[np.ndarray], torch.Tensor],
    rows: np.ndarray,
    into: np.ndarray | None = None,
) -> np.ndarray:
    """Returns the task's outputs [entries, slots, outputs], filled in for these rows on each source's own scale.

    Args:
        run_head: Gives the head's outputs [n, slots, outputs] for [n] indices into the task's items.
        into: The array to fill in. By default it is a new one of zeros.
    """
    task = calibration.task
    outputs = task.empty_outputs() if into is None else into
    if not len(rows):
        return outputs
    items = task.items_of(rows)
    item_outputs = run_head(items).numpy()
    position_of_item = positions_of(items, len(task.items))
    for batch in batches_of(task, rows):
        batch_outputs = item_outputs.take(position_of_item[task.item[batch.entries]], 0)
        _write_without_padding(calibration.to_user_scale(torch.from_numpy(batch_outputs), batch.source), batch, outputs)
    return outputs


def _write_without_padding(values: np.ndarray, batch: Batch, outputs: np.ndarray) -> None:
    """Writes the batch's `values` [n, images, slots, outputs] to their entries in `outputs`, but not its padding."""
    if batch.valid.all():  # the usual case, which spares two copies
        outputs[batch.entries] = values
    else:
        outputs[batch.entries[batch.valid]] = values[batch.valid]
