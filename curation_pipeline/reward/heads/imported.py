"""Heads that were trained elsewhere: LAION's aesthetic predictors and waifu-scorer."""

from pathlib import Path

import torch
from pydantic import BaseModel, ConfigDict
from torch import nn

from curation_pipeline.core.errors import InputError, first_line

OPENAI_ENCODER = "open_clip:ViT-L-14-quickgelu/openai"
# By the positions of the linear layers: a name, how many of them a ReLU follows, and the output's range.
_LAYOUTS = {
    (0,): ("LAION aesthetic, one layer", 0, None),
    (0, 2, 4, 6, 7): ("LAION aesthetic, linear", 0, None),
    (0, 3, 6, 9, 11): ("LAION aesthetic, ReLU", 4, None),
    (0, 4, 8, 12, 16, 18): ("waifu-scorer", 5, (0.0, 10.0)),
}
# These learned ratings from 1 to 10. Any linear probe has the layout of one layer, so that one's scale is not known.
SCALE_ENDS = {"LAION aesthetic, linear": (1.0, 10.0), "LAION aesthetic, ReLU": (1.0, 10.0)}
_BATCH_NORM_EPSILON = 1e-5


class ImportedSpec(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    widths: tuple[int, ...]
    rectified: int
    clamp: tuple[float, float] | None


class ImportedHead(nn.Module):
    """[n, 1] from the normalised pooled vector. Always frozen."""

    def __init__(self, spec: ImportedSpec) -> None:
        super().__init__()
        self.spec = spec
        self.layers = nn.ModuleList(map(nn.Linear, spec.widths, spec.widths[1:])).requires_grad_(False)

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        for depth, layer in enumerate(self.layers):
            values = layer(values).relu() if depth < self.spec.rectified else layer(values)
        return values.clamp(*self.spec.clamp) if self.spec.clamp else values


def read_imported_head(path: Path) -> ImportedHead:
    """Batch norm is folded into the layer that follows it."""
    state = _read_state(path)
    if set(state) == {"weight", "bias"}:  # a bare nn.Linear
        state = {f"layers.0.{key}": value for key, value in state.items()}
    positions = tuple(
        sorted(int(key.split(".")[1]) for key, v in state.items() if key.startswith("layers.") and v.ndim == 2)
    )
    if positions not in _LAYOUTS:
        known = ", ".join(f"'{name}'" for name, _, _ in _LAYOUTS.values())
        raise InputError(f"{path} has linear layers at {list(positions)}, which is none of the known layouts: {known}.")
    name, rectified, clamp = _LAYOUTS[positions]
    try:
        weights = [state[f"layers.{position}.weight"] for position in positions]
        head = ImportedHead(
            ImportedSpec(name=name, widths=(weights[0].shape[1], *map(len, weights)), rectified=rectified, clamp=clamp)
        )
        for layer, weight, position in zip(head.layers, weights, positions, strict=True):
            bias, norm = state[f"layers.{position}.bias"], f"layers.{position - 2}."
            if norm + "running_var" in state:
                gain = state[norm + "weight"] / (state[norm + "running_var"] + _BATCH_NORM_EPSILON).sqrt()
                weight, bias = (
                    weight * gain,
                    bias + weight @ (state[norm + "bias"] - gain * state[norm + "running_mean"]),
                )
            layer.load_state_dict({"weight": weight, "bias": bias})
    except (KeyError, RuntimeError) as error:
        raise InputError(f"{path} is not a whole '{name}' head: {first_line(error)}") from None
    if head.spec.widths[-1] != 1:
        raise InputError(f"{path} gives {head.spec.widths[-1]} values for an image. A head to import gives one score.")
    return head


def _read_state(path: Path) -> dict[str, torch.Tensor]:
    try:
        if path.suffix == ".safetensors":
            from safetensors.torch import load_file

            state = load_file(path)
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
        return {key: value.float() for key, value in state.items()}
    except Exception as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not a bare state dict of tensors"
        raise InputError(f"Cannot import {path}: {cause}.") from None
