"""Training a checkpoint's head: the exact linear fit on every row, and for an MLP then gradient steps from there.

A *head* is a small model on an encoder's features, and a *task* is what it learns from. The task's *rows* are its
judgements, and a *source* is one origin of them, such as a file. An *item* is what a head scores: a distinct image
under a prompt or none. A *learner* is a task with its features and folds.
"""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch

from curation_pipeline.reward.arrays.percentiles import quantiles_of
from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.reward.fitting.linear import LinearFit, sample_within_budget
from curation_pipeline.reward.fitting.network_training import NetworkTrainer
from curation_pipeline.reward.fitting.regularisation import Regularisation
from curation_pipeline.reward.fitting.regularisation_search import tuning_sample
from curation_pipeline.reward.fitting.weighting import RowWeighting
from curation_pipeline.reward.heads.cached_views import CachedViews
from curation_pipeline.reward.heads.head import Head, HeadSpec
from curation_pipeline.reward.tasks.task import Task

_MAX_SCORED_VALUES = 1 << 26  # in the features of the rows that an MLP scores, for early stopping or for its quantiles


@dataclass
class TrainedHead:
    """A head that is ready for a checkpoint, with the record of its training.

    Attributes:
        head: Frozen, and on the CPU.
        fit: Its linear fit to the design matrix, with the gains and offsets from its score to each source's scale.
        summary: Its settings and what it was trained on, which the checkpoint records and its model card shows.
        curve: The loss at each recorded step.
    """

    head: Head
    fit: LinearFit
    summary: dict[str, Any]
    curve: list[dict[str, float]] = field(default_factory=list)


def train_head(learner: Learner, rows: np.ndarray, weighting: RowWeighting, device: torch.device) -> TrainedHead:
    """Trains a head on these rows of the learner's task, with the architecture that the settings name.

    The settings are those of `weighting`. Only an MLP uses the `device`, and where there is no validation split, an MLP
    also holds out some of the rows to know when to stop. If any are answers from the app, it is then trained again on
    all rows, for that many steps.
    """
    if weighting.settings.head == "linear":
        return _train(learner, rows, rows[:0], weighting, device)
    fitted_rows, held_out = learner.early_stopping_split(rows)
    trained = _train(learner, fitted_rows, held_out, weighting, device)
    if len(fitted_rows) == len(rows) or not learner.task.app_share:
        return trained
    return _train(learner, rows, rows[:0], weighting, device, last_step=trained.summary.get("steps", 0))


def _train(
    learner: Learner,
    rows: np.ndarray,
    held_out: np.ndarray,
    weighting: RowWeighting,
    device: torch.device,
    last_step: int | None = None,
) -> TrainedHead:
    """Trains a head on all the `rows`. An MLP keeps its best step on `held_out`, or else its `last_step`."""
    task = learner.task
    design = learner.design
    is_linear = weighting.settings.head == "linear"
    if is_linear:
        quantile_items = task.items_of(task.train)
    else:
        held_out = sample_within_budget(design, task, held_out, _MAX_SCORED_VALUES)
        quantile_items = task.items_of(sample_within_budget(design, task, task.train, _MAX_SCORED_VALUES))

    weights = weighting.loss_weights(task, rows)
    description = f"a head on {len(rows) / len(task.train):.0%} of the rows, {weighting.settings_label}"
    regularisation = learner.tune(rows, weights, weighting.settings.l2, reuse_as=description)
    fit = learner.fit(rows, regularisation, weights, curve=is_linear)
    summary = {"architecture": weighting.settings.head, **_summarise(learner, rows, regularisation, quantile_items)}

    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(learner.seed)
        head = _head_from_fit(learner, fit, weighting)
        if is_linear:
            curve = [{"step": step, "loss": loss} for step, loss in enumerate(fit.curve)]
        else:
            trainer = NetworkTrainer(learner, head, fit.calibration, weighting, device)
            curve, best_step = trainer.train(rows, held_out, regularisation.l2, last_step)
            if best_step:
                summary["steps"] = best_step

    head.cpu().eval().requires_grad_(False)
    if is_linear:
        _record_quantiles(head, design.outputs(quantile_items, fit.weights))
    else:
        _record_quantiles(head, head.on_cached(design.views, quantile_items))
    return TrainedHead(head, fit, summary, curve)


def set_quantiles(head: Head, task: Task, views: CachedViews, rows: np.ndarray) -> None:
    """Scores these rows' images, and records the score at each percentile in the head's spec, in place."""
    _record_quantiles(head, head.on_cached(views, task.items_of(rows)))


def _record_quantiles(head: Head, outputs: torch.Tensor) -> None:
    """Puts into the head's spec the score at each percentile, given its raw outputs [items, 1 or patches, outputs]."""
    quantiles = quantiles_of(head.unbounded_scores(outputs).numpy())
    head.spec = head.spec.model_copy(update={"quantiles": quantiles})


def _head_from_fit(learner: Learner, fit: LinearFit, weighting: RowWeighting) -> Head:
    """Returns a new head whose linear term is the fit. An MLP's network starts at zero beside it."""
    task = learner.task
    design = learner.design
    spec = HeadSpec(
        aspect=task.aspect,
        head=task.head,
        architecture=weighting.settings.head,
        hidden=weighting.settings.hidden,
        prompts=design.features.uses_prompts,
        imported=learner.imported.spec if learner.imported else None,
        classes=tuple(task.classes),
        scale=fit.calibration.scales[task.scales.reference_source],
    )
    head = Head(spec, learner.embeddings.info)
    head.features.load_state_dict(design.features.state_dict())
    weight, bias = design.to_feature_weights(fit.weights)
    head.linear.weight.data = weight.contiguous().clone()
    head.linear.bias.data = bias.contiguous().clone()
    return head


def _summarise(
    learner: Learner, rows: np.ndarray, regularisation: Regularisation, quantile_items: np.ndarray
) -> dict[str, Any]:
    """Returns what a head was trained on, its regularisation, and the size of every sample that it rests on."""
    task = learner.task
    design = learner.design
    return {
        "rows": len(task.without_outliers(rows)),
        **asdict(regularisation),
        "beside": list(regularisation.beside),
        "shares": regularisation.shares(design),
        "project_images": len(design.project_basis.sampled_pooled) if design.project_basis else 0,
        "questions": task.questions.count(rows),
        "items": len(task.items_of(rows)),
        "sampling": {
            "regularisation_rows": len(task.without_outliers(tuning_sample(design, task, rows))),
            "training_items": len(task.items_of(task.train)),
            "axes_items": design.sampled_items,
            "quantile_items": len(quantile_items),
            "axes": len(design.block_of_column) - 1,  # without the bias
            "features": design.features.layout.width,
        },
    }
