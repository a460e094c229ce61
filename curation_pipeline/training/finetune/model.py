"""An encoder with its heads, as one module whose forward pass gives a batch's losses.

A *head* is a small model on the encoder's vectors. Each has a *task*, the judgements that it learns from. Those are its
*rows*, and the task's *items* are their distinct images, each under its prompt. A head's *calibration* maps its score
to the scale of each source of feedback.
"""

import math
from collections.abc import Sequence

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

_MAX_LOGIT_SCALE = math.log(100)  # as in CLIP
_TRANSFORMER_LEARNING_RATE = 2e-5
_LEARNING_RATE_PER_WEIGHT_SIZE = 0.005  # for a convolutional encoder


class TunableModel(nn.Module):
    """All that fine-tuning trains.

    It stays in eval mode: with dropout or batch statistics, a loss would depend on how a batch is split up.

    Attributes:
        encoder: With only its unfrozen weights requiring gradients.
        heads: Their standardisation of the features stays fixed.
        calibrations: One for each head.
        link_values: The calibrations' gains and offsets, as parameters. Saved states know them by this name.
        logit_scales: For each head, the logarithm of the factor on the cosine of image and prompt: CLIP's temperature.
    """

    def __init__(
        self,
        encoder: Encoder,
        heads: Sequence[Head],
        calibrations: Sequence[SourceCalibration],
        compute_dtype: torch.dtype,
    ) -> None:
        """Takes its parts over, and moves them to the encoder's device. The encoder is run in `compute_dtype`."""
        super().__init__()
        self.encoder = encoder
        self.calibrations = calibrations
        self._compute_dtype = compute_dtype
        self.heads = nn.ModuleList(heads)
        self.link_values = nn.ParameterList(calibration.values for calibration in calibrations)
        self.logit_scales = nn.ParameterList(map(_extract_logit_scale, heads))
        for head in heads:
            for name, parameter in head.named_parameters():
                parameter.requires_grad_(not name.startswith("features."))
        self.to(encoder.device).eval()
        # Each calibration must compute with the very parameter that is trained.
        for calibration, values in zip(calibrations, self.link_values, strict=True):
            calibration.values = values

    def forward(
        self, head_number: int, rows: np.ndarray, items: np.ndarray, pixels: torch.Tensor, is_mirrored: np.ndarray
    ) -> torch.Tensor:
        """Returns [rows]: each judgement's loss, times its weight.

        Args:
            head_number: Which head is run.
            rows: [rows], judgements of that head's task, all from one source.
            items: [items], sorted indices into the task's items. They include all of the rows' items, and may have
                others.
            pixels: [items, 3, height, width], uint8.
            is_mirrored: [items], whether each image is to be flipped from left to right.
        """
        calibration = self.calibrations[head_number]
        task = calibration.task
        batch = Batch.of(task, rows)
        position_in_items = np.searchsorted(items, task.item[batch.entries])  # [rows, images]
        # An image that is in several rows goes through the encoder once.
        needed, position_in_needed = np.unique(position_in_items, return_inverse=True)
        if len(needed) < len(items):
            pixels = pixels[self._to_device(needed)]
        outputs = self._outputs_with_mirroring(head_number, items[needed], pixels, is_mirrored[needed])

        outputs_by_row = outputs.index_select(0, self._to_device(position_in_needed.ravel()))
        outputs_by_row = outputs_by_row.unflatten(0, batch.entries.shape)  # [rows, images, slots, outputs]
        labels = [self._to_device(label.numpy()) for label in batch.standard_labels(calibration.scales)]
        losses = calibration.loss(outputs_by_row, batch.source, labels)
        return losses * self._to_device(task.weight[rows].astype(np.float32))

    def outputs(self, head_number: int, items: np.ndarray, pixels: torch.Tensor) -> torch.Tensor:
        """Returns one head's outputs [items, slots, outputs], for `pixels` [items, 3, height, width] in uint8.

        A head for masks has a slot for each patch of the image, and any other has one slot.
        """
        head = self._head(head_number)
        replaced_parameters = {}
        with self._autocast():
            views = self.encoder.encode_images(pixels.float() / 255, head.features.layout.views)
            if head.features.uses_prompts:
                views[TEXT] = self.encoder.prompt_vectors(self._prompts(head_number, items))
                # The cosine is the last feature, and its scale is the only one that is trained.
                cosine_scale = self.logit_scales[head_number].exp()
                replaced_parameters["features.scale"] = torch.cat([head.features.scale[:-1], cosine_scale])
        return torch.func.functional_call(head, replaced_parameters, (views,))

    def trained_parameters(self) -> dict[str, torch.Tensor]:
        """Returns by name the parameters that are not frozen."""
        return {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}

    def parameter_groups(self, settings: FinetuneSettings) -> list[dict[str, object]]:
        """Returns the trained parameters as groups for AdamW, one for each learning rate and weight decay."""
        encoder_rate = settings.learning_rate or default_learning_rate(self.encoder)
        groups: dict[tuple[float, float], list[torch.Tensor]] = {}
        for name, parameter in self.trained_parameters().items():
            rate = encoder_rate if name.startswith("encoder.") else settings.head_learning_rate
            decay = settings.weight_decay if _is_decayed(name, parameter) else 0.0
            groups.setdefault((rate, decay), []).append(parameter)
        return [{"params": members, "lr": rate, "weight_decay": decay} for (rate, decay), members in groups.items()]

    @torch.no_grad()
    def clamp_logit_scales(self) -> None:
        """Keeps the factor on each head's cosine between 1 and 100."""
        for logit_scale in self.logit_scales:
            logit_scale.clamp_(0, _MAX_LOGIT_SCALE)

    @torch.no_grad()
    def finished_heads(self) -> list[Head]:
        """Returns the heads frozen and on the CPU, each with its trained logit scale put back into its features."""
        heads = [self._head(number) for number in range(len(self.heads))]
        for head, logit_scale in zip(heads, self.logit_scales, strict=True):
            if head.features.uses_prompts:
                head.features.scale[-1:] = logit_scale.exp()
        return [head.cpu().requires_grad_(False) for head in heads]

    def _outputs_with_mirroring(
        self, head_number: int, items: np.ndarray, pixels: torch.Tensor, is_mirrored: np.ndarray
    ) -> torch.Tensor:
        """Like `outputs`, with some of the images flipped from left to right."""
        if not is_mirrored.any():
            return self.outputs(head_number, items, pixels)
        mirror = self._to_device(is_mirrored)[:, None, None, None]
        outputs = self.outputs(head_number, items, torch.where(mirror, pixels.flip(-1), pixels))
        has_patches = outputs.shape[1] > 1
        if has_patches:  # they are flipped back, to meet the mask, which was not flipped
            on_grid = outputs.unflatten(1, self.encoder.info.grid)  # [items, patch rows, patch columns, outputs]
            outputs = torch.where(mirror, on_grid.flip(2), on_grid).flatten(1, 2)
        return outputs

    def _head(self, number: int) -> Head:
        return self.heads[number]  # type: ignore[return-value]

    def _prompts(self, head_number: int, items: np.ndarray) -> list[str | None]:
        """Returns the prompt of each of these items of the head's task, or None where one has none."""
        all_items = self.calibrations[head_number].task.items
        return [all_items.prompts[index] if index >= 0 else None for index in all_items.prompt[items]]

    def _autocast(self) -> torch.autocast:
        """Returns the context in which the encoder runs in `compute_dtype`. It does nothing for float32."""
        is_mixed = self._compute_dtype != torch.float32
        return torch.autocast(self.encoder.device.type, self._compute_dtype if is_mixed else None, enabled=is_mixed)

    def _to_device(self, values: np.ndarray) -> torch.Tensor:
        """Copies an array to the device. A GPU gets it from pinned memory, or the copy would wait for queued work."""
        tensor = torch.from_numpy(np.ascontiguousarray(values))
        device = self.encoder.device
        if device.type == "cuda":
            return tensor.pin_memory().to(device, non_blocking=True)
        return tensor.to(device)


@torch.no_grad()
def default_learning_rate(encoder: nn.Module) -> float:
    """Returns a fixed rate for a transformer, and for a convolutional encoder one in step with its unfrozen weights.

    AdamW moves each weight by about the rate, and a convolution's weights may be ten times a transformer's. The rate is
    rounded to one digit, so that every rank and device gets the same.
    """
    weights = [
        parameter
        for parameter in encoder.parameters()
        if parameter.requires_grad and parameter.ndim > 1 and parameter.any()  # half of a new LoRA adapter is zero
    ]
    convolution_count = sum(weight.ndim == 4 for weight in weights)
    if convolution_count < 2:  # a transformer has one, which cuts the patches
        return _TRANSFORMER_LEARNING_RATE
    typical_size = np.median([float(weight.square().mean().sqrt()) for weight in weights])
    return float(f"{_LEARNING_RATE_PER_WEIGHT_SIZE * typical_size:.0e}")


def _is_decayed(name: str, parameter: torch.Tensor) -> bool:
    """Whether weight decay applies: to matrices and kernels, but not to norms, biases, calibrations or logit scales."""
    if name.startswith("link_values."):
        return False
    if name.startswith("heads."):
        return parameter.ndim > 1  # a head with one output has a matrix of one row
    return parameter.squeeze().ndim > 1


@torch.no_grad()
def _extract_logit_scale(head: Head) -> torch.Tensor:
    """Returns [1]: the logarithm of the head's factor on the cosine of image and prompt, clamped to its bounds.

    What the clamping takes from the factor goes into the head's weights, in place, so that no score changes.
    """
    if not head.features.uses_prompts:
        return torch.zeros(1)
    column = head.features.layout.blocks[COSINE]
    logit_scale = head.features.scale[column].log().clamp(0, _MAX_LOGIT_SCALE)
    input_layers = [head.linear, *(head.network[:1] if head.network else ())]
    for layer in input_layers:
        layer.weight[:, column] *= head.features.scale[column] / logit_scale.exp()
    return logit_scale
