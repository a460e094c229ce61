"""An exported reward as a torch module, through which gradients flow to the pixels.

The reward is a graph for each encoder's image tower and text tower, and one for the *heads*, which turn their vectors
into a score for each *aspect* (what is judged, such as quality). The *manifest* is the JSON file that lists the graphs.
The *cautious* score is the plain one with a ceiling, and lowered for images that are unlike the training images.
"""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from curation_pipeline.encoders.tensor_preprocessing import check_pixels, to_sheets
from curation_pipeline.errors import ConfigError
from curation_pipeline.export.portable.scoring import HEADS_GRAPH, Preprocessor, Reward
from curation_pipeline.feedback.texts import Prompts, one_prompt_each


class _GraphModule(torch.nn.Module):
    """One exported graph: a function of torch's own operations in `<name>_graph.py`, and its weights as buffers."""

    def __init__(self, folder: Path, name: str, spec: dict[str, list[str]]) -> None:
        """`spec` has the names of the graph's `inputs` and `outputs`."""
        super().__init__()
        self._spec = spec
        self._function = import_module(f"{__package__}.{name}_graph").forward
        for weight_name, weight in safetensors.torch.load_file(folder / f"{name}.safetensors").items():
            self.register_buffer(weight_name, weight, persistent=False)

    def forward(self, available: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Runs the graph on those of the `available` tensors that it takes, and returns its outputs by name."""
        inputs = [available[name] for name in self._spec["inputs"]]
        outputs = self._function(*inputs, inputs[0].device, **self._buffers)
        return dict(zip(self._spec["outputs"], outputs, strict=True))


class TorchReward(Reward, torch.nn.Module):
    """Scores image files, and when called on a tensor of pixels gives a reward with gradients.

    It is frozen, and stays in float32. Under autocast, the encoder alone runs at the lower precision.
    """

    def __init__(self, folder: Path, manifest: dict[str, Any]) -> None:
        torch.nn.Module.__init__(self)
        Reward.__init__(self, folder, manifest)
        graphs = {name: _GraphModule(folder, name, spec) for name, spec in manifest["graphs"].items()}
        self.graphs = torch.nn.ModuleDict(graphs)
        # The zero that fills the vector of a missing prompt. As a buffer, it also shows the module's device and dtype.
        self.no_prompt: torch.Tensor
        self.register_buffer("no_prompt", torch.zeros(1, 1, dtype=torch.float32), persistent=False)

    def forward(
        self, pixels: torch.Tensor, prompts: Prompts = None, aspect: str | None = None, *, cautious: bool | None = None
    ) -> torch.Tensor:
        """Returns the reward [n] for a trainer to optimise, with gradients, from float [n, 3, height, width] in 0..1.

        It is the cautious score if the aspect has one, and with `cautious=False` the plain one, just as from `score`.
        """
        check_pixels(pixels)
        position, column = self._locate_score(aspect, cautious)
        pixels = pixels.to(self.no_prompt.device, torch.float32)
        pixels_by_encoder = [to_sheets(pixels, preprocessor.framing) for preprocessor in self._preprocessors]
        return self._run_graphs(pixels_by_encoder, one_prompt_each(prompts, len(pixels)))[:, position, column]

    @torch.no_grad()
    def _run_batch(self, pixels_by_encoder: Sequence[np.ndarray], prompts: Sequence[str | None]) -> np.ndarray:
        """Runs `_run_graphs` on NumPy arrays, without gradients."""
        tensors = [torch.from_numpy(pixels).to(self.no_prompt.device) for pixels in pixels_by_encoder]
        return self._run_graphs(tensors, prompts).cpu().numpy()

    def _run_graphs(self, pixels_by_encoder: Sequence[torch.Tensor], prompts: Sequence[str | None]) -> torch.Tensor:
        """Returns what the heads give, float [n, aspects, 3], from each encoder's pixels [n, 3, height, width].

        The three are the plain score, the cautious score, and the distance from the training images.
        It raises ConfigError if the module was cast from float32.
        """
        dtype = self.no_prompt.dtype
        if dtype != torch.float32:
            raise ConfigError(f"The reward was cast to {dtype}. Load it again, and use torch.autocast instead.")
        features: dict[str, torch.Tensor] = {}
        for preprocessor, pixels in zip(self._preprocessors, pixels_by_encoder, strict=True):
            features[preprocessor.text_graph] = self._prompt_vectors(preprocessor, prompts)
            features |= self.graphs[preprocessor.image_graph]({"pixels": pixels})
        with torch.autocast(self.no_prompt.device.type, enabled=False):
            return self.graphs[HEADS_GRAPH]({name: values.float() for name, values in features.items()})["assessed"]

    def _prompt_vectors(self, preprocessor: Preprocessor, prompts: Sequence[str | None]) -> torch.Tensor:
        """Returns one encoder's vector for each prompt, float [n, width]. That of a missing prompt is zero."""
        tokens, text_weights = preprocessor.tokenize(prompts)
        if not tokens:
            return self.no_prompt.expand(len(prompts), preprocessor.text_width)
        device = self.no_prompt.device
        inputs = {name: torch.from_numpy(values).to(device) for name, values in tokens.items()}
        text_vectors = self.graphs[preprocessor.text_graph](inputs)[preprocessor.text_graph].float()
        with torch.autocast(device.type, enabled=False):
            return text_vectors.new_tensor(text_weights) @ text_vectors
