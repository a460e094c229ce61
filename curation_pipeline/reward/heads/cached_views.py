"""Reading the vectors that a head needs from the cache of embeddings.

A *head* is a small model on an encoder's vectors, and an *item* is what it scores: an image, under a prompt or none.
Here `indices` point into the `items` that `CachedViews` was given.
"""

from collections.abc import Iterator

import numpy as np
import torch

from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.encoders.embeddings import Embeddings, View, prompt_id
from curation_pipeline.reward.heads.features import FeatureLayout
from curation_pipeline.reward.tasks.items import Items

_MAX_VALUES_IN_BLOCK = 1 << 22


class CachedViews:
    """Reads items' *views* from the cache: an encoder's named vectors, such as "pooled", "patches" or "text".

    Attributes:
        block_size: How many items are read at a time, to bound the memory.
    """

    def __init__(self, embeddings: Embeddings, items: Items, layout: FeatureLayout) -> None:
        """The `layout` names the views to read."""
        self._embeddings = embeddings
        self._items = items
        self._layout = layout
        self.block_size = max(_MAX_VALUES_IN_BLOCK // (layout.width * layout.slots), 1)
        self._ids_and_positions: dict[View, tuple[np.ndarray, np.ndarray]] = {}

    def blocks(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        """Yields positions within `indices`, a block at a time, in the order in which those items lie in the cache."""
        order = np.argsort(self._locate(View(self._layout.views[0]), indices), kind="stable")
        for start in range(0, len(order), self.block_size):
            yield order[start : start + self.block_size]

    def read(self, indices: np.ndarray, *, mirrored: bool = False) -> dict[str, torch.Tensor]:
        """Returns the float16 vectors [n, ...] of the items at these indices, by the name of the view.

        With `mirrored`, the images' vectors are those of the images flipped from left to right.
        """
        views = {}
        for name in self._layout.views:
            if name in self._layout.text_views:
                views[name] = self._read_prompts(View(name), self._items.prompt[indices])
            else:
                view = View(name, mirrored)
                views[name] = torch.from_numpy(self._embeddings.space(view).read(self._locate(view, indices)))
        return views

    def _read_prompts(self, view: View, prompts: np.ndarray) -> torch.Tensor:
        """Returns [n, width] for these indices of prompts, with zeros for -1, which is no prompt."""
        vectors = np.zeros((len(prompts), self._embeddings.info.text_views[view.name]), np.float16)
        has_prompt = prompts >= 0
        if has_prompt.any():
            stored = self._embeddings.space(view).read(self._locate(view, prompts[has_prompt]))
            vectors[has_prompt] = stored[:, :-1]  # the last value only says whether the prompt was cut short
        return torch.from_numpy(vectors)

    def _locate(self, view: View, indices: np.ndarray) -> np.ndarray:
        """Returns [n]: the positions in the cache of these items' vectors. Raises StoreError if one is not cached.

        For a view of text, `indices` point into `items.prompts`. Vectors that are not asked for may be missing.
        """
        space = self._embeddings.space(view)
        if view not in self._ids_and_positions:
            is_text = view.name in self._layout.text_views
            ids = pack_ids(map(prompt_id, self._items.prompts)) if is_text else self._items.image_ids
            self._ids_and_positions[view] = ids, space.locate(ids)
        ids, all_positions = self._ids_and_positions[view]
        positions = all_positions[indices]
        if (positions < 0).any():
            return space.require(ids[indices])
        return positions
