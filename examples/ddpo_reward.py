"""A reward function as DDPO and Flow-GRPO call it. To try it: python ddpo_reward.py EXPORTED_FOLDER

It needs only a folder from `curation export-reward`, so it runs in the trainer's own environment.
"""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch


def curated_reward(
    folder: Path, device: str = "cpu", aspect: str | None = None, cautious: bool | None = None
) -> Callable:
    """The function gives the cautious score where the reward has one, unless `cautious` is False."""
    folder = folder.resolve()
    sys.path.append(str(folder.parent))
    reward = importlib.import_module(folder.name).load("torch", device)

    @torch.no_grad()
    def reward_fn(images: torch.Tensor, prompts: list[str], metadata: list[dict]) -> tuple[np.ndarray, dict]:
        """`images` is float [n, 3, height, width] in 0..1."""
        return reward(images, prompts, aspect, cautious=cautious).cpu().numpy(), {}

    return reward_fn


if __name__ == "__main__":
    scores, _ = curated_reward(Path(sys.argv[1]))(torch.rand(2, 3, 256, 256), ["a red barn", "two cats"], [{}, {}])
    print(*scores)
