"""Reading the vectors that a head needs from the cache."""

from collections.abc import Iterator

import numpy as np
import torch

from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.encoders.embeddings import Embeddings, View, prompt_id
from curation_pipeline.reward.heads.features import FeatureLayout
from curation_pipeline.reward.tasks.items import Items

_VALUES_IN_BLOCK = 1 << 22


class CachedViews:
    """Reads items' views from the cache, a block at a time."""

    def __init__(self, embeddings: Embeddings, items: Items, layout: FeatureLayout) -> None:
        self._embeddings = embeddings
        self._items = items
        self._layout = layout
        self.block_size = max(_VALUES_IN_BLOCK // (layout.width * layout.slots), 1)
        self._positions: dict[View, tuple[np.ndarray, np.ndarray]] = {}

    def blocks(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        """Positions within `indices`, in blocks of bounded memory that follow the cache's order."""
        order = np.argsort(self._located(View(self._layout.views[0]), indices), kind="stable")
        return (order[start : start + self.block_size] for start in range(0, len(order), self.block_size))

    def read(self, indices: np.ndarray, *, mirrored: bool = False) -> dict[str, torch.Tensor]:
        views = {}
        for name in self._layout.views:
            if name in self._layout.text_views:
                views[name] = self._text(View(name), self._items.prompt[indices])
            else:
                view = View(name, mirrored)
                views[name] = torch.from_numpy(self._embeddings.space(view).read(self._located(view, indices)))
        return views

    def _text(self, view: View, prompts: np.ndarray) -> torch.Tensor:
        text = np.zeros((len(prompts), self._embeddings.info.text_views[view.name]), np.float16)
        if (given := prompts >= 0).any():
            text[given] = self._embeddings.space(view).read(self._located(view, prompts[given]))[:, :-1]
        return torch.from_numpy(text)

    def _located(self, view: View, indices: np.ndarray) -> np.ndarray:
        """[n]: where these items or prompts are in the cache. Only those that are asked for need be there."""
        if view not in self._positions:
            is_text = view.name in self._layout.text_views
            ids = pack_ids(map(prompt_id, self._items.prompts)) if is_text else self._items.image_ids
            self._positions[view] = ids, self._embeddings.space(view).locate(ids)
        ids, positions = self._positions[view]
        found = positions[indices]
        return self._embeddings.space(view).require(ids[indices]) if (found < 0).any() else found
