"""Heads: linear, MLP and residual MLP, each over the standardised features."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict
from torch import nn

from curation_pipeline.encoders.info import EncoderInfo
from curation_pipeline.feedback.kinds.base import REGIONS
from curation_pipeline.reward.features import COSINE, PRIORS, CachedViews, FeatureMap
from curation_pipeline.reward.imported import ImportedHead, ImportedSpec
from curation_pipeline.reward.scales import Scale

Architecture = Literal["linear", "mlp", "residual_mlp"]
_DROPOUT = 0.1


class HeadSpec(BaseModel):
    """All that is needed to rebuild a head, less its weights."""

    model_config = ConfigDict(frozen=True)

    aspect: str
    head: str
    architecture: Architecture = "linear"
    hidden: int = 256
    prompts: bool = False
    imported: ImportedSpec | None = None
    classes: tuple[str, ...] = ()
    scale: Scale | None = None  # to the user's rating scale
    quantiles: tuple[float, ...] = ()  # of the scores of the training images, evenly spaced from 0 to 1


class _ResidualBlock(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(
            nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Dropout(_DROPOUT), nn.Linear(width, width)
        )

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return values + super().forward(values)


class Head(nn.Module):
    """A linear term, plus a network that starts at zero. In the plain MLP the linear term has the priors alone."""

    linear_mask: torch.Tensor

    def __init__(self, spec: HeadSpec, encoder: EncoderInfo) -> None:
        super().__init__()
        self.spec = spec
        self.features = FeatureMap(
            encoder, spec.head, spec.prompts, ImportedHead(spec.imported) if spec.imported else None
        )
        layout, outputs = self.features.layout, max(len(spec.classes), 1)
        self.linear = nn.Linear(layout.width, outputs)
        self.register_buffer(
            "linear_mask", torch.full((layout.width,), float(spec.architecture != "mlp")), persistent=False
        )
        for name in PRIORS:
            self.linear_mask[layout.blocks.get(name, slice(0))] = 1
        self.network = None if spec.architecture == "linear" else _network(spec, layout.width, outputs)
        if self.network and COSINE in layout.blocks:
            self.network.get_parameter("0.weight").data[:, layout.blocks[COSINE]] *= (
                0.1  # it is far larger than other features
            )

    def forward(self, views: Mapping[str, torch.Tensor]) -> torch.Tensor:
        """[n, slots, outputs], on the standard scale."""
        features = self.features(views)
        outputs = nn.functional.linear(features, self.linear.weight * self.linear_mask, self.linear.bias)
        return outputs if self.network is None else outputs + self.network(features)

    @torch.no_grad()
    def on_cached(self, views: CachedViews, items: np.ndarray) -> torch.Tensor:
        """[n, slots, outputs] for the items, from their cached vectors. The result is on the CPU."""
        device = self.linear.weight.device
        outputs = torch.empty(len(items), self.features.layout.slots, self.linear.out_features)
        for block in views.blocks(items):
            outputs[block] = self({name: view.to(device) for name, view in views.read(items[block]).items()}).cpu()
        return outputs

    def scores(self, outputs: torch.Tensor) -> torch.Tensor:
        """One number an image: its score or rating, the top class's probability, or the share that is marked."""
        if self.spec.head == REGIONS:
            return outputs[..., 0].sigmoid().mean(1)
        if self.spec.classes:
            return outputs[:, 0].softmax(-1).amax(-1)
        return self.spec.scale.to_ratings(outputs[:, 0, 0]) if self.spec.scale else outputs[:, 0, 0]


def _network(spec: HeadSpec, width: int, outputs: int) -> nn.Sequential:
    first, last = nn.Linear(width, spec.hidden), nn.Linear(spec.hidden, outputs)
    nn.init.normal_(first.weight, std=0.7)  # a feature vector has a length of about one, whatever its width
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    if spec.architecture == "mlp":
        return nn.Sequential(
            first, nn.GELU(), nn.Dropout(_DROPOUT), nn.Linear(spec.hidden, spec.hidden), nn.GELU(), last
        )
    return nn.Sequential(
        first, _ResidualBlock(spec.hidden), _ResidualBlock(spec.hidden), nn.LayerNorm(spec.hidden), last
    )
