"""The reward as a torch module, through which gradients flow to the pixels."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from curation_pipeline.core.errors import ConfigError
from curation_pipeline.encoders.tensor_preprocessing import check_pixels, to_sheets
from curation_pipeline.export.portable.scoring import HEADS_GRAPH, Reward
from curation_pipeline.feedback.texts import Prompts, one_prompt_each


class _Graph(torch.nn.Module):
    """A function of torch's own operations in a Python file, and its weights."""

    def __init__(self, folder: Path, name: str, spec: dict[str, list[str]]) -> None:
        super().__init__()
        self._spec, self._function = spec, import_module(f"{__package__}.{name}_graph").forward
        for key, tensor in safetensors.torch.load_file(folder / f"{name}.safetensors").items():
            self.register_buffer(key, tensor, persistent=False)

    def forward(self, values: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        inputs = [values[name] for name in self._spec["inputs"]]
        found = self._function(*inputs, inputs[0].device, **self._buffers)
        return dict(zip(self._spec["outputs"], found, strict=True))


class TorchReward(Reward, torch.nn.Module):
    """It is frozen, and stays in float32. Under autocast, the encoder alone runs at the lower precision."""

    def __init__(self, folder: Path, manifest: dict[str, Any]) -> None:
        torch.nn.Module.__init__(self)
        Reward.__init__(self, folder, manifest)
        self.graphs = torch.nn.ModuleDict({name: _Graph(folder, name, own) for name, own in manifest["graphs"].items()})
        self.no_prompt: torch.Tensor
        self.register_buffer("no_prompt", torch.zeros(1, 1, dtype=torch.float32), persistent=False)

    def forward(
        self, pixels: torch.Tensor, prompts: Prompts = None, aspect: str | None = None, *, cautious: bool | None = None
    ) -> torch.Tensor:
        """The reward [n] that `score` gives, with gradients, from float [n, 3, h, w] in 0..1."""
        check_pixels(pixels)
        place, column = self._choose(aspect, cautious)
        sheets = [to_sheets(pixels.to(self.no_prompt.device, torch.float32), own.framing) for own in self._encoders]
        return self._assessed(sheets, one_prompt_each(prompts, len(pixels)))[:, place, column]

    @torch.no_grad()
    def _run(self, sheets: Sequence[np.ndarray], prompts: Sequence[str | None]) -> np.ndarray:
        return (
            self._assessed([torch.from_numpy(own).to(self.no_prompt.device) for own in sheets], prompts).cpu().numpy()
        )

    def _assessed(self, sheets: Sequence[torch.Tensor], prompts: Sequence[str | None]) -> torch.Tensor:
        if (dtype := self.no_prompt.dtype) != torch.float32:
            raise ConfigError(f"The reward was cast to {dtype}. Load it again, and use torch.autocast instead.")
        views: dict[str, torch.Tensor] = {}
        for encoder, pixels in zip(self._encoders, sheets, strict=True):
            (tokens, weights), text = encoder.tokens(prompts), self.no_prompt.expand(len(pixels), encoder.width)
            if tokens:
                on_device = {name: torch.from_numpy(own).to(text.device) for name, own in tokens.items()}
                vectors = self.graphs[encoder.text_graph](on_device)[encoder.text_graph].float()
                with torch.autocast(text.device.type, enabled=False):
                    text = vectors.new_tensor(weights) @ vectors
            views |= self.graphs[encoder.image_graph]({"pixels": pixels}) | {encoder.text_graph: text}
        with torch.autocast(self.no_prompt.device.type, enabled=False):
            return self.graphs[HEADS_GRAPH]({name: view.float() for name, view in views.items()})["assessed"]
