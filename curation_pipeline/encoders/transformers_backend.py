"""`hf:<repo or folder>`: SigLIP, CLIP, DINOv2 and vision transformers laid out like them."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from PIL import Image

from curation_pipeline.encoders.base import Encoder, spread_blocks
from curation_pipeline.encoders.preprocessing import Preprocessing
from curation_pipeline.errors import EncoderError


class TransformersEncoder(Encoder):
    def __init__(self, name: str) -> None:
        super().__init__()
        with _quiet():
            self.model, loading = transformers.AutoModel.from_pretrained(
                name, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
            )
            self.dual = hasattr(self.model, "get_text_features")
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(name) if self.dual else None
            self.preprocessing = _preprocessing(transformers.AutoImageProcessor.from_pretrained(name, backend="pil"))
        missing = sorted(loading["missing_keys"])
        if missing and all(key.startswith("pooler.") for key in missing):
            self.model.pooler = None  # a classifier's checkpoint has none, and a random one would change on each load
        elif missing:
            raise EncoderError(f"its checkpoint lacks {len(missing)} weights, such as {missing[0]}")
        vision = getattr(self.model.config, "vision_config", self.model.config)
        if not isinstance(getattr(vision, "patch_size", None), int):
            raise EncoderError("it is not a vision transformer. For other architectures use 'timm:<name>'")
        self.grid = [side // vision.patch_size for side in self.preprocessing.crop]
        self.blocks = spread_blocks(vision.num_hidden_layers)
        self.variant = str(getattr(vision, "hidden_act", ""))

    def run_image_tower(self, normalised: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor]]:
        tower = self.model.get_image_features if self.dual else self.model
        output = tower(pixel_values=normalised, output_hidden_states=True)
        pooled = getattr(output, "image_embeds", getattr(output, "pooler_output", None))
        # Class and register tokens come first; hidden state 0 is the input to the first block.
        patches = self.grid[0] * self.grid[1]
        maps = [output.hidden_states[block + 1][:, -patches:].unflatten(1, self.grid) for block in self.blocks]
        return output.last_hidden_state[:, 0] if pooled is None else pooled, maps

    def logit_scale(self) -> float | None:
        return float(self.model.logit_scale.exp()) if self.dual else None

    def tokenize(self, prompts: Sequence[str]) -> dict[str, torch.Tensor]:
        # SigLIP pools its last position, so padding to the longest would make a vector depend on its batch.
        return dict(self._tokens(prompts, self._context, padding="max_length", return_tensors="pt"))

    def cut_short(self, prompts: Sequence[str]) -> list[bool]:
        return [len(ids) > self._context for ids in self._tokens(prompts, self._context + 1)["input_ids"]]

    def run_text_tower(self, tokens: dict[str, torch.Tensor]) -> torch.Tensor:
        return self.model.get_text_features(**tokens).pooler_output

    @property
    def _context(self) -> int:
        return self.model.config.text_config.max_position_embeddings

    def _tokens(self, prompts: Sequence[str], length: int, **options: Any) -> Any:
        assert self.tokenizer is not None
        return self.tokenizer(list(prompts), max_length=length, truncation=True, **options)


def _preprocessing(processor: Any) -> Preprocessing:
    size = processor.size
    if size is None or not (size.shortest_edge or size.height) or getattr(processor, "crop_pct", None):
        raise EncoderError(f"{type(processor).__name__} does not give images one fixed size")
    resize = (size.shortest_edge,) * 2 if size.shortest_edge else (size.height, size.width)
    crops = getattr(processor, "do_center_crop", False)
    return Preprocessing(
        resize=resize,
        crop=(processor.crop_size.height, processor.crop_size.width) if crops else resize,
        fit="shortest" if size.shortest_edge else "squash",
        interpolation=Image.Resampling(processor.resample).name.lower(),
        mean=processor.image_mean if processor.do_normalize else (0, 0, 0),
        std=processor.image_std if processor.do_normalize else (1, 1, 1),
        round_crop_down=True,
    )


@contextmanager
def _quiet() -> Iterator[None]:
    """Loading warns about harmless things. What matters, missing weights, is checked by the caller."""
    verbosity = transformers.logging.get_verbosity()
    bars = transformers.logging.is_progress_bar_enabled() and not sys.stderr.isatty()
    transformers.logging.set_verbosity_error()
    if bars:
        transformers.logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)
        if bars:
            transformers.logging.enable_progress_bar()
