"""What a reward model scores: images, each under a prompt or none."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from curation_pipeline.core.store.vectors import pack_ids
from curation_pipeline.reward.arrays.factorising import factorise
from curation_pipeline.reward.arrays.hashing import hash_columns, hash_ids, hash_texts


@dataclass(frozen=True)
class Items:
    """A list of images, each under a prompt or none. An image under two prompts is two items.

    Attributes:
        image_ids: [items] the images' ids, packed into 32 bytes each.
        prompt: [items] an index into `prompts`, or -1 for no prompt.
        prompts: The prompts' texts.
    """

    image_ids: np.ndarray
    prompt: np.ndarray
    prompts: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.image_ids)

    @classmethod
    def of(cls, image_ids: Sequence[str], prompts: Sequence[str | None]) -> "Items":
        """Returns an item for each image id, under the prompt at the same position."""
        prompt, distinct_prompts = factorise(pa.array(prompts, pa.string()))
        return cls(pack_ids(image_ids), prompt, distinct_prompts)

    @cached_property
    def keys(self) -> np.ndarray:
        """uint64 [items]: a hash of each item's image and prompt, which is the same in every run."""
        prompt_keys = np.append(hash_texts(self.prompts), np.uint64(0))  # the index -1 finds the appended zero
        return hash_columns(hash_ids(self.image_ids), prompt_keys[self.prompt])

    def take(self, indices: np.ndarray) -> "Items":
        """Returns the items at these positions in the list."""
        return Items(self.image_ids[indices], self.prompt[indices], self.prompts)

    def joined(self, other: "Items") -> "Items":
        """Returns these items followed by the other ones."""
        other_prompt = np.where(other.prompt < 0, -1, other.prompt + len(self.prompts))
        return Items(
            np.concatenate([self.image_ids, other.image_ids]),
            np.concatenate([self.prompt, other_prompt]),
            [*self.prompts, *other.prompts],
        )
