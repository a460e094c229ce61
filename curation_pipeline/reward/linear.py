"""Linear heads, fitted to the optimum of any kind's loss plus a ridge penalty."""

import math
from collections.abc import Callable
from dataclasses import astuple, dataclass, replace
from typing import Self

import numpy as np
import torch

from curation_pipeline.encoders.info import TEXT
from curation_pipeline.feedback.kinds.rating import Rating
from curation_pipeline.reward.design import BIAS, Design
from curation_pipeline.reward.features import IMAGE, PRIORS, PRODUCT
from curation_pipeline.reward.links import Links
from curation_pipeline.reward.memo import Entry
from curation_pipeline.reward.pooling import Pooled, pool
from curation_pipeline.reward.scales import Scale
from curation_pipeline.reward.tasks import Task

MOST_VALUES = 1 << 26  # in the features of one fit; more rows are sampled down
_PRIOR_PENALTY = 4.0
_SWITCHED_OFF = 1e9
_ITEMS_AT_ONCE = 1 << 15
_MOST_SOLVED_DIRECTLY = 800  # rows or columns, whichever are fewer; beyond that, steps are quicker


@dataclass(frozen=True)
class Regularisation:
    """`text` and `product` are those blocks' prior variances beside the image's. `l2` holds for the summed loss.

    `confidence` scales the fitted log-odds, to calibrate them.
    """

    l2: float = 2.0
    text: float = 0.0
    product: float = 0.0
    by_rank: bool = False
    confidence: float = 1.0

    def scales(self, task: Task) -> list[Scale | None]:
        """For each source, the scale on which its ratings are fitted."""
        return task.rank_scales if self.by_rank else task.linear_scales

    def to_entry(self) -> Entry:
        return {"regularisation": np.array(astuple(self), np.float64)}

    @classmethod
    def from_entry(cls, entry: Entry) -> Self:
        l2, text, product, by_rank, confidence = entry["regularisation"].tolist()
        return cls(l2, text, product, bool(by_rank), confidence)

    def penalties(self, design: Design) -> torch.Tensor:
        """[columns]: the ridge penalty on each weight. Higher holds it closer to its prior."""
        variances = {IMAGE: 1.0, TEXT: self.text, PRODUCT: self.product}
        by_block = {name: self.l2 / variance if variance else _SWITCHED_OFF for name, variance in variances.items()}
        # The bias must stay freer than the weights. Features and labels are centred on all training rows, so weights
        # that stood in for it would give away the mean label of a held-out fold.
        by_block |= dict.fromkeys(PRIORS, _PRIOR_PENALTY) | {BIAS: 0.01 * min(self.l2, 1)}
        return torch.tensor([by_block[name] for name in design.block.tolist()])


@dataclass(frozen=True)
class LinearFit:
    weights: torch.Tensor  # [columns, outputs]
    links: Links
    curve: tuple[float, ...] = ()  # the penalised mean loss, as the solver lowered it

    def to_entry(self) -> Entry:
        return {"weights": self.weights.numpy(), "links": self.links.values.numpy(), "curve": np.array(self.curve)}

    @classmethod
    def from_entry(cls, entry: Entry, task: Task, regularisation: Regularisation) -> Self:
        links = Links(task, regularisation.scales(task), torch.tensor(entry["links"]))
        return cls(torch.tensor(entry["weights"]), links, tuple(entry["curve"].tolist()))

    def predict(self, design: Design, rows: np.ndarray, into: np.ndarray | None = None) -> np.ndarray:
        return predict_rows(self.links, lambda items: design.rows(items) @ self.weights, rows, into)


def with_one_level(fits: list[LinearFit]) -> list[LinearFit]:
    """Gives the folds' scoring heads one bias. Each one's own leans away from the fold that it left out."""
    level = torch.stack([fit.weights[-1:] for fit in fits]).mean(0)
    return [replace(fit, weights=torch.cat([fit.weights[:-1], level])) for fit in fits]


def predict_rows(
    links: Links, run_head: Callable[[np.ndarray], torch.Tensor], rows: np.ndarray, into: np.ndarray | None = None
) -> np.ndarray:
    """Fills the rows' part of an array of outputs for the whole task."""
    task = links.task
    into = task.empty_outputs() if into is None else into
    if not len(rows):
        return into
    items = np.unique(task.item[task.entries_of(rows)])
    step = max(_ITEMS_AT_ONCE // task.target.shape[1], 1)
    outputs = torch.cat([run_head(items[start : start + step]) for start in range(0, len(items), step)])
    for batch in task.batches(rows):
        links.write(outputs[np.searchsorted(items, task.item[batch.entries])], batch, into)
    return into


def prior_weights(design: Design, task: Task) -> torch.Tensor:
    """With no data, the score is the encoder's own scaled cosine, plus that of an imported head."""
    return torch.from_numpy(np.isin(design.block, PRIORS)).float()[:, None].repeat(1, task.outputs)


def affordable(design: Design, task: Task, rows: np.ndarray, values: int = MOST_VALUES) -> np.ndarray:
    """All the rows, or a sample of them whose features fit within `values`."""
    items = min(int(task.sizes[rows].sum()), len(task.items))
    needed = items * design.slots * len(design.block) * len(design.mirrors)
    if needed <= values:
        return rows
    count = max(int(len(rows) * values / needed * items / task.sizes[rows].sum()), 1)
    return np.sort(np.random.default_rng(0).choice(rows, count, replace=False))


class LinearProblem:
    """Fixed rows, to be fitted under any regularisation. `weights` holds a weight for every row of the task.

    Repeated answers to a question are discounted and pooled. With mirrored views, both count half: the exact mean of
    drawing one at random.
    """

    def __init__(self, design: Design, task: Task, rows: np.ndarray, weights: np.ndarray) -> None:
        self._design, self._task = design, task
        rows = affordable(design, task, rows[weights[rows] > 0])
        self._items = task.items_of(rows)
        self._features = torch.stack([design.rows(self._items, mirrored=mirrored) for mirrored in design.mirrors])
        self._batches, self._weights = list(task.batches(rows)), np.zeros(len(weights))
        self._weights[rows] = own = weights[rows] * task.discount(rows)
        curvatures = np.array([source.kind.curvature for source in task.sources])
        self._curvature = float(own @ curvatures[task.source[rows]]) / np.sqrt(task.outputs)
        by_link = np.bincount(task.link[task.source[rows]], own, minlength=task.link.max() + 1)
        self._rows_by_link = torch.from_numpy(by_link).float()
        self._pooled: dict[bool, list[Pooled]] = {}

    def fit(
        self, regularisation: Regularisation, start: LinearFit | None = None, *, steps: int = 150, curve: bool = False
    ) -> LinearFit:
        """Small ridge regressions are solved directly, unless the solver's `curve` is wanted."""
        task, prior = self._task, prior_weights(self._design, self._task)
        scales = regularisation.scales(task)
        if not self._batches:
            return LinearFit(prior * (scales[int(task.link.argmin())] is None), Links(task, scales))
        if regularisation.by_rank not in self._pooled:
            self._pooled[regularisation.by_rank] = [
                own._replace(items=np.searchsorted(self._items, own.items), weights=own.weights / len(self._features))
                for own in (pool(task, batch, self._weights[batch.rows], scales) for batch in self._batches)
            ]
        pooled = self._pooled[regularisation.by_rank]
        size = min(sum(len(own.items) for own in pooled) * len(self._features), len(prior))
        if self._is_ridge and size <= _MOST_SOLVED_DIRECTLY and not curve:
            return LinearFit(self._solve(pooled, regularisation.penalties(self._design), prior), Links(task, scales))
        return self._descend(pooled, regularisation, scales, start, steps)

    @property
    def _is_ridge(self) -> bool:
        sources = [(self._task.sources[batch.source], self._task.link[batch.source]) for batch in self._batches]
        return all(
            type(source.kind).loss is Rating.loss and source.loss in source.kind.averaged_losses and link == 0
            for source, link in sources
        )

    def _solve(self, pooled: list[Pooled], penalties: torch.Tensor, prior: torch.Tensor) -> torch.Tensor:
        mirrors, unit = len(self._features), penalties.double().rsqrt()
        features = self._features[:, np.concatenate([own.items[:, 0] for own in pooled]), 0].flatten(0, 1).double()
        root = (2 * torch.cat([own.weights for own in pooled]).double().repeat(mirrors)).sqrt()[:, None]
        missed = root * (torch.cat([own.targets for own in pooled]).repeat(mirrors, 1) - features @ prior.double())
        features = features.mul_(root).mul_(unit)
        wide = len(features) < features.shape[1]
        gram = features @ features.T if wide else features.T @ features
        gram.diagonal().add_(1)
        solved = torch.cholesky_solve(missed if wide else features.T @ missed, torch.linalg.cholesky(gram))
        return prior + (unit[:, None] * (features.T @ solved if wide else solved)).float()

    @torch.enable_grad()
    def _descend(
        self,
        pooled: list[Pooled],
        regularisation: Regularisation,
        scales: list[Scale | None],
        start: LinearFit | None,
        steps: int,
    ) -> LinearFit:
        task, prior = self._task, prior_weights(self._design, self._task)
        places = [torch.from_numpy(own.items) for own in pooled]
        penalties = regularisation.penalties(self._design)[:, None]
        # In these units the objective is nearly round, so L-BFGS needs few steps.
        unit = (self._curvature * self._design.variance[:, None] + penalties).rsqrt()
        link_unit = (1 + self._rows_by_link[:, None]).rsqrt()
        free = ((start.weights if start else torch.zeros_like(prior)) / unit).requires_grad_()
        free_links = (Links(task, scales, start.links.values if start else None).values / link_unit).requires_grad_()
        optimiser = torch.optim.LBFGS(
            [free, free_links],
            max_iter=steps,
            history_size=10,
            tolerance_grad=2e-3,
            tolerance_change=1e-4,
            line_search_fn="strong_wolfe",
        )

        totals: list[float] = []

        def objective() -> torch.Tensor:
            optimiser.zero_grad()
            weights, links = free * unit, Links(task, scales, free_links * link_unit)
            total = ((penalties * (weights - prior).square()).sum() / 2 + links.penalty(self._rows_by_link)).double()
            for outputs in self._features @ weights:
                for batch, place, own in zip(self._batches, places, pooled, strict=True):
                    gathered = outputs.index_select(0, place.flatten()).unflatten(0, place.shape)
                    losses = links.loss(gathered, batch.source, (own.targets, own.valid))
                    total = total + (losses * own.weights).sum(dtype=torch.float64)
            total.backward()
            totals.append(total.item())
            return total.detach()

        optimiser.step(objective)
        curve = np.minimum.accumulate(totals) / max(float(self._rows_by_link.sum()), 1e-9)
        weights, links = (free * unit).detach(), Links(task, scales, (free_links * link_unit).detach())
        with_logits = sorted(
            {int(link) for source, link in zip(task.sources, task.link, strict=True) if source.kind.has_logits}
        )
        if 0 in with_logits:
            weights *= regularisation.confidence
        else:
            links.values[with_logits, 0] += math.log(regularisation.confidence)
        return LinearFit(weights, links, tuple(curve.tolist()))
