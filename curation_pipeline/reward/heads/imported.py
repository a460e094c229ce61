"""Heads that were trained elsewhere: LAION's aesthetic predictors and waifu-scorer.

A *head* is a small model that scores an image from its *pooled* vector, which is an encoder's usual embedding.
"""

from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from pydantic import BaseModel, ConfigDict
from torch import nn

from curation_pipeline.errors import InputError, first_line

OPENAI_ENCODER = "open_clip:ViT-L-14-quickgelu/openai"  # whose vectors the published heads read
# By a head's name. These learned ratings from 1 to 10. Any linear probe has the layout of one layer, so that one's
# scale is not known.
SCALE_ENDS = {"LAION aesthetic, linear": (1.0, 10.0), "LAION aesthetic, ReLU": (1.0, 10.0)}
_BATCH_NORM_EPSILON = 1e-5


class _Layout(NamedTuple):
    """What a published head's weights do not say of it. The fields are as in `ImportedSpec`."""

    name: str
    rectified: int = 0
    clamp: tuple[float, float] | None = None


# By the positions of the linear layers in the published `nn.Sequential`.
_LAYOUTS = {
    (0,): _Layout("LAION aesthetic, one layer"),
    (0, 2, 4, 6, 7): _Layout("LAION aesthetic, linear"),
    (0, 3, 6, 9, 11): _Layout("LAION aesthetic, ReLU", rectified=4),
    (0, 4, 8, 12, 16, 18): _Layout("waifu-scorer", rectified=5, clamp=(0.0, 10.0)),
}


class ImportedSpec(BaseModel):
    """All that is needed to rebuild an imported head, less its weights.

    Attributes:
        name: Which published layout it has.
        widths: That of its input, and then that of each linear layer's output.
        rectified: How many of its first layers a ReLU follows.
        clamp: The range to which its score is cut, if any.
    """

    model_config = ConfigDict(frozen=True)

    name: str
    widths: tuple[int, ...]
    rectified: int
    clamp: tuple[float, float] | None


class ImportedHead(nn.Module):
    """A stack of linear layers that scores an image's pooled vector. It is always frozen."""

    def __init__(self, spec: ImportedSpec) -> None:
        super().__init__()
        self.spec = spec
        layers = [nn.Linear(inputs, outputs) for inputs, outputs in pairwise(spec.widths)]
        self.layers = nn.ModuleList(layers).requires_grad_(False)

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        """Returns scores [n, 1] for pooled vectors [n, width] of length one."""
        for depth, layer in enumerate(self.layers):
            values = layer(values)
            if depth < self.spec.rectified:
                values = values.relu()
        return values.clamp(*self.spec.clamp) if self.spec.clamp else values


def read_imported_head(path: Path) -> ImportedHead:
    """Reads a published head's state dict, whose layout is told by the positions of its linear layers.

    Raises:
        InputError: If the file cannot be read, has no known layout, or does not give one score for an image.
    """
    state = _read_state_dict(path)
    if set(state) == {"weight", "bias"}:  # a bare nn.Linear
        state = {f"layers.0.{key}": tensor for key, tensor in state.items()}
    matrices = [key for key, tensor in state.items() if key.startswith("layers.") and tensor.ndim == 2]
    positions = tuple(sorted(int(key.split(".")[1]) for key in matrices))
    if positions not in _LAYOUTS:
        known = ", ".join(f"'{layout.name}'" for layout in _LAYOUTS.values())
        raise InputError(f"{path} has linear layers at {list(positions)}, which is none of the known layouts: {known}.")

    layout = _LAYOUTS[positions]
    try:
        layer_states = [_linear_layer_state(state, position) for position in positions]
        input_width = layer_states[0]["weight"].shape[1]
        widths = (input_width, *(len(layer_state["weight"]) for layer_state in layer_states))
        head = ImportedHead(ImportedSpec(widths=widths, **layout._asdict()))
        for layer, layer_state in zip(head.layers, layer_states, strict=True):
            layer.load_state_dict(layer_state)
    except (KeyError, RuntimeError) as error:
        raise InputError(f"{path} is not a whole '{layout.name}' head: {first_line(error)}") from None
    if head.spec.widths[-1] != 1:
        raise InputError(f"{path} gives {head.spec.widths[-1]} values for an image. A head to import gives one score.")
    return head


def _linear_layer_state(state: dict[str, torch.Tensor], position: int) -> dict[str, torch.Tensor]:
    """Returns the weight and bias of the linear layer at this position, with any batch norm before it folded in."""
    weight = state[f"layers.{position}.weight"]
    bias = state[f"layers.{position}.bias"]
    norm = f"layers.{position - 2}"  # a dropout lies between the two
    if f"{norm}.running_var" not in state:
        return {"weight": weight, "bias": bias}
    gain = state[f"{norm}.weight"] / (state[f"{norm}.running_var"] + _BATCH_NORM_EPSILON).sqrt()
    shift = state[f"{norm}.bias"] - gain * state[f"{norm}.running_mean"]
    return {"weight": weight * gain, "bias": bias + weight @ shift}


def _read_state_dict(path: Path) -> dict[str, torch.Tensor]:
    """Returns a file's tensors in float32, without running any code that it holds."""
    try:
        if path.suffix == ".safetensors":
            state = safetensors.torch.load_file(path)
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
        return {key: tensor.float() for key, tensor in state.items()}
    except Exception as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not a bare state dict of tensors"
        raise InputError(f"Cannot import {path}: {cause}.") from None
