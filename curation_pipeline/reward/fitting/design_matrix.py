"""A task's features in their principal axes: small enough to hold for a million items, and quick to fit many times.

A *task* is the judgements that one small model, its *head*, learns from. A *row* here is one of the matrix, and not a
judgement. Methods take `items` as indices into `DesignMatrix.items`.
"""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from curation_pipeline.core.progress import progress
from curation_pipeline.encoders.embeddings import Embeddings, View
from curation_pipeline.reward.arrays.hashing import array_digest
from curation_pipeline.reward.fitting.feature_basis import COLUMN_VARIANCE, find_basis, project, project_onto_own_axes
from curation_pipeline.reward.fitting.fit_cache import NamedArrays
from curation_pipeline.reward.fitting.project_basis import ProjectBasis
from curation_pipeline.reward.fitting.projected_features import (
    MEMORY_BYTES,
    FeatureShape,
    ProjectedFeatures,
    project_all,
    project_and_keep,
)
from curation_pipeline.reward.heads.cached_views import CachedViews
from curation_pipeline.reward.heads.features import PRIORS, FeatureMap
from curation_pipeline.reward.heads.imported import ImportedHead
from curation_pipeline.reward.tasks.items import Items

BIAS = "bias"  # the block of the last column, which holds ones
# The sample from which the scaling and the axes are found.
_MAX_SAMPLED_IMAGES = 3072
_MAX_SAMPLED_PATCHES = 32_768
_MIN_VALUES_WORTH_KEEPING = 1 << 23  # in all items' full features. Fewer are projected again in no time
_MAX_COPIED_VALUES = 1 << 26
_MAX_COPIED_SHARE = 0.6  # of the items. A copy of more would spare too little of each pass

CachedBasis = Callable[[str, Callable[[], NamedArrays]], NamedArrays]
"""Returns the features' scaling and axes, given a digest of what the features are and a function that finds them."""


class DesignMatrix:
    """The inputs of a linear head for each *item*: an image, under a prompt or none.

    The features come in blocks, such as the image's and the prompt's. The columns are each block's principal axes, and
    last a column of ones. The axes come from the training items' features, never from labels. While those items number
    fewer than the axes allowed, nothing is lost: a head fitted here is the one that the full features would give.
    With a `ProjectBasis`, the image's blocks have its scaling and its axes instead.

    Attributes:
        items: What the rows of the matrix stand for.
        mirrors: `(False,)`, or `(False, True)` where each image is also seen mirrored.
        features: The map from the encoder's vectors to the full, standardised features.
        views: Reads the items' vectors from the cache.
        block_of_column: [columns] the name of each column's block.
        column_variance: [columns] each column's mean square over the sampled items.
        prior_weights: float32 [columns] the weights with no data. They add the encoder's cosine, an imported score and
            the user's words.
        project_basis: Where the scaling and the axes of the image's blocks are from, if not the training items.
        sampled_items: How many items the scaling and the axes are found from.
        digest: Stands for the whole way from an item to its row.
    """

    def __init__(
        self,
        embeddings: Embeddings,
        items: Items,
        head: str,
        training_items: np.ndarray,
        *,
        prompts: bool,
        flip: bool = False,
        imported: ImportedHead | None = None,
        cached_basis: CachedBasis = lambda _digest, find: find(),
        scratch_file: Path | None = None,
        project_basis: ProjectBasis | None = None,
    ) -> None:
        """Finds the scaling and the axes from the `training_items`. Items are projected at their first use.

        Args:
            head: What is predicted: a score, classes, or marked regions.
            prompts: Whether to include the prompt's features, if any training item has a prompt.
            flip: Whether each image is also seen mirrored.
            imported: A head that was trained elsewhere, whose score becomes a column.
            cached_basis: May supply the scaling and the axes from a store. By default they are always found anew.
            scratch_file: Where large projected features may be kept for the next process.
            project_basis: Stands in for the training items in the image's blocks.
        """
        self.items = items
        self.mirrors = (False, True) if flip else (False,)
        self.project_basis = project_basis
        self._scratch_file = scratch_file
        uses_prompts = prompts and bool((items.prompt[training_items] >= 0).any())
        self.features = FeatureMap(embeddings.info, head, uses_prompts, imported)
        layout = self.features.layout
        self.views = CachedViews(embeddings, items, layout)
        max_sampled = _MAX_SAMPLED_IMAGES if self.slots == 1 else _MAX_SAMPLED_PATCHES // self.slots
        self.sampled_items = min(len(training_items), max(max_sampled // len(self.mirrors), 1))

        features_digest = _digest_of_features(embeddings, self.features, flip)
        self.digest = features_digest
        self._stored_axes: dict[str, np.ndarray | torch.Tensor] = {}
        self.column_variance = torch.ones(1)  # of the bias
        if not project_basis or layout.blocks.keys() != project_basis.axes.keys():
            self._use_basis(cached_basis(features_digest, lambda: self._find_basis(training_items)))
        if project_basis:
            self._use_for_image_blocks(project_basis)
        self.block_of_column = _block_names({name: axes.shape[1] for name, axes in self._stored_axes.items()})
        self.prior_weights = _weights_of_prior_scores(self.block_of_column)
        if project_basis:
            self.prior_weights[: len(project_basis.prior_weights)] = project_basis.prior_weights

    def _use_basis(self, basis: NamedArrays) -> None:
        """Takes the scaling and the axes of all blocks from the result of `find_basis`."""
        fitted = self.features.fitted()
        for name, values in fitted.items():
            values.copy_(torch.tensor(basis[name]))
        blocks = self.features.layout.blocks
        self.digest = array_digest(self.digest, *(basis[name] for name in (*fitted, *blocks)))
        self._stored_axes = {name: basis[name] for name in blocks}
        self.column_variance = torch.tensor(basis[COLUMN_VARIANCE])

    def _use_for_image_blocks(self, basis: ProjectBasis) -> None:
        """Takes the scaling and the axes of the image's blocks, which come first, in place of any that they have."""
        width = basis.features.layout.width
        self.features.mean[:width] = basis.features.mean
        self.features.scale[:width] = basis.features.scale
        replaced_count = sum(axes.shape[1] for name, axes in self._stored_axes.items() if name in basis.axes)
        self.column_variance = torch.cat([basis.column_variance, self.column_variance[replaced_count:]])
        self._stored_axes |= basis.axes
        self.digest = array_digest(self.digest, basis.digest)

    def use_known_columns(self, columns: np.ndarray) -> None:
        """Takes the unmirrored rows [items, columns but the bias] as given, in place of projecting the items."""
        values = F.pad(torch.from_numpy(columns), (0, 1), value=1)[None, :, None]
        self._projected = ProjectedFeatures(FeatureShape(*values.shape), values)

    @cached_property
    def axes(self) -> dict[str, torch.Tensor]:
        """For each block, its axes [its width, its columns]."""
        return {
            name: axes if isinstance(axes, torch.Tensor) else torch.tensor(axes, dtype=torch.float32)
            for name, axes in self._stored_axes.items()
        }

    @cached_property
    def columns_of_block(self) -> dict[str, slice]:
        """Where each block that has any columns lies among them."""
        names, starts, widths = np.unique(self.block_of_column, return_index=True, return_counts=True)
        return dict(zip(names.tolist(), map(slice, starts, starts + widths), strict=True))

    @property
    def slots(self) -> int:
        """How many rows each item has: one, or for a head that marks regions one for each patch."""
        return self.features.layout.slots

    def value_count(self, item_count: int) -> int:
        """Returns how many numbers the rows of so many items hold, mirrored ones included."""
        return len(self.mirrors) * item_count * self.slots * len(self.block_of_column)

    def rows(self, items: np.ndarray) -> torch.Tensor:
        """Returns [n, slots, columns]: a copy of these items' rows, unmirrored."""
        return self._projected.rows(items, mirror=0)

    def mirrored_rows(self, items: np.ndarray) -> np.ndarray:
        """Returns [mirrors * n, columns]: a copy of the rows of items with one slot, and then any mirrored ones."""
        if len(self.mirrors) == 1:
            return self.rows(items).numpy()[:, 0]
        return np.concatenate([self._projected.rows(items, mirror).numpy()[:, 0] for mirror in (0, 1)])

    def gram(self, block: str, items: np.ndarray) -> np.ndarray:
        """Returns float64 [mirrors * n, mirrors * n]: the dot products of `mirrored_rows` within one block's columns.

        The first call for a block computes them for all items, and keeps them. So it is only for a few thousand items.
        """
        if block not in self._grams:
            all_rows = self.mirrored_rows(np.arange(len(self.items)))
            values = all_rows[:, self.columns_of_block[block]].astype(np.float64)
            self._grams[block] = values @ values.T
        rows = np.concatenate([items + mirror * len(self.items) for mirror in range(len(self.mirrors))])
        return self._grams[block].take(rows, 0).take(rows, 1)

    def covering(self, items: np.ndarray) -> tuple[ProjectedFeatures, np.ndarray]:
        """Returns features that include these sorted items, to pass over many times, and the indices of their items.

        They are a copy of just these items where that is small and spares much of each pass. Otherwise they are the
        features of all items, which are read in place, in blocks.
        """
        if self.value_count(len(items)) <= _MAX_COPIED_VALUES and len(items) <= _MAX_COPIED_SHARE * len(self.items):
            return self._projected.copy_of(items), items
        return self._projected, np.arange(len(self.items))

    def outputs(self, items: np.ndarray, weights: torch.Tensor) -> torch.Tensor:
        """Returns [n, slots, outputs] for these items, unmirrored, from a linear head's weights [columns, outputs]."""
        # From a quarter of all rows, one pass over everything is quicker than gathering.
        if 4 * len(items) > len(self.items) * len(self.mirrors):
            return torch.from_numpy(self._projected.times(weights.numpy()).take(items, 0))
        parts = self._split(items, _MAX_COPIED_VALUES / 8)
        return torch.cat([self.rows(part) @ weights for part in parts])

    def with_columns(self, columns: torch.Tensor) -> "DesignMatrix":
        """Returns a matrix of only the columns at these indices, unmirrored, for work that is quadratic in them."""
        if len(columns) == len(self.block_of_column) and len(self.mirrors) == 1:
            return self
        return _ColumnSubset(self, columns)

    @cached_property
    def in_axes_of_all_items(self) -> "DesignMatrix":
        """A matrix whose scaling and axes come from all items, held-out ones too, to fit heads to any of them.

        It is only for a few thousand items, since their full features are held at once to make it.
        """
        return _InAxesOfAllItems(self)

    def to_feature_weights(self, weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Turns weights [columns, outputs] into the same map on the full features: [outputs, width], and the bias."""
        by_block = weights[:-1].split([axes.shape[1] for axes in self.axes.values()])
        on_features = [axes @ block_weights for axes, block_weights in zip(self.axes.values(), by_block, strict=True)]
        return torch.cat(on_features).T, weights[-1]

    def _split(self, items: np.ndarray, max_values: float) -> list[np.ndarray]:
        """Cuts the items into equal parts whose rows hold at most about so many numbers."""
        return np.array_split(items, int(self.value_count(len(items)) / max_values) + 1)

    def _find_basis(self, training_items: np.ndarray) -> NamedArrays:
        """Finds the features' scaling and axes from a sample of the training items, mirrored ones included."""
        sampled = np.random.default_rng(0).permutation(training_items)[: self.sampled_items]
        return find_basis(self.features, self._read_with_mirrors(sampled), self._affordable_columns)

    def _read_with_mirrors(self, items: np.ndarray) -> dict[str, torch.Tensor]:
        """Returns the items' vectors [mirrors * n, ...] by the name of the view, the unmirrored ones first."""
        by_mirror = [self.views.read(items, mirrored=mirrored) for mirrored in self.mirrors]
        return {name: torch.cat([views[name] for views in by_mirror]) for name in by_mirror[0]}

    @property
    def _affordable_columns(self) -> int:
        """How many columns would fit in memory."""
        return MEMORY_BYTES // (4 * len(self.items) * self.slots * len(self.mirrors))

    @cached_property
    def _grams(self) -> dict[str, np.ndarray]:
        """The Gram matrices of all rows that `gram` has computed so far, by block."""
        return {}

    @cached_property
    def _projected(self) -> ProjectedFeatures:
        """All items' rows. Where they are costly, the scratch file supplies those that it has, and keeps the others."""
        shape = FeatureShape(len(self.mirrors), len(self.items), self.slots, len(self.block_of_column))
        if self._scratch_file and self._is_expensive:
            return project_and_keep(shape, self._project_items, self._scratch_file, self.digest, self.items.keys)
        return project_all(shape, self._project_items)

    @property
    def _is_expensive(self) -> bool:
        """Whether there are so many features that projecting them again would cost more than keeping them."""
        return len(self.items) * self.slots * self.features.layout.width >= _MIN_VALUES_WORTH_KEEPING

    def _project_items(self, items: np.ndarray, mirrored: bool) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
        """Yields some of the items at a time, with their rows [n, slots, columns]."""
        reporting = progress("Preparing features", len(items), "images") if self._is_expensive else nullcontext()
        with reporting as advance:
            for block in self.views.blocks(items):
                yield items[block], self._project_block(items[block], mirrored)
                if advance:
                    advance(len(block))

    def _project_block(self, items: np.ndarray, mirrored: bool) -> torch.Tensor:
        """Returns the rows [n, slots, columns] of at most `views.block_size` items."""
        standardised = self.features(self.views.read(items, mirrored=mirrored))
        if self._is_expensive and len(items) < self.views.block_size:
            # BLAS rounds by the shape of a product, and a kept row must equal one that is projected anew.
            standardised = F.pad(standardised, (0, 0, 0, 0, 0, self.views.block_size - len(items)))
        return project(standardised, self.features.layout, self.axes)[: len(items)]


def _block_names(widths: Mapping[str, int]) -> np.ndarray:
    """Returns [columns] the name of each column's block, given how many columns each block has. The bias comes last."""
    return np.repeat([*widths, BIAS], [*widths.values(), 1])


def _weights_of_prior_scores(block_of_column: np.ndarray) -> np.ndarray:
    """Returns float32 [columns]: 1 for a column that is a score already, and otherwise 0."""
    return np.isin(block_of_column, PRIORS).astype(np.float32)


def _digest_of_features(embeddings: Embeddings, features: FeatureMap, flip: bool) -> str:
    """Returns a digest of what the features are before anything is fitted: their vectors, layout and imported head."""
    view_keys = [embeddings.cache_key(View(name)) for name in features.layout.views]
    imported_parts = []
    if imported := features.imported:
        imported_parts = [imported.spec, *(tensor.numpy() for tensor in imported.state_dict().values())]
    return array_digest(view_keys, features.layout, embeddings.info.logit_scale, flip, *imported_parts)


class _InAxesOfAllItems(DesignMatrix):
    """The items of another design matrix, under a scaling and in principal axes that are found from all of them.

    It serves linear fits only, and has no axes or views of its own.
    """

    def __init__(self, other: DesignMatrix) -> None:
        self.items = other.items
        self.mirrors = other.mirrors
        self.features = copy.deepcopy(other.features)  # it is fitted anew
        self.digest = array_digest(other.digest, "in the axes of all items", self.items.keys)
        vectors = other._read_with_mirrors(np.arange(len(self.items)))
        blocks = project_onto_own_axes(self.features, vectors, self._affordable_columns)
        self.block_of_column = _block_names({name: block.shape[1] for name, block in blocks.items()})
        self.prior_weights = _weights_of_prior_scores(self.block_of_column)
        values = F.pad(torch.cat(list(blocks.values()), dim=1), (0, 1), value=1)
        self.column_variance = values.square().mean(0)
        shape = FeatureShape(len(self.mirrors), len(self.items), self.slots, len(self.block_of_column))
        self._projected = ProjectedFeatures(shape, values.view(tuple(shape)))


class _ColumnSubset(DesignMatrix):
    """Some columns of another design matrix, unmirrored. They are copied if they are few, and otherwise read from it.

    It serves linear fits only, and has no axes or views of its own.
    """

    def __init__(self, whole: DesignMatrix, columns: torch.Tensor) -> None:
        self._whole = whole
        self._columns = columns
        self.items = whole.items
        self.features = whole.features
        self.mirrors = (False,)
        self.block_of_column = whole.block_of_column[columns.numpy()]
        self.column_variance = whole.column_variance[columns]
        self.prior_weights = whole.prior_weights[columns.numpy()]

    def rows(self, items: np.ndarray) -> torch.Tensor:
        """Returns [n, slots, columns]: a copy of these items' rows."""
        return super().rows(items) if self._is_copied else self._rows_from_whole(items)

    def covering(self, items: np.ndarray) -> tuple[ProjectedFeatures, np.ndarray]:
        """As in `DesignMatrix`. If the subset is too large to copy whole, just these items are copied."""
        if self._is_copied:
            return super().covering(items)
        return self._copy_of(items), items

    def outputs(self, items: np.ndarray, weights: torch.Tensor) -> torch.Tensor:
        """Returns [n, slots, outputs] for these items, from weights [columns, outputs] on the subset's columns."""
        if self._is_copied:
            return super().outputs(items, weights)
        on_all_columns = torch.zeros(len(self._whole.block_of_column), weights.shape[1])
        return self._whole.outputs(items, on_all_columns.index_copy_(0, self._columns, weights))

    @property
    def _is_copied(self) -> bool:
        """Whether the subset is small enough to be held as a copy."""
        return self.value_count(len(self.items)) <= _MAX_COPIED_VALUES

    @cached_property
    def _projected(self) -> ProjectedFeatures:
        return self._copy_of(np.arange(len(self.items)))

    def _copy_of(self, items: np.ndarray) -> ProjectedFeatures:
        """Copies these items' rows from the whole matrix, a few at a time."""

        def read_parts(positions: np.ndarray, _mirrored: bool) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
            for part in self._whole._split(positions, _MAX_COPIED_VALUES / 64):
                yield part, self._rows_from_whole(items[part])

        return project_all(FeatureShape(1, len(items), self.slots, len(self.block_of_column)), read_parts)

    def _rows_from_whole(self, items: np.ndarray) -> torch.Tensor:
        """Returns [n, slots, columns]: the subset's columns of these items' rows in the whole matrix."""
        return torch.from_numpy(self._whole.rows(items).numpy().take(self._columns.numpy(), -1))
