"""Heads: linear, MLP and residual MLP, each over the standardised features."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict
from torch import nn

from curation_pipeline.core.errors import ConfigError
from curation_pipeline.encoders.info import EncoderInfo
from curation_pipeline.feedback.kinds.base import REGIONS
from curation_pipeline.reward.heads.cached_views import CachedViews
from curation_pipeline.reward.heads.features import COSINE, PRIORS, FeatureMap
from curation_pipeline.reward.heads.imported import ImportedHead, ImportedSpec
from curation_pipeline.reward.heads.novelty import WHY_NO_NOVELTY, Novelty, NoveltySpec
from curation_pipeline.reward.scales.bounds import ArrayOrTensor, bound_to_scale, saturate
from curation_pipeline.reward.scales.scale import Scale

Architecture = Literal["linear", "mlp", "residual_mlp"]
_DROPOUT = 0.1
_BENDS_FROM = 95  # the percentile of the training scores from which a cautious score bends towards its ceiling
_HEADROOM = 0.25  # standard deviations between the best training score and that ceiling
_SLOW_SHARE = 0.02  # of the room under the ceiling, which fills so slowly that very high scores keep their order
_NOVELTY_PENALTY = 0.4  # standard deviations for each unit of `NoveltySpec.excess`
_LIFT_PENALTY = 2.0  # over 1, so that ascent gives up an unusual lift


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
    quantiles: tuple[float, ...] = ()  # of the training images' unbounded scores, evenly spaced from 0 to 1
    novelty: NoveltySpec | None = None

    @property
    def spread(self) -> float:
        """The standard deviation of the training images' scores."""
        return max(float(np.std(self.quantiles)), 1e-6)

    @property
    def score_quantiles(self) -> np.ndarray:
        """The quantiles of the training images' scores as users get them, evenly spaced from 0 to 1."""
        return self.bounded(np.array(self.quantiles))

    def bounded(self, scores: ArrayOrTensor) -> ArrayOrTensor:
        """Returns ratings near their scale, and scores of any other kind as they are."""
        return bound_to_scale(scores, self.scale.ends) if self.scale else scores

    def require_novelty(self) -> NoveltySpec:
        if self.novelty is None:
            raise ConfigError(f"There is no novelty for '{self.aspect}'. {WHY_NO_NOVELTY}")
        return self.novelty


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
        self.novelty = Novelty(encoder, spec.novelty.axes) if spec.novelty else None
        if self.network and COSINE in layout.blocks:
            self.network.get_parameter("0.weight").data[:, layout.blocks[COSINE]] *= (
                0.1  # it is far larger than other features
            )

    def forward(self, views: Mapping[str, torch.Tensor]) -> torch.Tensor:
        """[n, slots, outputs], on the standard scale."""
        return self._from_features(self.features(views))

    def distances(self, views: Mapping[str, torch.Tensor]) -> torch.Tensor:
        """[n]: how far each image is from the training images. `NoveltySpec.percentile` gives it a scale."""
        self.spec.require_novelty()
        assert self.novelty is not None
        return self.novelty(views)

    def lift(self, views: Mapping[str, torch.Tensor]) -> torch.Tensor:
        """[n]: what each score gains from outside the training images' strongest axes, where gradients find most."""
        features, layout = self.features(views), self.features.layout
        image = slice(layout.blocks[layout.image_blocks[-1]].stop)
        if self.novelty is None or self.spec.head == REGIONS:
            return features.new_zeros(features.shape[0])
        remainder = self.novelty.remainder(views) * self.features.scale[image]
        within = features - nn.functional.pad(remainder, (0, layout.width - image.stop))[:, None]
        return self.unbounded_scores(self._from_features(features)) - self.unbounded_scores(self._from_features(within))

    def cautious_scores(self, views: Mapping[str, torch.Tensor]) -> torch.Tensor:
        """[n]: the scores under a ceiling, less penalties for novelty and an unusual lift. Most keep their value.

        A rating is bounded last, since the bound would hide the lift of an image that scores far beyond the scale.
        """
        novelty = self.spec.require_novelty()
        scores = self._under_ceiling(self.unbounded_scores(self(views)))
        for_novelty = _NOVELTY_PENALTY * self.spec.spread * novelty.excess(self.distances(views))
        for_lift = _LIFT_PENALTY * (self.lift(views) - novelty.usual_lift).relu()
        return self.spec.bounded(scores - for_novelty - for_lift)

    def _under_ceiling(self, scores: torch.Tensor) -> torch.Tensor:
        bend = self.spec.quantiles[_BENDS_FROM]
        room = self.spec.quantiles[-1] + _HEADROOM * self.spec.spread - bend
        excess = (scores - bend).relu() / room
        filled = (1 - _SLOW_SHARE) * excess.tanh() + _SLOW_SHARE * saturate(excess)
        return scores.clamp(max=bend) + room * filled

    def _from_features(self, features: torch.Tensor) -> torch.Tensor:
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
        return self.spec.bounded(self.unbounded_scores(outputs))

    def unbounded_scores(self, outputs: torch.Tensor) -> torch.Tensor:
        """[n], from outputs [n, slots, outputs]: as `scores`, but a rating may lie at any distance from its scale."""
        if self.spec.head == REGIONS:
            return outputs[..., 0].sigmoid().mean(1)
        if self.spec.classes:
            return outputs[:, 0].softmax(-1).amax(-1)
        return self.spec.scale.to_unbounded_ratings(outputs[:, 0, 0]) if self.spec.scale else outputs[:, 0, 0]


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
