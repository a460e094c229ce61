"""Training one head: the exact linear fit on every row, then for a network seeded steps from there."""

import copy
import math
from dataclasses import asdict, dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import torch

from curation_pipeline.core.progress import progress
from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.reward.fitting.linear import sample_within_budget
from curation_pipeline.reward.fitting.source_calibration import SourceCalibration, predict_rows
from curation_pipeline.reward.fitting.weighting import BatchSchedule, RowWeighting
from curation_pipeline.reward.heads.cached_views import CachedViews
from curation_pipeline.reward.heads.head import Architecture, Head, HeadSpec
from curation_pipeline.reward.tasks.batches import Batch
from curation_pipeline.reward.tasks.losses import row_losses
from curation_pipeline.reward.tasks.task import Task

_VALUES_SCORED = 1 << 26  # in the features of the rows that a network scores, for a check or for its quantiles
_DEFAULT_STEPS = 1500
_CHECKS = 20  # looks at the held-out rows in a full run
_PATIENCE = 5
_MOST_PATCHES_IN_STEP = 4096


@dataclass
class TrainedHead:
    head: Head
    calibration: SourceCalibration
    summary: dict[str, Any]
    curve: list[dict[str, float]] = field(default_factory=list)


def train_head(learner: Learner, rows: np.ndarray, weighting: RowWeighting, device: torch.device) -> TrainedHead:
    task, design, settings = learner.task, learner.design, weighting.settings
    architecture: Architecture = settings.head
    in_steps = architecture != "linear"
    rows, held_out = learner.early_stopping_split(rows) if in_steps else (rows, rows[:0])
    weights = weighting.loss_weights(task, rows)
    use = f"a head on {len(rows) / len(task.train):.0%} of the rows, {weighting.settings_label}"
    regularisation = learner.tune(rows, weights, settings.l2, reuse_as=use)
    fit = learner.fit(rows, regularisation, weights, curve=not in_steps)
    spec = HeadSpec(
        aspect=task.aspect,
        head=task.head,
        architecture=architecture,
        hidden=settings.hidden,
        prompts=design.features.uses_prompts,
        imported=learner.imported and learner.imported.spec,
        classes=tuple(task.classes),
        scale=fit.calibration.scales[task.scales.reference_source],
    )
    summary = {"architecture": architecture, "rows": len(task.without_outliers(rows)), **asdict(regularisation)}
    summary |= {"beside": list(regularisation.beside), "shares": regularisation.shares(design)}
    summary |= {"questions": task.questions.count(rows), "items": len(task.items_of(rows))}
    scored = task.items_of(sample_within_budget(design, task, task.train, _VALUES_SCORED) if in_steps else task.train)
    summary["sampling"] = {
        "regularisation_rows": len(task.without_outliers(learner.tuning_sample(rows))),
        "training_items": len(task.items_of(task.train)),
        "axes_items": design.sampled_items,
        "quantile_items": len(scored),
        "axes": len(design.block_of_column) - 1,
        "features": design.features.layout.width,
    }
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(learner.seed)
        head = Head(spec, learner.embeddings.info)
        head.features.load_state_dict(design.features.state_dict())
        head.linear.weight.data, head.linear.bias.data = (
            v.contiguous().clone() for v in design.to_feature_weights(fit.weights)
        )
        trained = TrainedHead(head, fit.calibration, summary)
        if in_steps:
            StepTrainer(learner, trained, weighting, device).run(
                rows, sample_within_budget(design, task, held_out, _VALUES_SCORED), regularisation.l2
            )
        else:
            trained.curve = [{"step": step, "loss": loss} for step, loss in enumerate(fit.curve)]
    head.cpu().eval().requires_grad_(False)
    _set_quantiles(head, head.on_cached(design.views, scored) if in_steps else design.outputs(scored, fit.weights))
    return trained


def set_quantiles(head: Head, task: Task, views: CachedViews, rows: np.ndarray) -> None:
    """Records in the head's spec how its scores for these rows' items are spread."""
    _set_quantiles(head, head.on_cached(views, task.items_of(rows)))


def _set_quantiles(head: Head, outputs: torch.Tensor) -> None:
    quantiles = np.quantile(head.unbounded_scores(outputs).numpy(), np.linspace(0, 1, 101))
    head.spec = head.spec.model_copy(update={"quantiles": tuple(quantiles.tolist())})


class StepTrainer:
    """AdamW on the full features, read from the cache a batch at a time. Keeps the weights that do best held out."""

    def __init__(self, learner: Learner, trained: TrainedHead, weighting: RowWeighting, device: torch.device) -> None:
        self._learner, self._trained, self._weighting, self._device = learner, trained, weighting, device
        self._rng = np.random.default_rng(learner.seed)

    def run(self, rows: np.ndarray, held_out: np.ndarray, l2: float) -> None:
        settings, head, calibration = (
            self._weighting.settings,
            self._trained.head.to(self._device),
            self._trained.calibration,
        )
        task, seed = self._learner.task, self._learner.seed
        size = min(settings.batch_size, max(_MOST_PATCHES_IN_STEP // self._learner.design.slots, 1))
        plan = BatchSchedule(self._weighting.source_batches(task, rows, size, seed), settings, seed)
        epochs = settings.max_epochs or max(min(math.ceil(_DEFAULT_STEPS / plan.steps_in_epoch), 200), 2)
        total = epochs * plan.steps_in_epoch
        calibration.values.requires_grad_()
        groups = [{"params": [*head.linear.parameters(), calibration.values], "weight_decay": 0.0}]
        groups += [{"params": list(head.network.parameters()), "weight_decay": 0.05}] if head.network else []
        optimiser = torch.optim.AdamW(groups, settings.learning_rate)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimiser, lambda step: min((step + 1) / (0.05 * total), (1 + math.cos(math.pi * step / total)) / 2)
        )
        best_loss, best, stale, recent = self._held_out_loss(held_out), self._state(), 0, []
        self._trained.curve.append({"step": 0, "held_out_loss": best_loss})
        with progress("Training", total, "steps") as advance:
            for step, (_, batch) in enumerate(islice(plan, total), 1):
                loss = self._loss(batch)
                optimiser.zero_grad()
                (loss + l2 / (2 * len(rows)) * head.linear.weight.square().sum()).backward()
                torch.nn.utils.clip_grad_norm_(head.parameters(), 5.0)
                optimiser.step()
                schedule.step()
                recent.append(loss.item())
                advance(1)
                if step % max(total // _CHECKS, 1) and step < total:
                    continue
                held_out_loss = self._held_out_loss(held_out)
                self._trained.curve.append(
                    {"step": step, "loss": float(np.mean(recent)), "held_out_loss": held_out_loss}
                )
                recent, stale = [], stale + 1
                if held_out_loss < best_loss or not len(held_out):
                    best_loss, best, stale = held_out_loss, self._state(), 0
                    self._trained.summary["steps"] = step
                elif stale >= _PATIENCE and step > total // 2:
                    break
        head.load_state_dict(best[0])
        calibration.values = best[1]

    def _loss(self, rows: np.ndarray) -> torch.Tensor:
        task, design, calibration = self._learner.task, self._learner.design, self._trained.calibration
        batch = Batch.of(task, rows)
        items, place = np.unique(task.item[batch.entries], return_inverse=True)
        mirrored = self._rng.integers(len(design.mirrors), size=len(items)).astype(bool)
        views = design.views.read(items)
        if mirrored.any():
            for name, values in design.views.read(items[mirrored], mirrored=True).items():
                views[name][mirrored] = values
        outputs = self._trained.head.train()({name: view.to(self._device) for name, view in views.items()})
        gathered = outputs.index_select(0, torch.from_numpy(place.ravel()).to(self._device)).unflatten(
            0, batch.entries.shape
        )
        labels = [label.to(self._device) for label in batch.standard_labels(calibration.scales)]
        return (calibration.loss(gathered, batch.source, labels) * outputs.new_tensor(task.weight[rows])).mean()

    def _held_out_loss(self, rows: np.ndarray) -> float:
        head, views = self._trained.head.eval(), self._learner.design.views
        outputs = predict_rows(self._trained.calibration, lambda items: head.on_cached(views, items), rows)
        return float(row_losses(self._learner.task, rows, outputs).mean()) if len(rows) else 0.0

    def _state(self) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
        return copy.deepcopy(self._trained.head.state_dict()), self._trained.calibration.values.detach().clone()
