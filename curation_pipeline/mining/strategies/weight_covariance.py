"""The covariance of a linear head's weights, given a subset of judgements, and the Newton steps that follow from it.

Under the Laplace approximation, with x the direction of a judgement's loss and c its curvature, the covariance is

    S = inverse(diag(penalties) + the sum of c * outer(x, x) over the subset)

Adding or removing a judgement changes the weights by a multiple of S @ x. With F a square root of the second moments of
the features of the *pool*, which the subset is chosen from, F @ S @ x is the judgement's *move*: its norm is the root
mean square change in the pool's outputs.

Finding n moves from S costs n * columns². Where each judgement is about one *item* (a distinct image under a prompt or
none) and the items are not too many, there is a cheaper way: every item's move is kept, and is updated for the items
whose curvature has changed. A rating's curvature does not depend on the weights, so then those are just the few that
have joined or left the subset.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from curation_pipeline.mining.gram import gram_matrix
from curation_pipeline.mining.strategies.quadratic_losses import QuadraticLosses
from curation_pipeline.reward.fitting.design_matrix import DesignMatrix
from curation_pipeline.reward.tasks.task import Task

_MAX_KEPT_ITEMS = 4096  # the covariance of their outputs then takes 128 MiB
_MAX_CHANGED_ITEMS = 256  # an update for more would cost as much as finding the moves from S


class Moves(NamedTuple):
    """What n judgements would each do to the head. Judgement i has the move `factors[i] * table[positions[i]]`.

    Judgements about one item share a row of the table, which is not copied for them.

    Attributes:
        table: [rows, columns].
        positions: [n] in the table.
        factors: [n].
        output_variance: [n] x @ S @ x, for each judgement's direction x.
    """

    table: torch.Tensor
    positions: torch.Tensor
    factors: torch.Tensor
    output_variance: torch.Tensor

    def squared_lengths(self) -> torch.Tensor:
        """Returns [n]: the squared norm of each move."""
        lengths = torch.linalg.vector_norm(self.table, dim=1).float()
        return (lengths[self.positions] * self.factors).square()

    def times(self, matrix: torch.Tensor) -> torch.Tensor:
        """Returns [n, outputs]: the moves times a matrix [columns, outputs]."""
        products = (self.table @ matrix.to(self.table.dtype)).float()
        return products[self.positions] * self.factors[:, None]

    def take(self, indices: torch.Tensor) -> torch.Tensor:
        """Returns the moves [k, columns] of the judgements at k indices."""
        return self.table.index_select(0, self.positions[indices]).float() * self.factors[indices, None]


class WeightCovariance:
    """The covariance S of the weights, for a subset that starts empty.

    Args:
        design: The features.
        task: The judgements that the head learns from.
        pool_rows: Those of its rows that the subset is chosen from.
        penalties: [columns] the ridge penalty on each weight.
        pool_factor: [columns, columns] F, which is upper triangular.
    """

    def __init__(
        self,
        design: DesignMatrix,
        task: Task,
        pool_rows: np.ndarray,
        penalties: torch.Tensor,
        pool_factor: torch.Tensor,
    ) -> None:
        self._design = design
        self._pool_items = task.items_of(pool_rows)
        self._penalties = penalties.double()
        self._pool_factor = pool_factor
        self._precision = torch.diag(self._penalties)  # the inverse of S, but for `_curvature_by_item`
        # While the items' moves are kept, the subset is held as the summed curvature of each item's judgements.
        self._curvature_by_item: np.ndarray | None = None
        is_one_item_each = design.slots == 1 and task.sizes[pool_rows].max() == 1
        if is_one_item_each and len(self._pool_items) <= _MAX_KEPT_ITEMS:
            self._curvature_by_item = np.zeros(len(self._pool_items))

    @property
    def keeps_moves(self) -> bool:
        """Whether every item's move is kept, so that a small change of the subset costs no inversion."""
        return self._curvature_by_item is not None

    def clear(self) -> None:
        """Empties the subset."""
        if self._curvature_by_item is None:
            self._precision = torch.diag(self._penalties)
        else:
            self._curvature_by_item[:] = 0

    def add(self, losses: QuadraticLosses) -> None:
        """Adds judgements of the pool to the subset."""
        if self._curvature_by_item is None:
            self._add_to_precision(losses.direction, losses.precision_factor)
        else:
            np.add.at(self._curvature_by_item, self._positions_in_pool(losses), losses.curvature_of_item())

    def remove(self, losses: QuadraticLosses) -> None:
        """Takes judgements out of the subset, which were added with the same curvatures. It needs `keeps_moves`."""
        assert self._curvature_by_item is not None
        np.subtract.at(self._curvature_by_item, self._positions_in_pool(losses), losses.curvature_of_item())

    def times_gradient(self, losses: QuadraticLosses) -> torch.Tensor:
        """Returns [columns, outputs]: S times the gradient, in the weights, of the sum of these losses."""
        if not self._update_item_moves():
            return self.matrix() @ (losses.direction.T @ losses.gradient)
        moves = self._item_moves.moves.index_select(0, torch.from_numpy(self._positions_in_pool(losses)))
        summed_move = moves.T @ (losses.mix * losses.gradient).double()
        return torch.linalg.solve_triangular(self._item_moves.pool_factor, summed_move, upper=True).float()

    def matrix(self) -> torch.Tensor:
        """Returns S [columns, columns]. The items' moves are not kept from then on."""
        if self._curvature_by_item is not None:
            in_subset = np.flatnonzero(self._curvature_by_item)
            features = self._design.rows(self._pool_items[in_subset])[:, 0]
            self._add_to_precision(features, torch.from_numpy(self._curvature_by_item[in_subset]))
            self._curvature_by_item = None
        return torch.cholesky_inverse(torch.linalg.cholesky(self._precision)).float()

    def moves(self, losses: QuadraticLosses) -> Moves:
        """Returns the moves of judgements of the pool, in the subset or not. They hold until the subset changes."""
        if self._update_item_moves():
            positions = torch.from_numpy(self._positions_in_pool(losses))
            factors = losses.mix[:, 0]
            output_variance = self._item_moves.output_covariance.diagonal()[positions].float() * factors.square()
            return Moves(self._item_moves.moves, positions, factors, output_variance)
        steps = losses.direction @ self.matrix()
        output_variance = (steps * losses.direction).sum(1)
        return Moves(steps @ self._pool_factor.T, torch.arange(len(steps)), torch.ones(len(steps)), output_variance)

    def _update_item_moves(self) -> bool:
        """Brings the items' moves up to date with the subset. Returns False if S must be used in their place."""
        return self._curvature_by_item is not None and self._item_moves.update_if_cheap(self._curvature_by_item)

    def _add_to_precision(self, directions: torch.Tensor, curvatures: torch.Tensor) -> None:
        """Adds c * outer(x, x) for each of the directions x [n, columns] and its curvature c [n]."""
        self._precision += gram_matrix(directions.double().mul_(curvatures.double().sqrt()[:, None]).T)

    def _positions_in_pool(self, losses: QuadraticLosses) -> np.ndarray:
        """Returns [n]: where the one item of each judgement stands among the pool's items."""
        return np.searchsorted(self._pool_items, losses.items)[losses.slots[:, 0].numpy()]

    @cached_property
    def _item_moves(self) -> "_ItemMoves":
        features = self._design.rows(self._pool_items)[:, 0]
        return _ItemMoves(features.double(), self._penalties, self._pool_factor.double())


class _ItemMoves:
    """The move of every item, for a subset that starts empty.

    All is in float64, since a subset explains nearly all of the prior's variance, and the rest is found by subtraction.

    Args:
        features: [items, columns], each item's x.
        penalties: [columns].
        pool_factor: [columns, columns] F.

    Attributes:
        moves: [items, columns] F @ S @ x.
        output_covariance: [items, items] x @ S @ y, for the features x and y of any two items.
    """

    def __init__(self, features: torch.Tensor, penalties: torch.Tensor, pool_factor: torch.Tensor) -> None:
        self._curvature_by_item = np.zeros(len(features))
        self.pool_factor = pool_factor
        self.moves = (features / penalties) @ pool_factor.T
        self.output_covariance = gram_matrix(features * penalties.rsqrt())

    def update_if_cheap(self, curvature_by_item: np.ndarray) -> bool:
        """Follows a subset with these summed curvatures [items]. Returns False if too many have changed for that."""
        changes = curvature_by_item - self._curvature_by_item
        changed = np.flatnonzero(changes)
        if len(changed) > _MAX_CHANGED_ITEMS:
            return False
        if len(changed):
            self._update(torch.from_numpy(changed), torch.from_numpy(changes[changed]))
            self._curvature_by_item = curvature_by_item.copy()
        return True

    def _update(self, changed: torch.Tensor, changes: torch.Tensor) -> None:
        """Applies Woodbury's identity for `changes` [k], of either sign, in the curvatures of k items."""
        # Both rows and columns are read. Taking one for the other would amplify the matrix's asymmetry from rounding.
        rows = self.output_covariance.index_select(0, changed)
        columns = self.output_covariance.index_select(1, changed)
        core = torch.linalg.inv(torch.diag(1 / changes) + columns[changed])
        regression = columns @ core  # [items, k]: of every item's output on the changed ones'
        self.output_covariance.addmm_(regression, rows, alpha=-1)
        self.moves.addmm_(regression, self.moves.index_select(0, changed), alpha=-1)
