"""A head: a linear model, an MLP or a residual MLP over standardised features, and the scores that it gives.

The features are made from *views*: a frozen encoder's vectors [n, ...] for some images and their prompts, by name. Two
features are scores already: the cosine between image and prompt, and the score of an *imported* head, which was trained
elsewhere. *Novelty* is an image's distance from the training images, and *the axes* are the principal axes of their
features. The *standard scale* of ratings has a mean of 0 and a deviation of 1.
"""

from typing import Literal

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict
from torch import nn

from curation_pipeline.encoders.info import EncoderInfo
from curation_pipeline.errors import ConfigError
from curation_pipeline.feedback.kinds.base import REGIONS
from curation_pipeline.reward.heads.cached_views import CachedViews
from curation_pipeline.reward.heads.features import COSINE, PRIORS, FeatureLayout, FeatureMap, Views
from curation_pipeline.reward.heads.imported import ImportedHead, ImportedSpec
from curation_pipeline.reward.heads.novelty import WHY_NO_NOVELTY, Novelty, NoveltySpec
from curation_pipeline.reward.scales.bounds import ArrayOrTensor, bound_to_scale, saturate
from curation_pipeline.reward.scales.scale import Scale

Architecture = Literal["linear", "mlp", "residual_mlp"]
_DROPOUT = 0.1
_FIRST_LAYER_DEVIATION = 0.7  # of its first weights. A feature vector has a length of about one, whatever its width
_COSINE_WEIGHT_FACTOR = 0.1  # on those first weights, since the cosine is far larger than other features

# The cautious score. Standard deviations are those of the training images' scores.
_BEND_PERCENTILE = 95  # of the training scores, from which it bends towards its ceiling
_HEADROOM = 0.25  # standard deviations between the best training score and that ceiling
_SLOW_SHARE = 0.02  # of the room under the ceiling, which fills so slowly that very high scores keep their order
_NOVELTY_PENALTY = 0.4  # standard deviations for each unit of `NoveltySpec.excess`
_LIFT_PENALTY = 2.0  # over 1, so that gradient ascent gives up an unusual lift


class HeadSpec(BaseModel):
    """All that is needed to rebuild a head, less its weights. It is stored in the checkpoint's manifest.

    Attributes:
        aspect: What the head was asked about the images, such as quality.
        head: What it predicts: a score, classes, or marked regions.
        architecture: Linear, or one of two networks.
        hidden: The width of a network's layers.
        prompts: Whether it reads the prompt.
        imported: The head from elsewhere whose score it takes as a feature.
        classes: The name of each output, if it predicts classes.
        scale: The map from its output to the user's ratings, if it was trained on ratings.
        quantiles: The training images' unbounded scores at each percentile from 0 to 100.
        novelty: Describes the training images, if there were enough of them.
    """

    model_config = ConfigDict(frozen=True)

    aspect: str
    head: str
    architecture: Architecture = "linear"
    hidden: int = 256
    prompts: bool = False
    imported: ImportedSpec | None = None
    classes: tuple[str, ...] = ()
    scale: Scale | None = None
    quantiles: tuple[float, ...] = ()
    novelty: NoveltySpec | None = None

    @property
    def spread(self) -> float:
        """The standard deviation of the training images' scores. It is never quite zero."""
        return max(float(np.std(self.quantiles)), 1e-6)

    @property
    def score_quantiles(self) -> np.ndarray:
        """The training images' scores as users get them, at each percentile from 0 to 100."""
        return self.bounded(np.array(self.quantiles))

    def bounded(self, scores: ArrayOrTensor) -> ArrayOrTensor:
        """Returns ratings kept near their scale, and scores of any other kind as they are."""
        return bound_to_scale(scores, self.scale.ends) if self.scale else scores

    def require_novelty(self) -> NoveltySpec:
        """Returns `novelty`, or raises an error that says why there is none."""
        if self.novelty is None:
            raise ConfigError(f"There is no novelty for '{self.aspect}'. {WHY_NO_NOVELTY}")
        return self.novelty


class Head(nn.Module):
    """A linear term, plus for an MLP a network whose output starts at zero.

    In the plain MLP, the linear term has only those features that are scores already: the cosine and an imported score.
    Its methods that need novelty raise ConfigError if the head has none.
    """

    linear_mask: torch.Tensor  # [width]: 1 for the features that the linear term has

    def __init__(self, spec: HeadSpec, encoder: EncoderInfo) -> None:
        super().__init__()
        self.spec = spec
        imported = ImportedHead(spec.imported) if spec.imported else None
        self.features = FeatureMap(encoder, spec.head, spec.prompts, imported)
        layout = self.features.layout
        output_count = max(len(spec.classes), 1)
        self.linear = nn.Linear(layout.width, output_count)

        linear_mask = torch.zeros(layout.width) if spec.architecture == "mlp" else torch.ones(layout.width)
        for name in PRIORS:
            if name in layout.blocks:
                linear_mask[layout.blocks[name]] = 1
        self.register_buffer("linear_mask", linear_mask, persistent=False)

        self.network = None if spec.architecture == "linear" else _make_network(spec, layout, output_count)
        self.novelty = Novelty(encoder, spec.novelty.axes) if spec.novelty else None

    def forward(self, views: Views) -> torch.Tensor:
        """Returns the raw outputs [n, slots, outputs]: log-odds, or ratings on the standard scale.

        An image has one slot, or for a head that marks regions one for each patch.
        """
        return self._outputs_from_features(self.features(views))

    @torch.no_grad()
    def on_cached(self, views: CachedViews, items: np.ndarray) -> torch.Tensor:
        """Returns raw outputs [n, slots, outputs] on the CPU. `items` index the images that `views` reads."""
        device = self.linear.weight.device
        outputs = torch.empty(len(items), self.features.layout.slots, self.linear.out_features)
        for block in views.blocks(items):
            on_device = {name: vectors.to(device) for name, vectors in views.read(items[block]).items()}
            outputs[block] = self(on_device).cpu()
        return outputs

    def scores(self, outputs: torch.Tensor) -> torch.Tensor:
        """Returns [n] from raw outputs: a score or rating, the top class's probability, or the share that is marked."""
        return self.spec.bounded(self.unbounded_scores(outputs))

    def unbounded_scores(self, outputs: torch.Tensor) -> torch.Tensor:
        """Returns what `scores` does, except that a rating may lie at any distance from its scale."""
        if self.spec.head == REGIONS:
            return outputs[..., 0].sigmoid().mean(1)
        if self.spec.classes:
            return outputs[:, 0].softmax(-1).amax(-1)
        if self.spec.scale:
            return self.spec.scale.to_unbounded_ratings(outputs[:, 0, 0])
        return outputs[:, 0, 0]

    def distances(self, views: Views) -> torch.Tensor:
        """Returns [n]: how far each image is from the training images. `NoveltySpec.percentile` gives it a scale."""
        self.spec.require_novelty()
        assert self.novelty is not None
        return self.novelty(views)

    def lift(self, views: Views) -> torch.Tensor:
        """Returns [n]: how much of each score comes from outside the training images' strongest axes.

        That is where gradient ascent finds the most to gain. It is zero without novelty, and for regions.
        """
        features = self.features(views)
        if self.novelty is None or self.spec.head == REGIONS:
            return features.new_zeros(features.shape[0])
        layout = self.features.layout
        image_width = layout.blocks[layout.image_blocks[-1]].stop
        outside_axes = self.novelty.remainder(views) * self.features.scale[:image_width]
        within_axes = features - nn.functional.pad(outside_axes, (0, layout.width - image_width))[:, None]
        whole_score = self.unbounded_scores(self._outputs_from_features(features))
        return whole_score - self.unbounded_scores(self._outputs_from_features(within_axes))

    def cautious_scores(self, views: Views) -> torch.Tensor:
        """Returns [n]: the scores under a ceiling, less penalties for novelty and for an unusual `lift`.

        Most images keep their score. A rating is bounded last, since the bound would hide the lift of an image that
        scores far beyond the scale.
        """
        novelty = self.spec.require_novelty()
        scores = self._under_ceiling(self.unbounded_scores(self(views)))
        novelty_penalty = _NOVELTY_PENALTY * self.spec.spread * novelty.excess(self.distances(views))
        lift_penalty = _LIFT_PENALTY * (self.lift(views) - novelty.usual_lift).relu()
        return self.spec.bounded(scores - novelty_penalty - lift_penalty)

    def _under_ceiling(self, scores: torch.Tensor) -> torch.Tensor:
        """Bends the highest scores [n] smoothly, so that none is far above the best training image's."""
        bend = self.spec.quantiles[_BEND_PERCENTILE]
        ceiling = self.spec.quantiles[-1] + _HEADROOM * self.spec.spread
        room = ceiling - bend
        excess = (scores - bend).relu() / room
        filled = (1 - _SLOW_SHARE) * excess.tanh() + _SLOW_SHARE * saturate(excess)
        return scores.clamp(max=bend) + room * filled

    def _outputs_from_features(self, features: torch.Tensor) -> torch.Tensor:
        """Returns the raw outputs [n, slots, outputs] from standardised features [n, slots, width]."""
        outputs = nn.functional.linear(features, self.linear.weight * self.linear_mask, self.linear.bias)
        return outputs if self.network is None else outputs + self.network(features)


class _ResidualBlock(nn.Sequential):
    """Two linear layers after a layer norm, whose result is added to their input."""

    def __init__(self, width: int) -> None:
        super().__init__(
            nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Dropout(_DROPOUT), nn.Linear(width, width)
        )

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        """Returns the values [..., width] plus what the block's layers make of them."""
        return values + super().forward(values)


def _make_network(spec: HeadSpec, layout: FeatureLayout, output_count: int) -> nn.Sequential:
    """Returns an MLP whose last layer is zero, so that training sets out from the linear fit."""
    first = nn.Linear(layout.width, spec.hidden)
    last = nn.Linear(spec.hidden, output_count)
    nn.init.normal_(first.weight, std=_FIRST_LAYER_DEVIATION)
    if COSINE in layout.blocks:
        first.weight.data[:, layout.blocks[COSINE]] *= _COSINE_WEIGHT_FACTOR
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    hidden_layers: list[nn.Module]
    if spec.architecture == "mlp":
        hidden_layers = [nn.GELU(), nn.Dropout(_DROPOUT), nn.Linear(spec.hidden, spec.hidden), nn.GELU()]
    else:
        hidden_layers = [_ResidualBlock(spec.hidden), _ResidualBlock(spec.hidden), nn.LayerNorm(spec.hidden)]
    return nn.Sequential(first, *hidden_layers, last)
