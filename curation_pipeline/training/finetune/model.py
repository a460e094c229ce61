"""An encoder with its heads and links, as one module whose forward pass is a batch's losses."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

import numpy as np
import torch
from torch import nn

from curation_pipeline.core.config.training import FinetuneSettings
from curation_pipeline.encoders.base import Encoder
from curation_pipeline.encoders.info import TEXT
from curation_pipeline.reward.fitting.source_calibration import SourceCalibration
from curation_pipeline.reward.heads.features import COSINE
from curation_pipeline.reward.heads.head import Head
from curation_pipeline.reward.tasks.batches import Batch

MAX_LOGIT_SCALE = math.log(100)
_TRANSFORMER_RATE, _RATE_BY_WEIGHT = 2e-5, 0.005


class Tunable(nn.Module):
    """It stays in eval mode: with dropout or batch statistics, a loss would depend on how a batch is split up."""

    def __init__(
        self,
        encoder: Encoder,
        heads: Sequence[Head],
        links: Sequence[SourceCalibration],
        autocast: Callable[[], AbstractContextManager[object]],
    ) -> None:
        super().__init__()
        self.encoder, self.links, self._autocast = encoder, links, autocast
        self.heads = nn.ModuleList(heads)
        self.link_values = nn.ParameterList(own.values for own in links)
        self.logit_scales = nn.ParameterList(map(_take_logit_scale, heads))
        for head in heads:
            for name, parameter in head.named_parameters():
                parameter.requires_grad_(not name.startswith("features."))
        self.to(encoder.device).eval()
        for own, values in zip(links, self.link_values, strict=True):
            own.values = values

    def head(self, number: int) -> Head:
        return self.heads[number]  # type: ignore[return-value]

    def outputs(self, number: int, items: np.ndarray, pixels: torch.Tensor) -> torch.Tensor:
        """[n, slots, outputs] of one head, for items of its task and their uint8 pixels."""
        head, known = self.head(number), self.links[number].task.items
        replaced = {}
        with self._autocast():
            views = self.encoder.encode_images(pixels.float() / 255, head.features.layout.views)
            if head.features.uses_prompts:
                views[TEXT] = self.encoder.prompt_vectors(
                    [known.prompts[p] if p >= 0 else None for p in known.prompt[items]]
                )
                # The cosine is the last feature.
                replaced["features.scale"] = torch.cat([head.features.scale[:-1], self.logit_scales[number].exp()])
        return torch.func.functional_call(head, replaced, (views,))

    def forward(
        self, number: int, rows: np.ndarray, items: np.ndarray, pixels: torch.Tensor, mirrored: np.ndarray
    ) -> torch.Tensor:
        """Each row's weighted loss. `items` are sorted and hold the rows' own; the other two go with them."""
        links = self.links[number]
        task, batch = links.task, Batch.of(links.task, rows)
        needed, place = np.unique(np.searchsorted(items, task.item[batch.entries]), return_inverse=True)
        given = pixels if len(needed) == len(items) else pixels[self._moved(needed)]
        flipped = self._moved(mirrored[needed])[:, None, None, None] if mirrored[needed].any() else None
        outputs = self.outputs(
            number, items[needed], given if flipped is None else given.flip(-1).where(flipped, given)
        )
        if flipped is not None and outputs.shape[1] > 1:  # patches go back in place, to meet their mask
            on_grid = outputs.unflatten(1, self.encoder.info.grid)
            outputs = on_grid.flip(2).where(flipped, on_grid).flatten(1, 2)
        gathered = outputs.index_select(0, self._moved(place.ravel())).unflatten(0, batch.entries.shape)
        labels = [self._moved(label.numpy()) for label in batch.standard_labels(links.scales)]
        return links.loss(gathered, batch.source, labels) * self._moved(task.weight[rows].astype(np.float32))

    def groups(self, settings: FinetuneSettings) -> list[dict[str, object]]:
        """For AdamW. Norms, biases, links and the temperature are not decayed."""
        groups: dict[tuple[float, float], list[nn.Parameter]] = {}
        encoder_rate = settings.learning_rate or default_learning_rate(self.encoder)
        for name, parameter in self.named_parameters():
            if parameter.requires_grad:
                rate = encoder_rate if name.startswith("encoder.") else settings.head_learning_rate
                decayed = parameter.squeeze().ndim > 1 or (name.startswith("heads.") and parameter.ndim > 1)
                decay = settings.weight_decay if decayed and not name.startswith("link_values.") else 0.0
                groups.setdefault((rate, decay), []).append(parameter)
        return [{"params": own, "lr": rate, "weight_decay": decay} for (rate, decay), own in groups.items()]

    def trained_parameters(self) -> dict[str, torch.Tensor]:
        return {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}

    @torch.no_grad()
    def clamp_logit_scales(self) -> None:
        for scale in self.logit_scales:
            scale.clamp_(0, MAX_LOGIT_SCALE)

    @torch.no_grad()
    def finished_heads(self) -> list[Head]:
        """With the temperature back in their features."""
        heads = [self.head(number) for number in range(len(self.heads))]
        for head, scale in zip(heads, self.logit_scales, strict=True):
            if head.features.uses_prompts:
                head.features.scale[-1:] = scale.exp()
        return [head.cpu().requires_grad_(False) for head in heads]

    def _moved(self, values: np.ndarray) -> torch.Tensor:
        """From pinned memory, since a plain copy would wait for all the work that is queued on a GPU."""
        tensor, device = torch.from_numpy(np.ascontiguousarray(values)), self.encoder.device
        return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


@torch.no_grad()
def default_learning_rate(encoder: nn.Module) -> float:
    """AdamW moves each weight by about the rate, and a convolution's weights may be ten times a transformer's.

    It is rounded to one digit, so that every rank and device gets the same.
    """
    tuned = [own for own in encoder.parameters() if own.requires_grad and own.ndim > 1 and own.any()]
    # A transformer has one convolution, which cuts the patches.
    if sum(own.ndim == 4 for own in tuned) < 2:
        return _TRANSFORMER_RATE
    return float(f"{_RATE_BY_WEIGHT * np.median([float(own.square().mean().sqrt()) for own in tuned]):.0e}")


@torch.no_grad()
def _take_logit_scale(head: Head) -> torch.Tensor:
    """Within its bounds from the start. What it gives up goes to the weights, so that no score changes."""
    if not head.features.uses_prompts:
        return torch.zeros(1)
    column = head.features.layout.blocks[COSINE]
    scale = head.features.scale[column].log().clamp(0, MAX_LOGIT_SCALE)
    for layer in (head.linear, *(head.network[:1] if head.network else ())):
        layer.weight[:, column] *= head.features.scale[column] / scale.exp()
    return scale
