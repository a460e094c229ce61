"""The back end for timm's models: `timm:<name>` and `timm:local-dir:<folder>`.

A *tapped* block is one of the up to twelve blocks of the image tower whose output, a *map* of features, is kept. Images
come in as `normalised` floats [n, 3, height, width].
"""

import math
from typing import Any

import timm
import torch

from curation_pipeline.encoders.base import Encoder, MapLayout, spread_blocks
from curation_pipeline.encoders.preprocessing import Preprocessing

_FIT_BY_CROP_MODE: dict[str, Any] = {"center": "shortest", "squash": "squash", "border": "longest"}


class TimmEncoder(Encoder):
    """A timm model with its pretrained weights. It has no text tower."""

    def __init__(self, name: str) -> None:
        """Loads the model. `name` is the part after `timm:`."""
        super().__init__()
        self.model = timm.create_model(name, pretrained=True)
        self.preprocessing = _preprocessing(timm.data.resolve_data_config({}, model=self.model))
        self.blocks = spread_blocks(len(self.model.feature_info))
        self.eval()  # before the trial run, which must not move a batch norm's statistics
        blank = torch.zeros(1, 3, *self.preprocessing.crop)
        self.layout = MapLayout(lambda output_format: self._forward(blank, output_format)[1])

    def run_image_tower(self, normalised: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """Returns the classifier's input [n, width], and each tapped block's map [n, rows, columns, channels]."""
        final_features, intermediates = self._forward(normalised, self.layout.format)
        return self.model.forward_head(final_features, pre_logits=True), self.layout.maps(intermediates)

    def run_early_blocks(self, normalised: torch.Tensor, count: int) -> list[torch.Tensor]:
        """Returns the maps of the first `count` tapped blocks, without running the later ones."""
        intermediates = self.model.forward_intermediates(
            normalised,
            indices=self.blocks[:count],
            output_fmt=self.layout.format,
            stop_early=True,
            intermediates_only=True,
        )
        return self.layout.maps(intermediates)

    def _forward(self, normalised: torch.Tensor, output_format: str) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """Returns the final features before pooling, and the tapped blocks' outputs as "NCHW" or "NLC" (tokens)."""
        return self.model.forward_intermediates(normalised, indices=self.blocks, output_fmt=output_format)


def _preprocessing(config: dict[str, Any]) -> Preprocessing:
    """Translates timm's data config. Its `crop_pct` is the share of the resized image that the crop keeps."""
    _, height, width = config["input_size"]
    fill = [0, 0, 0]
    if config["crop_mode"] == "border":
        fill = [round(255 * channel_mean) for channel_mean in config["mean"]]
    return Preprocessing(
        resize=(math.floor(height / config["crop_pct"]), math.floor(width / config["crop_pct"])),
        crop=(height, width),
        fit=_FIT_BY_CROP_MODE[config["crop_mode"]],
        interpolation=config["interpolation"],
        mean=config["mean"],
        std=config["std"],
        fill=fill,
    )
