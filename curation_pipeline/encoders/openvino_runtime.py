"""The image tower on OpenVINO, for CPUs."""

import sys
import warnings
from typing import Any

import torch

from curation_pipeline.encoders.base import Encoder
from curation_pipeline.errors import ConfigError


class _Views(torch.nn.Module):
    def __init__(self, encoder: Encoder, names: tuple[str, ...]) -> None:
        super().__init__()
        self.encoder, self._names = encoder, names

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, ...]:
        views = self.encoder.encode_images(pixels, self._names)
        return tuple(views[name] for name in self._names)


class OpenVinoTower:
    """Called as `Encoder.encode_images` is. The model is converted once for each set of views."""

    def __init__(self, encoder: Encoder, *, bfloat16: bool) -> None:
        # Its converter reports usage to its makers, unless this module cannot be imported.
        sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
        try:
            import openvino
        except ImportError:
            raise ConfigError(
                "compute.runtime is openvino, which needs that extra: install curation-pipeline[openvino]."
            ) from None
        self._openvino, self._encoder = openvino, encoder
        self._options = {
            "INFERENCE_PRECISION_HINT": "bf16" if bfloat16 else "f32",
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        }
        self._models: dict[tuple[str, ...], Any] = {}

    def __call__(self, pixels: torch.Tensor, names: tuple[str, ...]) -> dict[str, torch.Tensor]:
        if names not in self._models:
            example = pixels.new_zeros(2, *pixels.shape[1:])
            with warnings.catch_warnings(action="ignore"), torch.autocast("cpu", enabled=False):
                model = self._openvino.convert_model(
                    _Views(self._encoder, names).eval(), example_input=example, input=[-1, *example.shape[1:]]
                )
            self._models[names] = self._openvino.Core().compile_model(model, "CPU", self._options)
        outputs = self._models[names](pixels.contiguous().numpy())
        return {name: torch.from_numpy(outputs[index]) for index, name in enumerate(names)}
