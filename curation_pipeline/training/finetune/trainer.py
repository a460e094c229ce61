"""The fine-tuning loop.

A *head* is a small model on the encoder's vectors, and its *task* holds the judgements (*rows*) that it learns from.
The task's *items* are their distinct images, each under its prompt. *Figures* are measured numbers by name, such as
"loss". A step trains one head, and the encoder under it, on a batch of rows. The batch is shared out among the
processes (*ranks*), and each may run its share in several parts. The result is always that of one large batch.
"""

import copy
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.parallel import DistributedDataParallel

from curation_pipeline.core.config.training import FinetuneSettings, TrainSettings
from curation_pipeline.core.interrupts import deferring_interrupt
from curation_pipeline.core.progress import progress as reporting_progress
from curation_pipeline.core.store.vectors import unpack_ids
from curation_pipeline.errors import ConfigError
from curation_pipeline.reward.figures.metrics import main_metric
from curation_pipeline.reward.fitting.source_calibration import predict_rows
from curation_pipeline.reward.fitting.weighting import BatchSchedule, SourceBatches
from curation_pipeline.reward.tasks.losses import row_losses
from curation_pipeline.training.finetune.image_stream import JobImages, PixelStream
from curation_pipeline.training.finetune.model import TunableModel
from curation_pipeline.training.finetune.monitor import Monitor
from curation_pipeline.training.finetune.ranks import rank, sum_over_ranks, world_size
from curation_pipeline.training.finetune.state import Progress, Weights, copy_weights, load_state, save_state

_DEFAULT_EVALUATION_COUNT = 8  # in a run
_DEFAULT_WARMUP_SHARE = 0.05  # of the steps
_STEPS_BETWEEN_RECORDS = 10
_SECONDS_BETWEEN_SAVES = 300
_MAX_IMAGES_EVALUATED_AT_ONCE = 64


@dataclass(frozen=True)
class HeadData:
    """The batches that one head is trained on, for each source of feedback, and the rows that it is evaluated on."""

    source_batches: Sequence[SourceBatches]
    held_out: np.ndarray


class Step(NamedTuple):
    """One batch, as one rank sees it.

    Attributes:
        head: The number of the head that it trains.
        rows: The judgements of the whole batch, over all ranks.
        local_positions: Which of those are this rank's, as positions in `rows`.
        items: The distinct images of this rank's rows, as sorted indices into the task's items.
        is_mirrored: [items], whether each is flipped from left to right.
    """

    head: int
    rows: np.ndarray
    local_positions: np.ndarray
    items: np.ndarray
    is_mirrored: np.ndarray


def learning_rate_factor(settings: FinetuneSettings, steps_done: int, total_steps: int) -> float:
    """Returns what the learning rate is multiplied by in the next step: a linear warm-up, then a cosine or 1."""
    warmup_steps = settings.warmup_steps
    if warmup_steps is None:
        warmup_steps = math.ceil(_DEFAULT_WARMUP_SHARE * total_steps) if settings.schedule == "cosine" else 0
    if steps_done < warmup_steps:
        return (steps_done + 1) / warmup_steps
    if settings.schedule == "constant":
        return 1.0
    angle = math.pi * (steps_done - warmup_steps) / (total_steps - warmup_steps)
    return (1 + math.cos(angle)) / 2


class Trainer:
    """Trains a model with AdamW. Every rank has one, and all call its methods together."""

    def __init__(
        self,
        model: TunableModel,
        data_by_head: Sequence[HeadData],
        images: JobImages,
        settings: TrainSettings,
        *,
        seed: int,
        flip: bool,
        scale_losses: bool,
    ) -> None:
        """`flip` mirrors images at random. `scale_losses` keeps small gradients from vanishing in float16."""
        self.model = model
        self._data_by_head = data_by_head
        self._images = images
        self._settings = settings.finetune
        self._seed = seed
        self._flip = flip
        self._device = model.encoder.device

        # The schedule takes turns among the sources of all heads.
        all_sources = [batches for data in data_by_head for batches in data.source_batches]
        self._head_of_source = [head for head, data in enumerate(data_by_head) for _ in data.source_batches]
        self._schedule = BatchSchedule(all_sources, settings, seed)
        self.total_steps = self._settings.steps or math.ceil(self._settings.epochs * self._schedule.steps_in_epoch)

        self.optimiser = torch.optim.AdamW(
            model.parameter_groups(self._settings), betas=(0.9, 0.98), eps=1e-6, fused=self._device.type == "cuda"
        )
        self._peak_rates = [group["lr"] for group in self.optimiser.param_groups]
        self._scaler = torch.amp.GradScaler(self._device.type, enabled=scale_losses)
        self._distributed_model = None
        if world_size() > 1:
            # Each step uses one head, so the others have no gradient.
            self._distributed_model = DistributedDataParallel(model, find_unused_parameters=True)

    def run(self, folder: Path, tensorboard_folder: Path) -> None:
        """Trains to the last step, going on from the state in `folder` if there is one.

        The first rank saves the state there, with the last and the best weights.
        """
        progress, best_weights = self._resume_or_start(folder)
        evaluate_every = self._settings.evaluate_every or max(self.total_steps // _DEFAULT_EVALUATION_COUNT, 1)
        with ExitStack() as stack:
            monitor = None
            if rank() == 0:
                monitor = stack.enter_context(closing(Monitor(tensorboard_folder, progress.step, self.total_steps)))
            pixel_stream = stack.enter_context(closing(self.stream(progress.step)))
            advance = stack.enter_context(reporting_progress("Fine-tuning", self.total_steps - progress.step, "steps"))
            is_stopping = stack.enter_context(deferring_interrupt())  # half a step could not be saved
            recent = _RecentSteps()
            last_saved = time.monotonic()
            for step in self.steps(progress.step):
                if is_stopping():
                    self._save(folder, progress, best_weights)
                    return
                waiting_since = time.monotonic()
                pixels = pixel_stream.take(len(step.items))
                seconds_waited = time.monotonic() - waiting_since
                loss = self.update(step, pixels, progress.step)
                recent.add(seconds_waited, len(step.rows), loss)
                progress.step += 1
                advance(1)

                is_evaluated = progress.step % evaluate_every == 0 or progress.step == self.total_steps
                if not is_evaluated and progress.step % _STEPS_BETWEEN_RECORDS != 0:
                    continue
                figures = self._training_figures(recent, progress.step)
                if is_evaluated:
                    figures |= self._evaluate_and_keep_if_best(progress, best_weights)
                losses = {name: value for name, value in figures.items() if name.endswith("loss")}
                progress.curve.append({"step": progress.step} | losses)
                if monitor:
                    monitor.record(progress.step, figures)
                    if is_evaluated or time.monotonic() - last_saved > _SECONDS_BETWEEN_SAVES:
                        last_saved = time.monotonic()
                        self._save(folder, progress, best_weights)
                recent = _RecentSteps()

    def steps(self, steps_done: int) -> Iterator[Step]:
        """Yields the steps that are still to do. They follow from the seed alone, so a resumed run gets the same."""
        remaining = islice(copy.deepcopy(self._schedule), steps_done, self.total_steps)
        for number, (source, rows) in enumerate(remaining, steps_done):
            head = self._head_of_source[source]
            task = self.model.calibrations[head].task
            local_positions = np.arange(len(rows))[rank() :: world_size()]
            # A rank with no row of its own runs the first with no weight, so that it still takes part.
            local_rows = rows[local_positions] if len(local_positions) else rows[:1]
            local_items = np.unique(task.item[task.entries_of(local_rows)])
            # Mirroring is drawn for the whole batch, so that it does not depend on the number of ranks.
            all_items = np.unique(task.item[task.entries_of(rows)])
            coin_tosses = np.random.default_rng([self._seed, number]).random(len(all_items)) < 0.5
            is_mirrored = coin_tosses[np.searchsorted(all_items, local_items)] & self._flip
            yield Step(head, rows, local_positions, local_items, is_mirrored)

    def stream(self, steps_done: int) -> PixelStream:
        """Returns this rank's images for all the steps that are still to do, in order."""
        steps = self.steps(steps_done)
        return self._images.stream(image_id for step in steps for image_id in self._image_ids(step.head, step.items))

    def update(self, step: Step, pixels: torch.Tensor, steps_done: int) -> torch.Tensor:
        """Takes one step of the optimiser, and returns this rank's part of the batch's mean loss.

        `pixels` is [step.items, 3, height, width], in uint8.
        """
        factor = learning_rate_factor(self._settings, steps_done, self.total_steps)
        for group, peak_rate in zip(self.optimiser.param_groups, self._peak_rates, strict=True):
            group["lr"] = peak_rate * factor
        loss = self._accumulate_gradients(step, pixels)
        if self._settings.clip_norm:
            self._scaler.unscale_(self.optimiser)
            parameters = [parameter for group in self.optimiser.param_groups for parameter in group["params"]]
            torch.nn.utils.clip_grad_norm_(parameters, self._settings.clip_norm)
        self._scaler.step(self.optimiser)
        self._scaler.update()
        self.model.clamp_logit_scales()
        return loss

    @torch.no_grad()
    def evaluate(self) -> dict[str, float]:
        """Returns "held_out_loss" and "held_out_metric", each a mean over the heads that have one, or 0 if none has."""
        losses = []
        metrics = []
        for head, data in enumerate(self._data_by_head):
            rows = data.held_out
            if not len(rows):
                continue
            calibration = self.model.calibrations[head]
            # Each rank fills in its own rows and leaves the others zero, so their sum has all.
            local_rows = rows[rank() :: world_size()]
            outputs = sum_over_ranks(predict_rows(calibration, partial(self._predict, head), local_rows))
            losses.append(row_losses(calibration.task, rows, outputs).mean())
            metric = main_metric(calibration.task, rows, outputs)
            if math.isfinite(metric):
                metrics.append(metric)
        return {"held_out_loss": float(np.mean(losses or [0])), "held_out_metric": float(np.mean(metrics or [0]))}

    def _accumulate_gradients(self, step: Step, pixels: torch.Tensor) -> torch.Tensor:
        """Leaves the gradient of the batch's mean loss in the parameters, and returns this rank's part of that loss."""
        learned_positions = self._hardest_positions(step, pixels)
        positions = np.intersect1d(step.local_positions, learned_positions)
        weight = 1 / len(learned_positions)
        if not len(positions):
            # The other ranks wait for this one's gradients, so it runs one row whose images it has, with no weight.
            positions = step.local_positions[:1] if len(step.local_positions) else np.zeros(1, int)
            weight = 0.0

        model = self._distributed_model or self.model
        total_loss = torch.zeros((), device=self._device)
        parts = self._split_into_parts(positions)
        self.optimiser.zero_grad()
        for part in parts:
            with self._gradient_exchange(is_last_part=part is parts[-1]):
                losses = model(step.head, step.rows[part], step.items, pixels, step.is_mirrored)
                loss = losses.sum() * weight
                self._scaler.scale(loss * world_size()).backward()  # the ranks' gradients are averaged, not summed
            total_loss += loss.detach()
        return total_loss

    def _gradient_exchange(self, *, is_last_part: bool) -> AbstractContextManager[None]:
        """Returns a context in which the ranks exchange their gradients only after the last part of a step."""
        if self._distributed_model and not is_last_part:
            return self._distributed_model.no_sync()
        return nullcontext()

    @torch.no_grad()
    def _hardest_positions(self, step: Step, pixels: torch.Tensor) -> np.ndarray:
        """Returns the positions in the whole batch to learn from: the share `hard_fraction` with the highest losses.

        This is online hard example mining. It costs a first pass without gradients, unless the share is 1.
        """
        count = math.ceil(round(self._settings.hard_fraction * len(step.rows), 6))  # so that 0.07 * 100 is not 8
        if count == len(step.rows):
            return np.arange(count)
        losses = np.zeros(len(step.rows))
        for part in self._split_into_parts(step.local_positions):
            losses[part] = self.model(step.head, step.rows[part], step.items, pixels, step.is_mirrored).cpu().numpy()
        return np.argsort(-sum_over_ranks(losses), kind="stable")[:count]

    def _split_into_parts(self, positions: np.ndarray) -> list[np.ndarray]:
        """Cuts the positions into at most `accumulate` parts, none empty, which are run one after another."""
        return [part for part in np.array_split(positions, self._settings.accumulate) if len(part)]

    def _training_figures(self, recent: "_RecentSteps", steps_done: int) -> dict[str, float]:
        """Returns the recent steps' loss, timing and learning rate. Raises ConfigError if training has diverged."""
        figures = recent.figures() | {"rate": self.optimiser.param_groups[0]["lr"]}
        # In float16 a loss may overflow now and then, and the scaler skips that step.
        if not math.isfinite(figures["loss"]) and not self._scaler.is_enabled():
            raise ConfigError(f"The loss is not finite at step {steps_done}. Lower train.finetune.learning_rate.")
        return figures

    def _save(self, folder: Path, progress: Progress, best_weights: Weights) -> None:
        """Saves all that is needed to go on after the last finished step."""
        progress.scaler = self._scaler.state_dict()
        save_state(folder, progress, self.model.trained_parameters(), best_weights, self.optimiser)

    def _resume_or_start(self, folder: Path) -> tuple[Progress, Weights]:
        """Restores the saved state, or evaluates the starting point. Returns the progress and the best weights."""
        state = load_state(folder, self.optimiser)
        if state:
            copy_weights(state.last_weights, into=self.model.trained_parameters())
            if state.progress.scaler and self._scaler.is_enabled():
                self._scaler.load_state_dict(state.progress.scaler)
            return state.progress, state.best_weights
        progress = Progress()
        best_weights: Weights = {}
        figures = self._evaluate_and_keep_if_best(progress, best_weights)
        progress.curve.append({"step": 0, "held_out_loss": figures["held_out_loss"]})
        return progress, best_weights

    def _evaluate_and_keep_if_best(self, progress: Progress, best_weights: Weights) -> dict[str, float]:
        """Returns the held-out figures. If they are the best so far, it updates `progress` and `best_weights`.

        The metric decides, and between equal metrics the loss. With nothing held out all steps tie, and the last wins.
        """
        figures = self.evaluate()
        standing = [figures["held_out_metric"], -figures["held_out_loss"]]
        if progress.best_standing is None:
            is_best = True
        else:
            is_best = math.isfinite(figures["held_out_loss"]) and standing >= progress.best_standing
        if is_best:
            progress.best_standing = standing
            progress.best_step = progress.step
            for name, parameter in self.model.trained_parameters().items():
                best_weights[name] = parameter.detach().to("cpu", copy=True)
        return figures

    def _predict(self, head: int, items: np.ndarray) -> torch.Tensor:
        """Returns a head's outputs [items, 1 or patches, outputs] on the CPU, reading the images a few at a time."""
        chunk_size = min(_MAX_IMAGES_EVALUATED_AT_ONCE, self._settings.batch_size)
        outputs = []
        with closing(self._images.stream(self._image_ids(head, items))) as pixel_stream:
            for start in range(0, len(items), chunk_size):
                chunk = items[start : start + chunk_size]
                outputs.append(self.model.outputs(head, chunk, pixel_stream.take(len(chunk))).cpu())
        return torch.cat(outputs)

    def _image_ids(self, head: int, items: np.ndarray) -> list[str]:
        return unpack_ids(self.model.calibrations[head].task.items.image_ids[items])


class _RecentSteps:
    """The steps since the last record. Their losses stay on the device until then, so that no step waits for it."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._seconds_waited = 0.0
        self._row_count = 0
        self._losses: list[torch.Tensor] = []

    def add(self, seconds_waited: float, row_count: int, loss: torch.Tensor) -> None:
        """Adds a step: how long it waited for its images, the size of its batch, and this rank's part of its loss."""
        self._seconds_waited += seconds_waited
        self._row_count += row_count
        self._losses.append(loss)

    def figures(self) -> dict[str, float]:
        """Returns the mean loss over all ranks, and this rank's timing. All ranks must call it together."""
        loss_by_step = sum_over_ranks(torch.stack(self._losses).cpu().numpy())
        seconds = max(time.monotonic() - self._started, 1e-9)
        step_count = len(self._losses)
        return {
            "loss": float(loss_by_step.mean()),
            "data_seconds": self._seconds_waited / step_count,
            "step_seconds": seconds / step_count,
            "samples_per_second": self._row_count / seconds,
        }
