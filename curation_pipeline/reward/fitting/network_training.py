"""Training an MLP head by gradient steps on cached vectors, with early stopping.

A *head* is a small model on an encoder's vectors, and a *task* is what it learns from. The task's *rows* are its
judgements, and a *source* is one origin of them, such as a file. An *item* is what a head scores: a distinct image
under a prompt or none. The *calibration* is a gain and an offset from the head's score to each source's scale.
"""

import copy
import math
from itertools import islice

import numpy as np
import torch

from curation_pipeline.core.progress import progress
from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.reward.fitting.source_calibration import SourceCalibration, predict_rows
from curation_pipeline.reward.fitting.weighting import BatchSchedule, RowWeighting
from curation_pipeline.reward.heads.head import Head
from curation_pipeline.reward.tasks.batches import Batch
from curation_pipeline.reward.tasks.losses import row_losses

# Without `train.max_epochs`, training takes about so many steps, within these numbers of epochs.
_DEFAULT_STEPS = 1500
_MIN_DEFAULT_EPOCHS = 2
_MAX_DEFAULT_EPOCHS = 200
_CHECKS = 20  # looks at the held-out rows in a full run
_PATIENCE = 5  # checks without a gain, after which training stops if it is past half way
_MAX_PATCHES_IN_STEP = 4096
_WARM_UP_SHARE = 0.05  # of the steps
_NETWORK_WEIGHT_DECAY = 0.05
_MAX_GRADIENT_NORM = 5.0


class NetworkTrainer:
    """Trains a head and its sources' calibration in place, with AdamW on features that are read a batch at a time."""

    def __init__(
        self,
        learner: Learner,
        head: Head,
        calibration: SourceCalibration,
        weighting: RowWeighting,
        device: torch.device,
    ) -> None:
        self._task = learner.task
        self._design = learner.design
        self._seed = learner.seed
        self._head = head.to(device)
        self._calibration = calibration
        self._weighting = weighting
        self._device = device
        self._mirror_rng = np.random.default_rng(learner.seed)

    def train(
        self, rows: np.ndarray, held_out: np.ndarray, l2: float, last_step: int | None = None
    ) -> tuple[list[dict[str, float]], int]:
        """Takes steps on the rows, and keeps the weights that did best on `held_out`, or the last if that is empty.

        Args:
            l2: The ridge penalty on the head's linear term, against the loss summed over all rows.
            last_step: Where to stop, if that is before the end of a full run.

        Returns:
            The "step", "loss" and "held_out_loss" at each check, and the step whose weights were kept. That is 0 if no
            step did better than the start.
        """
        batches, step_count = self._plan_steps(rows)
        optimiser, scheduler = self._make_optimiser(step_count)
        if last_step is not None:
            step_count = min(step_count, last_step)
        steps_between_checks = max(step_count // _CHECKS, 1)

        best_loss = self._held_out_loss(held_out)
        best_state = self._copy_state()
        best_step = 0
        checks_without_gain = 0
        losses_since_check = []
        curve = [{"step": 0, "held_out_loss": best_loss}]
        with progress("Training", step_count, "steps") as advance:
            for step, (_, batch_rows) in enumerate(islice(batches, step_count), 1):
                losses_since_check.append(self._take_step(batch_rows, optimiser, l2 / (2 * len(rows))))
                scheduler.step()
                advance(1)
                if step % steps_between_checks != 0 and step < step_count:
                    continue

                held_out_loss = self._held_out_loss(held_out)
                curve.append({"step": step, "loss": float(np.mean(losses_since_check)), "held_out_loss": held_out_loss})
                losses_since_check = []
                if held_out_loss < best_loss or not len(held_out):
                    best_loss = held_out_loss
                    best_state = self._copy_state()
                    best_step = step
                    checks_without_gain = 0
                else:
                    checks_without_gain += 1
                    if checks_without_gain >= _PATIENCE and step > step_count // 2:
                        break

        head_state, self._calibration.values = best_state
        self._head.load_state_dict(head_state)
        return curve, best_step

    def _plan_steps(self, rows: np.ndarray) -> tuple[BatchSchedule, int]:
        """Returns the endless order of batches, and how many of them a full run takes."""
        settings = self._weighting.settings
        batch_size = min(settings.batch_size, max(_MAX_PATCHES_IN_STEP // self._design.slots, 1))
        sources = self._weighting.source_batches(self._task, rows, batch_size, self._seed)
        batches = BatchSchedule(sources, settings, self._seed)
        default_epochs = math.ceil(_DEFAULT_STEPS / batches.steps_in_epoch)
        epochs = settings.max_epochs or max(min(default_epochs, _MAX_DEFAULT_EPOCHS), _MIN_DEFAULT_EPOCHS)
        return batches, epochs * batches.steps_in_epoch

    def _make_optimiser(self, step_count: int) -> tuple[torch.optim.AdamW, torch.optim.lr_scheduler.LambdaLR]:
        """Returns AdamW, which decays only the network's weights, and a linear warm-up with a cosine decay for it."""
        head = self._head
        groups = [
            {"params": [*head.linear.parameters(), self._calibration.values.requires_grad_()], "weight_decay": 0.0}
        ]
        if head.network:
            groups.append({"params": list(head.network.parameters()), "weight_decay": _NETWORK_WEIGHT_DECAY})
        optimiser = torch.optim.AdamW(groups, self._weighting.settings.learning_rate)

        def learning_rate_factor(step: int) -> float:
            warm_up = (step + 1) / (_WARM_UP_SHARE * step_count)
            decay = (1 + math.cos(math.pi * step / step_count)) / 2
            return min(warm_up, decay)

        return optimiser, torch.optim.lr_scheduler.LambdaLR(optimiser, learning_rate_factor)

    def _take_step(self, rows: np.ndarray, optimiser: torch.optim.AdamW, linear_penalty: float) -> float:
        """Takes one step on a batch, and returns the batch's loss without the penalty on the linear term."""
        loss = self._batch_loss(Batch.of(self._task, rows))
        optimiser.zero_grad()
        (loss + linear_penalty * self._head.linear.weight.square().sum()).backward()
        torch.nn.utils.clip_grad_norm_(self._head.parameters(), _MAX_GRADIENT_NORM)
        optimiser.step()
        return loss.item()

    def _batch_loss(self, batch: Batch) -> torch.Tensor:
        """Returns the batch's weighted mean loss. An image that is in several of its rows is scored once."""
        items, item_of_entry = np.unique(self._task.item[batch.entries], return_inverse=True)
        item_outputs = self._head.train()(self._read_mirrored_at_random(items))
        positions = torch.from_numpy(item_of_entry.ravel()).to(self._device)
        outputs = item_outputs.index_select(0, positions).unflatten(0, batch.entries.shape)
        labels = [label.to(self._device) for label in batch.standard_labels(self._calibration.scales)]
        losses = self._calibration.loss(outputs, batch.source, labels)
        return (losses * outputs.new_tensor(self._task.weight[batch.rows])).mean()

    def _read_mirrored_at_random(self, items: np.ndarray) -> dict[str, torch.Tensor]:
        """Returns the items' vectors on the device. Where mirrored ones are cached, half of the items get those."""
        is_mirrored = self._mirror_rng.integers(len(self._design.mirrors), size=len(items)).astype(bool)
        views = self._design.views.read(items)
        if is_mirrored.any():
            for name, vectors in self._design.views.read(items[is_mirrored], mirrored=True).items():
                views[name][is_mirrored] = vectors
        return {name: vectors.to(self._device) for name, vectors in views.items()}

    def _held_out_loss(self, rows: np.ndarray) -> float:
        """Returns the unweighted mean loss of these rows, or 0 if there are none. It leaves the head in eval mode."""
        head = self._head.eval()
        if not len(rows):
            return 0.0
        outputs = predict_rows(self._calibration, lambda items: head.on_cached(self._design.views, items), rows)
        return float(row_losses(self._task, rows, outputs).mean())

    def _copy_state(self) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
        """Returns copies of the head's weights, and of the calibration's gains and offsets."""
        return copy.deepcopy(self._head.state_dict()), self._calibration.values.detach().clone()
