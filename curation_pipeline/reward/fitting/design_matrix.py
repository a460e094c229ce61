"""Features in their principal axes: small enough to hold for a million items, and quick to fit many times."""

from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from curation_pipeline.encoders.embeddings import Embeddings, View
from curation_pipeline.encoders.info import TEXT
from curation_pipeline.reward.arrays.hashing import array_digest
from curation_pipeline.reward.arrays.pca import principal_axes
from curation_pipeline.reward.fitting.fit_cache import NamedArrays
from curation_pipeline.reward.fitting.projected_features import MEMORY_BYTES, Projected, project_all, project_and_keep
from curation_pipeline.reward.heads.cached_views import CachedViews
from curation_pipeline.reward.heads.features import CROSSED, PRIORS, PRODUCT, FeatureMap
from curation_pipeline.reward.heads.imported import ImportedHead
from curation_pipeline.reward.tasks.items import Items

BIAS = "bias"
_SAMPLE_SLOTS = 3072
_SAMPLE_PATCHES = 32_768
_MOST_AXES = 1536
_MOST_PATCH_AXES = 512
_FEWEST_AXES = 192
_MOST_IN_FULL_PRECISION = 1 << 20  # values in a block's axes; more are rounded to half precision, since they are stored
_FEWEST_KEPT = 1 << 23  # values in all items' full features; fewer are projected again in no time
_MOST_COPIED = 1 << 26
_PROMPT_AXES = {TEXT: 1 / 6, PRODUCT: 1 / 6, CROSSED: 1 / 6}  # as shares of those of an image's block


class DesignMatrix:
    """`rows` gives [n, slots, columns]: each block's axes, the cosine, and a column of ones.

    The axes come from the `fit_on` items' features, never from labels. While those number fewer than the axes
    allowed, nothing is lost: a linear head fitted here is the one that the full features would give.

    `recall` may supply the scaling and the axes from a store. It is given a digest of the feature space, and the
    function that finds them. `scratch` is a file in which large projected features may be kept.
    """

    def __init__(
        self,
        embeddings: Embeddings,
        items: Items,
        head: str,
        fit_on: np.ndarray,
        *,
        prompts: bool,
        flip: bool = False,
        imported: ImportedHead | None = None,
        recall: Callable[[str, Callable[[], NamedArrays]], NamedArrays] = lambda _, find: find(),
        scratch: Path | None = None,
    ) -> None:
        self.items, self._scratch = items, scratch
        self.mirrors = (False, True) if flip else (False,)
        self.features = FeatureMap(embeddings.info, head, prompts and bool((items.prompt[fit_on] >= 0).any()), imported)
        layout = self.features.layout
        self.views = CachedViews(embeddings, items, layout)
        described = [embeddings.cache_key(View(name)) for name in layout.views]
        of_imported = [imported.spec, *(own.numpy() for own in imported.state_dict().values())] if imported else []
        space = array_digest(described, layout, embeddings.info.logit_scale, flip, *of_imported)
        basis = recall(space, lambda: self._find_basis(fit_on))
        fitted = self.features.fitted()
        self.digest = array_digest(space, *(basis[name] for name in (*fitted, *layout.blocks)))
        for name, values in fitted.items():
            values.copy_(torch.tensor(basis[name]))
        self.axes = {name: torch.tensor(basis[name]).float() for name in layout.blocks}
        self.block_of_column = np.array(
            [name for name, axes in self.axes.items() for _ in range(axes.shape[1])] + [BIAS]
        )
        self.column_variance = torch.tensor(basis["variance"])
        self.sampled_items = min(len(fit_on), self._most_sampled)

    @property
    def slots(self) -> int:
        return self.features.layout.slots

    def rows(self, items: np.ndarray, *, mirrored: bool = False) -> torch.Tensor:
        return self._held.rows(items, int(mirrored))

    def covering(self, items: np.ndarray) -> tuple[Projected, np.ndarray]:
        """Features to pass over many times, and the items that they are of: these sorted ones, or all.

        A copy is made only where it is small and spares much of each pass. Otherwise all are read in place, in blocks.
        """
        if self._values(items) <= _MOST_COPIED and len(items) <= 0.6 * len(self.items):
            return self._held.part(items), items
        return self._held, np.arange(len(self.items))

    def outputs(self, items: np.ndarray, weights: torch.Tensor) -> torch.Tensor:
        """[n, slots, outputs]: a linear head's, for the unmirrored items."""
        if 4 * len(items) > len(self.items) * len(self.mirrors):
            return self._held.times(weights)[0].index_select(0, torch.from_numpy(items))
        parts = np.array_split(items, 8 * self._values(items) // _MOST_COPIED + 1)
        return torch.cat([self.rows(part) @ weights for part in parts])

    def with_columns(self, columns: torch.Tensor) -> "DesignMatrix":
        """Some of the columns, unmirrored, for work whose cost grows with the square of their number."""
        return (
            self if len(columns) == len(self.block_of_column) and len(self.mirrors) == 1 else _Narrowed(self, columns)
        )

    def to_feature_weights(self, weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The same linear map on the full features: its weights [outputs, width] and bias."""
        parts = weights[:-1].split([axes.shape[1] for axes in self.axes.values()])
        return torch.cat([axes @ part for axes, part in zip(self.axes.values(), parts, strict=True)]).T, weights[-1]

    @property
    def _columns_in_memory(self) -> int:
        return MEMORY_BYTES // (4 * len(self.items) * self.slots * len(self.mirrors))

    def _find_basis(self, fit_on: np.ndarray) -> NamedArrays:
        """What the features fitted, each block's axes under its name, and each column's `variance`."""
        layout, sample = self.features.layout, self._sample(fit_on)
        self.features.fit(sample)
        standard = self.features(sample).flatten(0, 1)
        most = min(_MOST_AXES if layout.slots == 1 else _MOST_PATCH_AXES, max(self._columns_in_memory, _FEWEST_AXES))
        shares = dict.fromkeys(layout.image_blocks, 1.0) | _PROMPT_AXES
        share = sum(shares.get(name, 0) for name in layout.blocks) if most < _MOST_AXES else 1
        axes = {
            name: torch.eye(block.stop - block.start)
            if name in PRIORS
            else principal_axes(standard[:, block], int(most * shares[name] / share))
            for name, block in layout.blocks.items()
        }
        axes = {name: own.half() if own.numel() > _MOST_IN_FULL_PRECISION else own for name, own in axes.items()}
        self.axes = {name: own.float() for name, own in axes.items()}
        found = {name: values.clone() for name, values in self.features.fitted().items()}
        found |= axes | {"variance": self._project(standard).square().mean(0)}
        return {name: values.contiguous().numpy() for name, values in found.items()}

    def _values(self, items: np.ndarray) -> int:
        return len(self.mirrors) * len(items) * self.slots * len(self.block_of_column)

    @cached_property
    def _held(self) -> Projected:
        shape = (len(self.mirrors), len(self.items), self.slots, len(self.block_of_column))
        if self._scratch and self._is_dear:
            return project_and_keep(shape, self._projections, self._scratch, self.digest, self.items.keys)
        return project_all(shape, self._projections)

    @property
    def _is_dear(self) -> bool:
        return len(self.items) * self.slots * self.features.layout.width >= _FEWEST_KEPT

    def _projections(self, items: np.ndarray, mirrored: bool) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
        for block in self.views.blocks(items):
            standard = self.features(self.views.read(items[block], mirrored=mirrored))
            if self._is_dear and len(block) < self.views.block_size:
                # BLAS rounds by the shape of a product, and a kept row must equal one that is projected anew.
                standard = F.pad(standard, (0, 0, 0, 0, 0, self.views.block_size - len(block)))
            yield items[block], self._project(standard)[: len(block)]

    def _project(self, standard: torch.Tensor) -> torch.Tensor:
        parts = [standard[..., self.features.layout.blocks[name]] @ axes for name, axes in self.axes.items()]
        return torch.cat([*parts, torch.ones(*standard.shape[:-1], 1)], dim=-1)

    @property
    def _most_sampled(self) -> int:
        return max((_SAMPLE_SLOTS if self.slots == 1 else _SAMPLE_PATCHES // self.slots) // len(self.mirrors), 1)

    def _sample(self, items: np.ndarray) -> dict[str, torch.Tensor]:
        chosen = np.random.default_rng(0).permutation(items)[: self._most_sampled]
        views = [self.views.read(chosen, mirrored=mirrored) for mirrored in self.mirrors]
        return {name: torch.cat([view[name] for view in views]) for name in views[0]}


class _Narrowed(DesignMatrix):
    def __init__(self, whole: DesignMatrix, columns: torch.Tensor) -> None:
        self._whole, self._columns = whole, columns
        self.items, self.features, self.mirrors = whole.items, whole.features, (False,)
        self.block_of_column, self.column_variance = (
            whole.block_of_column[columns.numpy()],
            whole.column_variance[columns],
        )

    def rows(self, items: np.ndarray, *, mirrored: bool = False) -> torch.Tensor:
        return self._held.rows(items, 0) if self._is_copied else self._from_whole(items)

    def covering(self, items: np.ndarray) -> tuple[Projected, np.ndarray]:
        if self._is_copied:
            return super().covering(items)
        return self._copy(items), items

    def outputs(self, items: np.ndarray, weights: torch.Tensor) -> torch.Tensor:
        widened = torch.zeros(len(self._whole.block_of_column), weights.shape[1]).index_copy_(0, self._columns, weights)
        return self._whole.outputs(items, widened)

    @property
    def _is_copied(self) -> bool:
        return len(self.items) * self.slots * len(self.block_of_column) <= _MOST_COPIED

    @cached_property
    def _held(self) -> Projected:
        return self._copy(np.arange(len(self.items)))

    def _copy(self, items: np.ndarray) -> Projected:
        def project(places: np.ndarray, _: bool) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
            parts = np.array_split(places, 64 * self._whole._values(places) // _MOST_COPIED + 1)
            return ((part, self._from_whole(items[part])) for part in parts)

        return project_all((1, len(items), self.slots, len(self.block_of_column)), project)

    def _from_whole(self, items: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(self._whole.rows(items).numpy().take(self._columns.numpy(), -1))
