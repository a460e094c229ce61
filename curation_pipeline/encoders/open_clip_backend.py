"""`open_clip:` with `<arch>/<tag>`, `<arch>/<file>`, `<arch>/random`, `hf-hub:<repo>` or `local-dir:<folder>`."""

import json
import pickle
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import open_clip
import safetensors.torch
import torch

from curation_pipeline.core.errors import EncoderError, did_you_mean
from curation_pipeline.encoders.base import Encoder, MapLayout, spread_blocks
from curation_pipeline.encoders.preprocessing import Preprocessing
from curation_pipeline.encoders.spec import WEIGHT_FILE_ENDINGS

_RESNET_STAGES = 5


class OpenClipEncoder(Encoder):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.architecture, tag = (name, "") if name.startswith(("hf-hub:", "local-dir:")) else _split(name)
        self.untrained = tag == "random"
        self.model = _random_model(self.architecture) if self.untrained else _trained_model(self.architecture, tag)
        config = self.model.visual.preprocess_cfg
        size = (config["size"],) * 2 if isinstance(config["size"], int) else config["size"]
        self.preprocessing = Preprocessing(
            resize=size,
            crop=size,
            fit=config["resize_mode"],
            interpolation="bilinear" if config["interpolation"] == "bilinear" else "bicubic",
            mean=config["mean"],
            std=config["std"],
            fill=(config["fill_color"],) * 3,
        )
        quick_gelu = any("QuickGELU" in type(module).__name__ for module in self.model.modules())
        self.variant = "quick_gelu" if quick_gelu else ""
        self.blocks = spread_blocks(_depth(self.model.visual))
        blank = torch.zeros(1, 3, *size)
        self.layout = MapLayout(lambda format: self.eval()._forward(blank, format)["image_intermediates"])

    def run_image_tower(self, normalised: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor]]:
        output = self._forward(normalised, self.layout.format)
        return output["image_features"], self.layout.maps(output["image_intermediates"])

    def run_early_blocks(self, normalised: torch.Tensor, count: int) -> list[torch.Tensor]:
        options = {"output_fmt": self.layout.format, "stop_early": True, "intermediates_only": True}
        output = self.model.visual.forward_intermediates(normalised, indices=self.blocks[:count], **options)
        return self.layout.maps(output["image_intermediates"])

    def _forward(self, normalised: torch.Tensor, format: str) -> dict[str, Any]:
        return self.model.visual.forward_intermediates(normalised, indices=self.blocks, output_fmt=format)

    def logit_scale(self) -> float:
        return float(self.model.logit_scale.exp())

    @cached_property
    def tokenizer(self) -> Any:
        return open_clip.get_tokenizer(self.architecture)

    def tokenize(self, prompts: Sequence[str]) -> dict[str, torch.Tensor]:
        return {"input_ids": self.tokenizer(list(prompts))}

    def cut_short(self, prompts: Sequence[str]) -> list[bool]:
        longer = self.tokenizer(list(prompts), context_length=self.tokenizer.context_length + 1)
        return (longer[:, :-1] != self.tokenizer(list(prompts))).any(dim=1).tolist()

    def run_text_tower(self, tokens: dict[str, torch.Tensor]) -> torch.Tensor:
        return self.model.encode_text(tokens["input_ids"], normalize=False)


def _split(name: str) -> tuple[str, str]:
    architecture, _, tag = name.partition("/")
    if architecture not in open_clip.list_models():
        raise EncoderError(
            f"there is no architecture '{architecture}'. {did_you_mean(architecture, open_clip.list_models())}"
        )
    tags = [*open_clip.list_pretrained_tags_by_model(architecture), "random"]
    if tag not in tags and not _is_file(tag):
        raise EncoderError(f"{architecture} has no pretrained tag '{tag}'. {did_you_mean(tag, tags)}")
    return architecture, tag


def _random_model(architecture: str) -> Any:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return open_clip.create_model(architecture, pretrained_text=False)


def _is_file(tag: str) -> bool:
    return tag.lower().endswith(WEIGHT_FILE_ENDINGS)


def _from_file(architecture: str, file: str) -> Any:
    """A file does not say how images are prepared, so it gets what all of the architecture's own weights agree on."""
    tags = open_clip.list_pretrained_tags_by_model(architecture)
    settings = [open_clip.get_pretrained_cfg(architecture, tag) for tag in tags]
    agreed = {
        key: settings[0][key]
        for key in ("mean", "std", "interpolation", "resize_mode")
        if settings and all(key in own and own[key] == settings[0].get(key) for own in settings)
    }
    try:
        return open_clip.create_model(architecture, file, force_preprocess_cfg=agreed, require_pretrained=True)
    except pickle.UnpicklingError:
        raise EncoderError("its file holds more than tensors. Save the model's state dict alone") from None


def _trained_model(architecture: str, tag: str) -> Any:
    if _is_file(tag):
        return _from_file(architecture, tag)
    # Left alone, open_clip runs OpenAI's weights under plain GELU, and goes on with random weights if none are found.
    quick_gelu = bool(tag) and open_clip.get_pretrained_cfg(architecture, tag).get("quick_gelu", False)
    return open_clip.create_model(architecture, tag or None, force_quick_gelu=quick_gelu, require_pretrained=True)


def _depth(visual: Any) -> int:
    if hasattr(visual, "trunk"):
        return len(visual.trunk.feature_info)
    return len(visual.transformer.resblocks) if hasattr(visual, "transformer") else _RESNET_STAGES


def save_in_open_clip_layout(encoder: Encoder, folder: Path) -> None:
    """A folder that `open_clip.create_model("local-dir:<folder>")` loads."""
    if not isinstance(encoder, OpenClipEncoder):
        raise EncoderError(f"'{encoder.info.name}' is not an open_clip encoder, so it has no open_clip layout.")
    model = open_clip.get_model_config(encoder.architecture) | ({"quick_gelu": True} if encoder.variant else {})
    config = {"model_cfg": model, "preprocess_cfg": encoder.model.visual.preprocess_cfg}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "open_clip_config.json").write_text(json.dumps(config, indent=1))
    weights = {name: tensor.cpu().contiguous() for name, tensor in encoder.model.state_dict().items()}
    (folder / "open_clip_model.safetensors").write_bytes(safetensors.torch.save(weights))
    if hasattr(encoder.tokenizer, "save_pretrained"):
        encoder.tokenizer.save_pretrained(folder)
