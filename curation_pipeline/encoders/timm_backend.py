"""`timm:<name>` and `timm:local-dir:<folder>`."""

import math
from typing import Any

import timm
import torch

from curation_pipeline.encoders.base import Encoder, spread_blocks
from curation_pipeline.encoders.preprocessing import Preprocessing

_FITS: dict[str, Any] = {"center": "shortest", "squash": "squash", "border": "longest"}


class TimmEncoder(Encoder):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = timm.create_model(name, pretrained=True)
        config = timm.data.resolve_data_config({}, model=self.model)
        height, width = config["input_size"][1:]
        self.preprocessing = Preprocessing(
            resize=(math.floor(height / config["crop_pct"]), math.floor(width / config["crop_pct"])),
            crop=(height, width),
            fit=_FITS[config["crop_mode"]],
            interpolation=config["interpolation"],
            mean=config["mean"],
            std=config["std"],
            fill=[round(255 * value) for value in config["mean"]] if config["crop_mode"] == "border" else (0, 0, 0),
        )
        self.blocks = spread_blocks(len(self.model.feature_info))

    def run_image_tower(self, normalised: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor]]:
        last, maps = self.model.forward_intermediates(normalised, indices=self.blocks, output_fmt="NCHW")
        return self.model.forward_head(last, pre_logits=True), [tokens.permute(0, 2, 3, 1) for tokens in maps]
