"""The back end for open_clip's models.

After `open_clip:` comes `<arch>/<tag>`, `<arch>/<file>`, `<arch>/random`, `hf-hub:<repo>` or `local-dir:<folder>`.

A *tapped* block is one of the up to twelve blocks of the image tower whose output, a *map* of features, is kept. Images
come in as `normalised` floats [n, 3, height, width].
"""

import json
import pickle
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import open_clip
import safetensors.torch
import torch

from curation_pipeline.encoders.base import Encoder, MapLayout, spread_blocks
from curation_pipeline.encoders.preprocessing import Preprocessing
from curation_pipeline.encoders.spec import WEIGHT_FILE_ENDINGS
from curation_pipeline.errors import EncoderError, did_you_mean

_RESNET_STAGES = 5


class OpenClipEncoder(Encoder):
    """An open_clip model. It always has a text tower."""

    def __init__(self, name: str) -> None:
        """Loads the model. `name` is the part after `open_clip:`."""
        super().__init__()
        self.architecture, tag = _split_name(name)
        self.untrained = tag == "random"
        self.model = _random_model(self.architecture) if self.untrained else _trained_model(self.architecture, tag)
        self.preprocessing = _preprocessing(self.model.visual.preprocess_cfg)
        uses_quick_gelu = any("QuickGELU" in type(module).__name__ for module in self.model.modules())
        self.variant = "quick_gelu" if uses_quick_gelu else ""
        self.blocks = spread_blocks(_block_count(self.model.visual))
        self.eval()  # before the trial run, which must not move a batch norm's statistics
        blank = torch.zeros(1, 3, *self.preprocessing.crop)
        self.layout = MapLayout(lambda output_format: self._forward(blank, output_format)["image_intermediates"])

    def run_image_tower(self, normalised: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """Returns the pooled vectors [n, width], and each tapped block's map [n, rows, columns, channels]."""
        output = self._forward(normalised, self.layout.format)
        return output["image_features"], self.layout.maps(output["image_intermediates"])

    def run_early_blocks(self, normalised: torch.Tensor, count: int) -> list[torch.Tensor]:
        """Returns the maps of the first `count` tapped blocks, without running the later ones."""
        output = self.model.visual.forward_intermediates(
            normalised,
            indices=self.blocks[:count],
            output_fmt=self.layout.format,
            stop_early=True,
            intermediates_only=True,
        )
        return self.layout.maps(output["image_intermediates"])

    def _forward(self, normalised: torch.Tensor, output_format: str) -> dict[str, Any]:
        """Returns the pooled "image_features", and the tapped blocks' "image_intermediates" as "NCHW" or "NLC"."""
        return self.model.visual.forward_intermediates(normalised, indices=self.blocks, output_fmt=output_format)

    def logit_scale(self) -> float:
        """Returns the learned factor from a cosine of image and text to a logit."""
        return float(self.model.logit_scale.exp())

    @cached_property
    def tokenizer(self) -> Any:
        """open_clip's tokenizer for this architecture."""
        return open_clip.get_tokenizer(self.architecture)

    def tokenize(self, prompts: Sequence[str]) -> dict[str, torch.Tensor]:
        """Returns `input_ids` [n, context length], padded or cut to that length."""
        return {"input_ids": self.tokenizer(list(prompts))}

    def cut_short(self, prompts: Sequence[str]) -> list[bool]:
        """Returns whether each prompt is too long, which shows in its tokens changing when one more is allowed."""
        with_one_more = self.tokenizer(list(prompts), context_length=self.tokenizer.context_length + 1)
        as_read = self.tokenizer(list(prompts))
        return (with_one_more[:, :-1] != as_read).any(dim=1).tolist()

    def run_text_tower(self, tokens: dict[str, torch.Tensor]) -> torch.Tensor:
        """Returns the text vectors [n, width], not normalised."""
        return self.model.encode_text(tokens["input_ids"], normalize=False)


def save_in_open_clip_layout(encoder: Encoder, folder: Path) -> None:
    """Writes the encoder's settings and weights to a folder that `open_clip.create_model("local-dir:...")` loads.

    Raises EncoderError for an encoder of another back end.
    """
    if not isinstance(encoder, OpenClipEncoder):
        raise EncoderError(f"'{encoder.info.name}' is not an open_clip encoder, so it has no open_clip layout.")
    model_config = dict(open_clip.get_model_config(encoder.architecture))
    if encoder.variant:
        model_config["quick_gelu"] = True
    config = {"model_cfg": model_config, "preprocess_cfg": encoder.model.visual.preprocess_cfg}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "open_clip_config.json").write_text(json.dumps(config, indent=1), encoding="utf-8")
    weights = {name: tensor.cpu().contiguous() for name, tensor in encoder.model.state_dict().items()}
    (folder / "open_clip_model.safetensors").write_bytes(safetensors.torch.save(weights))
    if hasattr(encoder.tokenizer, "save_pretrained"):
        encoder.tokenizer.save_pretrained(folder)


def _split_name(name: str) -> tuple[str, str]:
    """Returns the architecture, and the tag or file of its weights. A repository or a folder has no tag.

    Raises EncoderError if open_clip does not know the architecture or the tag.
    """
    if name.startswith(("hf-hub:", "local-dir:")):
        return name, ""
    architecture, _, tag = name.partition("/")
    architectures = open_clip.list_models()
    if architecture not in architectures:
        raise EncoderError(f"there is no architecture '{architecture}'. {did_you_mean(architecture, architectures)}")
    tags = [*open_clip.list_pretrained_tags_by_model(architecture), "random"]
    if tag not in tags and not _is_weight_file(tag):
        raise EncoderError(f"{architecture} has no pretrained tag '{tag}'. {did_you_mean(tag, tags)}")
    return architecture, tag


def _is_weight_file(tag: str) -> bool:
    return tag.lower().endswith(WEIGHT_FILE_ENDINGS)


def _random_model(architecture: str) -> Any:
    """Returns the model with random weights that are the same each time. The caller's random state is untouched."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return open_clip.create_model(architecture, pretrained_text=False)


def _trained_model(architecture: str, tag: str) -> Any:
    """Returns the model with the weights of a tag or a file. With an empty tag, `architecture` says where they are."""
    if _is_weight_file(tag):
        return _model_from_file(architecture, tag)
    # Left alone, open_clip runs OpenAI's weights under plain GELU, and goes on with random weights if none are found.
    quick_gelu = bool(tag) and open_clip.get_pretrained_cfg(architecture, tag).get("quick_gelu", False)
    return open_clip.create_model(architecture, tag or None, force_quick_gelu=quick_gelu, require_pretrained=True)


def _model_from_file(architecture: str, file: str) -> Any:
    """Returns the model with the weights of a file.

    A file does not say how images are prepared, so it gets what all the architecture's published weights agree on.
    """
    tags = open_clip.list_pretrained_tags_by_model(architecture)
    configs = [open_clip.get_pretrained_cfg(architecture, tag) for tag in tags]
    agreed = {}
    for key in ("mean", "std", "interpolation", "resize_mode"):
        if configs and all(key in config and config[key] == configs[0].get(key) for config in configs):
            agreed[key] = configs[0][key]
    try:
        return open_clip.create_model(architecture, file, force_preprocess_cfg=agreed, require_pretrained=True)
    except pickle.UnpicklingError:
        raise EncoderError("its file holds more than tensors. Save the model's state dict alone") from None


def _preprocessing(config: dict[str, Any]) -> Preprocessing:
    """Translates open_clip's `preprocess_cfg`."""
    size = config["size"]
    if isinstance(size, int):
        size = (size, size)
    return Preprocessing(
        resize=size,
        crop=size,
        fit=config["resize_mode"],
        interpolation="bilinear" if config["interpolation"] == "bilinear" else "bicubic",
        mean=config["mean"],
        std=config["std"],
        fill=(config["fill_color"],) * 3,
    )


def _block_count(image_tower: Any) -> int:
    """Returns the number of blocks of any of open_clip's three kinds of tower: timm's, a transformer, or a ResNet."""
    if hasattr(image_tower, "trunk"):
        return len(image_tower.trunk.feature_info)
    if hasattr(image_tower, "transformer"):
        return len(image_tower.transformer.resblocks)
    return _RESNET_STAGES
