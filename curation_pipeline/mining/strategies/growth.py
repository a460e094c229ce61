"""A linear head that grows with the subset, and what one more judgement would do to it.

To second order a judgement is one direction in feature space (its *probe*), a gradient along it and a curvature.
That is exact for ratings, and lets one piece of algebra serve every kind.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from curation_pipeline.core.compute.heap import keeping_freed_memory
from curation_pipeline.core.progress import progress
from curation_pipeline.mining.gram import gram_matrix
from curation_pipeline.mining.strategies.selection import Selection
from curation_pipeline.mining.strategies.spreading import label_values, typical_answers
from curation_pipeline.reward.arrays.indexing import renumber
from curation_pipeline.reward.fitting.learner import Learner
from curation_pipeline.reward.fitting.linear import LinearFit, LinearProblem, sample_within_budget
from curation_pipeline.reward.fitting.regularisation import Regularisation
from curation_pipeline.reward.tasks.batches import batches_of

_COLUMNS, _COLUMNS_AT_SCALE, _LARGE_POOL = 768, 256, 20_000
_CANDIDATES = 4096
_VALUES_IN_CANDIDATES = 1 << 24
_VALUES_IMITATED = 1 << 26  # in the features of the rows on which a given model is turned into a linear head
_LARGEST_BATCH = 512
_GROWTH = 0.05  # a batch's size, as a share of the subset so far
_ALWAYS_REFIT_BELOW = 2000
_EXCHANGES, _EXCHANGED = 15, 0.05  # how often, and what share of the subset each time
# Under the reference's own penalty, a small subset could reach it only through extreme labels, wrong ones among them.
_LIGHTER = 0.3
_RARE, _KEEPS_RARE = 0.5, "keeps a rare value"  # one that is under half as common as the average one
# Among few rated images, a subset's head falls short of the reference in size. Aiming beyond it picks better ones.
_FEW_ITEMS, _FURTHER = 400, 1.5


class Probes(NamedTuple):
    direction: torch.Tensor  # [n, columns]
    gradient: torch.Tensor  # [n, outputs]
    curvature: torch.Tensor  # [n]


class GrowingHead:
    """`spread` is a square root of the pool's covariance: a change w of the weights moves predictions by |spread w|."""

    def __init__(
        self, learner: Learner, pool_rows: np.ndarray, reference: LinearFit, regularisation: Regularisation
    ) -> None:
        self.task, self._regularisation = learner.task, regularisation
        penalties = self._regularisation.penalties(learner.design)
        freedom = learner.design.column_variance / penalties
        # By the task and not the pool, so that the arms select from their sample just as the subset was selected.
        count = min(_COLUMNS_AT_SCALE if self.task.is_large else _COLUMNS, int((freedom > 1e-7).sum()))
        columns = freedom.topk(count).indices.sort().values
        self.design, self._penalties = learner.design.with_columns(columns), penalties[columns]
        self.reference = LinearFit(reference.weights[columns], reference.calibration)
        self.fit = LinearFit(torch.zeros_like(self.reference.weights), reference.calibration)
        self._precision = torch.diag(self._penalties).double()
        self._rows: list[int] = []
        self._refitted_at = 0
        self.most_rows = max(int(_VALUES_IN_CANDIDATES / (count * self.design.slots * self.task.sizes.mean())), 16)
        self.spread = self._spread(np.random.default_rng(0).permutation(pool_rows)[: min(self.most_rows, _CANDIDATES)])

    def covariance(self) -> torch.Tensor:
        """[columns, columns]: the covariance of the weights, given the subset so far."""
        return torch.cholesky_inverse(torch.linalg.cholesky(self._precision)).float()

    @torch.enable_grad()
    def probes(self, rows: np.ndarray, fit: LinearFit) -> Probes:
        """The direction, gradient and curvature of each of the sorted rows' losses, at the given weights."""
        task = self.task
        probes = Probes(
            torch.empty(len(rows), len(self._penalties)),
            torch.empty(len(rows), task.output_count),
            torch.empty(len(rows)),
        )
        for batch in batches_of(task, rows):
            features = self.design.rows(task.item[batch.entries].ravel()).unflatten(0, batch.entries.shape)
            outputs = (features @ fit.weights).requires_grad_()
            loss = fit.calibration.loss(outputs, batch.source, batch.standard_labels(fit.calibration.scales))
            weighted = (loss * loss.new_tensor(task.weight[batch.rows])).sum()
            gradient = torch.autograd.grad(weighted, outputs, create_graph=True)[0].flatten(1, 2)
            size = gradient.detach().flatten(1).norm(dim=1)
            unit = gradient.detach() / size.clamp(min=1e-20)[:, None, None]
            bend = torch.autograd.grad((gradient * unit).sum(), outputs, materialize_grads=True)[0].flatten(1, 2)
            place = np.searchsorted(rows, batch.rows)
            if task.output_count == 1:
                direction = np.einsum("ns,nsc->nc", unit[..., 0].numpy(), features.flatten(1, 2).numpy())
                probes.direction.numpy()[place], probes.gradient[place] = direction, size[:, None]
            else:
                probes.direction[place], probes.gradient[place] = features[:, 0, 0], gradient.detach()[:, 0]
            # The floor stands in for the curvature that a step from a flat part of the loss would meet.
            probes.curvature[place] = torch.maximum((bend * unit).sum((1, 2)).nan_to_num(), size / 4).clamp(min=1e-4)
        return probes

    def add(self, rows: np.ndarray, *, learn: bool) -> None:
        """With `learn` the weights follow: by a Newton step, and by a full fit whenever the subset has grown enough."""
        first = not self._rows
        self._rows += rows.tolist()
        size = len(self._rows)
        if learn and (first or size < _ALWAYS_REFIT_BELOW or self._refitted_at * 1.25 < size < _LARGE_POOL):
            self._refit()
            return
        for part in np.array_split(rows, len(rows) // self.most_rows + 1):
            probes = self.probes(part, self.fit if learn else self.reference)
            self._precision += self._information(probes)
            if learn:
                step = self.covariance() @ (probes.direction.T @ probes.gradient)
                self.fit = LinearFit(self.fit.weights - step, self.fit.calibration)

    def remove(self, rows: np.ndarray) -> None:
        self._rows = np.setdiff1d(self._rows, rows).tolist()
        self._refit()

    def weight_in_precision(self, probes: Probes) -> torch.Tensor:
        """A class label's curvature is spread over all classes, which share one matrix."""
        return probes.curvature * min(2 / self.task.output_count, 1)

    def _refit(self) -> None:
        chosen, self._refitted_at = np.sort(self._rows), len(self._rows)
        problem = LinearProblem(self.design, self.task, chosen, self.task.weight)
        self.fit = problem.fit(self._regularisation, self.fit, steps=25)
        self._precision = torch.diag(self._penalties).double()
        for part in np.array_split(chosen, len(chosen) // self.most_rows + 1):
            self._precision += self._information(self.probes(part, self.fit))

    def _information(self, probes: Probes) -> torch.Tensor:
        return gram_matrix(probes.direction.double().mul_(self.weight_in_precision(probes).double().sqrt()[:, None]).T)

    def _spread(self, rows: np.ndarray) -> torch.Tensor:
        total, count = torch.zeros(len(self._penalties), len(self._penalties), dtype=torch.float64), 0
        for batch in batches_of(self.task, np.sort(rows)):
            features = self.design.rows(self.task.item[batch.entries].ravel()).unflatten(0, batch.entries.shape)
            valid = torch.from_numpy(batch.valid)
            if self.task.sources[batch.source].kind.compares:
                features = features - (features * valid[..., None, None]).sum(1, keepdim=True) / valid.sum(1).view(
                    -1, 1, 1, 1
                )
            slots = features[valid].flatten(0, 1).double()
            total, count = total + gram_matrix(slots.T), count + len(slots)
        return _covariance_root(total / count)


def _covariance_root(covariance: torch.Tensor) -> torch.Tensor:
    jitter = 1e-9 * (1 + covariance.trace()) * torch.eye(len(covariance))
    return torch.linalg.cholesky(covariance.double() + jitter).T.float()


Chooser = Callable[[GrowingHead, np.ndarray, int], np.ndarray]
"""Takes the head, sorted candidate rows and a count, and returns that many indices into the candidates, best first."""


def grow(selection: Selection, choose: Chooser, reason: str, *, learn: bool, spare: Chooser | None = None) -> None:
    """Adds each task's part of the subset in growing batches, from sampled candidates, so that the cost is linear.

    No question gets another answer while one that could have fewer is left, and rare values keep their share.
    Later picks can make early ones needless. In a small subset, those that `spare` names are exchanged for better ones.
    """
    with progress("Selecting", selection.count, "judgements") as advance, keeping_freed_memory():
        for learner, rows, positions, budget in selection.believed_by_task():
            task = learner.task
            use = f"a reference on {len(rows) / len(task.train):.0%} of the rows"
            tuned = selection.pool.tuned.get(task.name) or learner.tune(rows, task.weight, reuse_as=use)
            tuned = replace(tuned, confidence=1.0)
            head = GrowingHead(
                learner, rows, _reference(selection, learner, rows, tuned), replace(tuned, l2=tuned.l2 * _LIGHTER)
            )
            part = _Part(selection, head, rows, positions, budget)
            if learner.task.questions.has_repeats:
                in_bulk = typical_answers(learner.task, rows, budget, selection.rng)
                advance(part.take(in_bulk, "one of an even spread of the answers to its question", learn=learn))
            advance(part.take_rare_values(choose, learn=learn))
            part.fill(choose, reason, learn=learn, advance=advance)
            if spare and 1 < budget < min(len(rows), _ALWAYS_REFIT_BELOW, head.most_rows):
                for _ in range(_EXCHANGES):
                    before = selection.taken.copy()
                    part.give_back(spare)
                    part.fill(choose, reason, learn=learn)
                    if np.array_equal(before, selection.taken):
                        break
            part.keep_every_value(choose, learn=learn)


class _Part:
    """One task's part of the subset. The candidates are the head of a queue; those passed over go to its back."""

    def __init__(
        self, selection: Selection, head: GrowingHead, rows: np.ndarray, positions: np.ndarray, budget: int
    ) -> None:
        self._selection, self._head = selection, head
        self._rows, self._positions, self._budget = rows, positions, budget
        self._waiting, self._chosen = selection.rng.permutation(len(rows)), 0
        self._question = renumber(head.task.questions.of_row[rows])[1]
        self._answers = np.zeros(len(rows), int)  # in the subset, by question
        self._values, self._stays = label_values(head.task, rows), np.zeros(len(rows), bool)

    def take(self, picks: np.ndarray, reason: str, *, learn: bool) -> int:
        picks = picks[self._selection.take(self._positions[picks], reason)]
        if len(picks):
            self._head.add(np.sort(self._rows[picks]), learn=learn)
        np.add.at(self._answers, self._question[picks], 1)
        self._chosen += len(picks)
        return len(picks)

    def fill(self, choose: Chooser, reason: str, *, learn: bool, advance: Callable[[int], object] = int) -> None:
        selection, rows, positions, budget = self._selection, self._rows, self._positions, self._budget
        most = min(_CANDIDATES, self._head.most_rows)
        while self._chosen < budget and len(self._waiting):
            front, rest = self._next_in_line(most)
            offered = np.sort(front[selection.admits(positions[front])])
            size = min(max(int(self._chosen * _GROWTH), budget // 200, 1), _LARGEST_BATCH, -(-len(offered) // 4))
            size = min(size, -(-budget // selection.settings.rounds), budget - self._chosen)
            if size:
                picks = offered[choose(self._head, rows[offered], size)]
                firsts = np.sort(np.unique(self._question[picks], return_index=True)[1])
                advance(self.take(picks[firsts], reason, learn=learn))
            passed_over = selection.rng.permutation(offered[~selection.taken[positions[offered]]])
            self._waiting = np.concatenate([rest, passed_over])

    def give_back(self, spare: Chooser) -> None:
        held = np.flatnonzero(self._selection.taken[self._positions] & ~self._stays)
        if len(held) < 2:
            return
        self._drop(held[spare(self._head, self._rows[held], max(int(len(held) * _EXCHANGED), 1))])

    def take_rare_values(self, choose: Chooser, *, learn: bool) -> int:
        """Each gets its share of the subset first. A head that hedges on a rare value would take hardly any."""
        selection, values, before = self._selection, self._values, self._chosen
        counts = np.bincount(values[values >= 0])
        for value in np.flatnonzero(counts < _RARE * counts.sum() / max(len(counts), 1)):
            have = np.count_nonzero(selection.taken[self._positions] & (values == value))
            answers = self._answers[self._question]
            own = np.flatnonzero((values == value) & selection.admits(self._positions) & (answers == answers.min()))
            own = np.sort(own[np.unique(self._question[own], return_index=True)[1]])
            due = min(counts[value] * self._budget // len(values) - have, len(own), self._budget - self._chosen)
            if due > 0:
                few = len(own) <= min(_CANDIDATES, self._head.most_rows)
                picks = own[choose(self._head, self._rows[own], due)] if few else selection.rng.permutation(own)[:due]
                self.take(picks, _KEEPS_RARE, learn=learn)
                self._stays[picks] = True
        return self._chosen - before

    def keep_every_value(self, choose: Chooser, *, learn: bool) -> None:
        """A class or step that was not chosen takes a place from the commonest one."""
        selection, values = self._selection, self._values
        count = values.max() + 1
        # A step between two others teaches little, so on a long scale it would be too dear for a small subset.
        for value in range(count) if self._chosen >= count * (2 if self._head.task.classes else count) else ():
            held = np.flatnonzero(selection.taken[self._positions] & (values >= 0))
            own = np.flatnonzero((values == value) & selection.admits(self._positions))[: self._head.most_rows]
            counts = np.bincount(values[held], minlength=count)
            if len(own) and not counts[value] and counts.max() > 1:
                pick, common = own[choose(self._head, self._rows[own], 1)], held[values[held] == counts.argmax()]
                # From the same question if it is there, or else from the one with the most answers.
                same = self._question[common] == self._question[pick]
                self._drop(common[np.lexsort((self._answers[self._question[common]], same))[-1:]])
                self.take(pick, _KEEPS_RARE, learn=learn)

    def _next_in_line(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """The first of the waiting rows whose questions have the fewest answers in the subset, and all the others."""
        if not self._head.task.questions.has_repeats:
            return self._waiting[:most], self._waiting[most:]
        answers = self._answers[self._question[self._waiting]]
        front = np.flatnonzero(answers == answers.min())[:most]
        return self._waiting[front], np.delete(self._waiting, front)

    def _drop(self, spared: np.ndarray) -> None:
        np.subtract.at(self._answers, self._question[spared], 1)
        self._selection.give_back(self._positions[spared])
        self._head.remove(self._rows[spared])
        self._waiting, self._chosen = np.concatenate([spared, self._waiting]), self._chosen - len(spared)


def _reference(selection: Selection, learner: Learner, rows: np.ndarray, tuned: Regularisation) -> LinearFit:
    fit, task = learner.fit(rows, tuned), learner.task
    if (given := selection.pool.references.get(task.name)) is None:
        few = all(source.kind.has_scale for source in task.sources) and len(task.items_of(rows)) < _FEW_ITEMS
        return replace(fit, weights=fit.weights * _FURTHER) if few else fit
    # The nearest linear head to the given model, on the same items.
    entries = task.entries_of(sample_within_budget(learner.design, task, rows, _VALUES_IMITATED))
    features = learner.design.rows(task.item[entries]).flatten(0, 1).double()
    outputs = torch.from_numpy(given[task.item[entries]]).flatten(0, 1).double()
    ridge = torch.diag(learner.regularisation.penalties(learner.design)) * 0.01
    return LinearFit(torch.linalg.solve(features.T @ features + ridge, features.T @ outputs).float(), fit.calibration)
