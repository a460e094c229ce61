"""The fine-tuning loop. Any number of processes and of accumulated parts gives the result of one large batch."""

import copy
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.parallel import DistributedDataParallel

from curation_pipeline.core.config.training import FinetuneSettings, TrainSettings
from curation_pipeline.core.errors import ConfigError
from curation_pipeline.core.store.vectors import unpack_ids
from curation_pipeline.reward.figures.metrics import main_metric
from curation_pipeline.reward.fitting.source_calibration import predict_rows
from curation_pipeline.reward.fitting.weighting import BatchSchedule, SourceBatches
from curation_pipeline.reward.tasks.losses import row_losses
from curation_pipeline.training.finetune.image_stream import Pixels, PixelStream
from curation_pipeline.training.finetune.model import Tunable
from curation_pipeline.training.finetune.monitor import Monitor
from curation_pipeline.training.finetune.ranks import rank, summed, world_size
from curation_pipeline.training.finetune.state import Progress, copy_weights, load_state, save_state

_EVALUATIONS = 8  # in a run, unless evaluate_every is set
_STEPS_BETWEEN_RECORDS = 10
_SECONDS_BETWEEN_SAVES = 300
_IMAGES_EVALUATED_AT_ONCE = 64


@dataclass(frozen=True)
class Lesson:
    """What one head is trained on and judged by."""

    feeds: Sequence[SourceBatches]
    held_out: np.ndarray


class Step(NamedTuple):
    """`own` are this rank's positions within `rows`; `items` are their images, sorted."""

    head: int
    rows: np.ndarray
    own: np.ndarray
    items: np.ndarray
    mirrored: np.ndarray


def learning_rate_factor(settings: FinetuneSettings, step: int, total: int) -> float:
    """For the step that follows `step` finished ones."""
    warmup = settings.warmup_steps
    if warmup is None:
        warmup = math.ceil(0.05 * total) if settings.schedule == "cosine" else 0
    if step < warmup:
        return (step + 1) / warmup
    return 1.0 if settings.schedule == "constant" else (1 + math.cos(math.pi * (step - warmup) / (total - warmup))) / 2


class Trainer:
    def __init__(
        self,
        model: Tunable,
        lessons: Sequence[Lesson],
        pixels: Pixels,
        settings: TrainSettings,
        *,
        seed: int,
        flip: bool,
        scaled: bool,
    ) -> None:
        """`scaled` turns on the loss scaling that float16 needs."""
        self.model, self._lessons, self._pixels, self._settings = model, lessons, pixels, settings.finetune
        self._seed, self._flip, self._device = seed, flip, model.encoder.device
        self._heads = [number for number, lesson in enumerate(lessons) for _ in lesson.feeds]
        self._schedule = BatchSchedule([feed for lesson in lessons for feed in lesson.feeds], settings, seed)
        self.total = self._settings.steps or math.ceil(self._settings.epochs * self._schedule.steps_in_epoch)
        self.optimiser = torch.optim.AdamW(
            model.groups(self._settings), betas=(0.9, 0.98), eps=1e-6, fused=self._device.type == "cuda"
        )
        self._rates = [group["lr"] for group in self.optimiser.param_groups]
        self._scaler = torch.amp.GradScaler(self._device.type, enabled=scaled)
        # Each step uses one head, so the others have no gradient.
        self._synced = DistributedDataParallel(model, find_unused_parameters=True) if world_size() > 1 else None

    def run(self, folder: Path, logs: Path) -> None:
        """Goes on from the state in `folder`, if there is one, and leaves the last and the best weights in it."""
        progress, best = self._resume(folder)
        every = self._settings.evaluate_every or max(self.total // _EVALUATIONS, 1)
        with ExitStack() as held:
            monitor = held.enter_context(closing(Monitor(logs, progress.step, self.total))) if rank() == 0 else None
            stream = held.enter_context(closing(self.stream(progress.step)))
            window, saved = _Window(), time.monotonic()
            for step in self.steps(progress.step):
                started = time.monotonic()
                pixels = stream.take(len(step.items))
                window.add(time.monotonic() - started, len(step.rows), self.update(step, pixels, progress.step))
                progress.step += 1
                evaluates = progress.step % every == 0 or progress.step == self.total
                if not evaluates and progress.step % _STEPS_BETWEEN_RECORDS:
                    continue
                figures = window.figures() | {"rate": self.optimiser.param_groups[0]["lr"]}
                if not math.isfinite(figures["loss"]) and not self._scaler.is_enabled():
                    raise ConfigError(
                        f"The loss is not finite at step {progress.step}. Lower train.finetune.learning_rate."
                    )
                if evaluates:
                    figures |= self._judge(progress, best)
                progress.curve.append(
                    {"step": progress.step} | {k: v for k, v in figures.items() if k.endswith("loss")}
                )
                if monitor:
                    monitor.record(progress.step, figures)
                    if evaluates or time.monotonic() - saved > _SECONDS_BETWEEN_SAVES:
                        progress.scaler, saved = self._scaler.state_dict(), time.monotonic()
                        save_state(folder, progress, self.model.trained_parameters(), best, self.optimiser)
                window = _Window()

    def steps(self, start: int) -> Iterator[Step]:
        for number, (feed, rows) in enumerate(islice(copy.deepcopy(self._schedule), start, self.total), start):
            head = self._heads[feed]
            task, own = self.model.links[head].task, np.arange(len(rows))[rank() :: world_size()]
            everyone = np.unique(task.item[task.entries_of(rows)])
            # A rank with no row of its own runs the first with no weight, so that it still takes part.
            items = np.unique(task.item[task.entries_of(rows[own] if len(own) else rows[:1])])
            mirrored = (np.random.default_rng([self._seed, number]).random(len(everyone)) < 0.5) & self._flip
            yield Step(head, rows, own, items, mirrored[np.searchsorted(everyone, items)])

    def stream(self, start: int) -> PixelStream:
        return self._pixels.stream(image for step in self.steps(start) for image in self._ids(step.head, step.items))

    def update(self, step: Step, pixels: torch.Tensor, number: int) -> torch.Tensor:
        """One step of the optimiser. Returns this rank's part of the batch's mean loss."""
        for group, rate in zip(self.optimiser.param_groups, self._rates, strict=True):
            group["lr"] = rate * learning_rate_factor(self._settings, number, self.total)
        kept = self._hardest(step, pixels)
        own, total = np.intersect1d(step.own, kept), torch.zeros((), device=self._device)
        parts = self._parts(own if len(own) else step.own[:1] if len(step.own) else np.zeros(1, int))
        self.optimiser.zero_grad()
        for part in parts:
            with self._synced.no_sync() if self._synced and part is not parts[-1] else nullcontext():
                losses = (self._synced or self.model)(step.head, step.rows[part], step.items, pixels, step.mirrored)
                loss = losses.sum() * (bool(len(own)) / len(kept))
                self._scaler.scale(loss * world_size()).backward()  # the ranks' gradients are averaged
            total += loss.detach()
        if self._settings.clip_norm:
            self._scaler.unscale_(self.optimiser)
            torch.nn.utils.clip_grad_norm_(
                [p for g in self.optimiser.param_groups for p in g["params"]], self._settings.clip_norm
            )
        self._scaler.step(self.optimiser)
        self._scaler.update()
        self.model.clamp_logit_scales()
        return total

    @torch.no_grad()
    def evaluate(self) -> dict[str, float]:
        """Each held-out row is run on one rank."""
        metrics, losses = [], []
        for head, lesson in enumerate(self._lessons):
            if len(rows := lesson.held_out):
                links = self.model.links[head]
                own = predict_rows(links, partial(self._outputs, head), rows[rank() :: world_size()])
                outputs = summed(own)
                losses.append(row_losses(links.task, rows, outputs).mean())
                metrics += [value for value in [main_metric(links.task, rows, outputs)] if math.isfinite(value)]
        return {"held_out_loss": float(np.mean(losses or [0])), "held_out_metric": float(np.mean(metrics or [0]))}

    def _resume(self, folder: Path) -> tuple[Progress, dict[str, torch.Tensor]]:
        if state := load_state(folder, self.optimiser):
            progress, last, best = state
            copy_weights(last, self.model.trained_parameters())
            if progress.scaler and self._scaler.is_enabled():
                self._scaler.load_state_dict(progress.scaler)
            return progress, best
        progress, best = Progress(), {}
        progress.curve.append({"step": 0, "held_out_loss": self._judge(progress, best)["held_out_loss"]})
        return progress, best

    def _judge(self, progress: Progress, best: dict[str, torch.Tensor]) -> dict[str, float]:
        """With nothing held out all standings tie, and the last weights win."""
        figures = self.evaluate()
        standing = [figures["held_out_metric"], -figures["held_out_loss"]]
        if progress.best_standing is None or (math.isfinite(standing[1]) and standing >= progress.best_standing):
            progress.best_standing, progress.best_step = standing, progress.step
            best.update(
                {name: value.detach().to("cpu", copy=True) for name, value in self.model.trained_parameters().items()}
            )
        return figures

    @torch.no_grad()
    def _hardest(self, step: Step, pixels: torch.Tensor) -> np.ndarray:
        """Positions of the whole batch's highest losses, from a first pass without gradients."""
        count = math.ceil(round(self._settings.hard_fraction * len(step.rows), 6))
        if count == len(step.rows):
            return np.arange(count)
        losses = np.zeros(len(step.rows))
        for part in self._parts(step.own):
            losses[part] = self.model(step.head, step.rows[part], step.items, pixels, step.mirrored).cpu().numpy()
        return np.argsort(-summed(losses), kind="stable")[:count]

    def _parts(self, positions: np.ndarray) -> list[np.ndarray]:
        return [part for part in np.array_split(positions, self._settings.accumulate) if len(part)]

    def _outputs(self, head: int, items: np.ndarray) -> torch.Tensor:
        size = min(_IMAGES_EVALUATED_AT_ONCE, self._settings.batch_size)
        with closing(self._pixels.stream(self._ids(head, items))) as stream:
            parts = (items[start : start + size] for start in range(0, len(items), size))
            return torch.cat([self.model.outputs(head, part, stream.take(len(part))).cpu() for part in parts])

    def _ids(self, head: int, items: np.ndarray) -> list[str]:
        return unpack_ids(self.model.links[head].task.items.image_ids[items])


class _Window:
    """The steps since the last record. Losses stay on the device until then, so that a step never waits for it."""

    def __init__(self) -> None:
        self._started, self._waited, self._rows = time.monotonic(), 0.0, 0
        self._losses: list[torch.Tensor] = []

    def add(self, waited: float, rows: int, loss: torch.Tensor) -> None:
        self._waited, self._rows = self._waited + waited, self._rows + rows
        self._losses.append(loss)

    def figures(self) -> dict[str, float]:
        loss, steps = float(summed(torch.stack(self._losses).cpu().numpy()).mean()), len(self._losses)
        seconds = max(time.monotonic() - self._started, 1e-9)
        return {
            "loss": loss,
            "data_seconds": self._waited / steps,
            "step_seconds": seconds / steps,
            "samples_per_second": self._rows / seconds,
        }
