"""`hf:<folder>`, `hf:<repo>` and `hf:<repo>@<revision>`: SigLIP, CLIP, DINOv2 and vision transformers like them."""

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image

from curation_pipeline.core.errors import EncoderError
from curation_pipeline.encoders.base import Encoder, spread_blocks
from curation_pipeline.encoders.preprocessing import Preprocessing

# A call sets the tokenizer's padding and truncation, and trainers ask for rewards from a pool of threads.
_TOKENIZING = threading.Lock()


class _FarEnough(Exception):
    """Leaves a tower early, for which transformers has no option."""


class TransformersEncoder(Encoder):
    def __init__(self, name: str) -> None:
        super().__init__()
        with _quiet():
            name, self.revision = _at_one_commit(name)
            source = {"pretrained_model_name_or_path": name, "revision": self.revision, "trust_remote_code": False}
            self.model, loading = transformers.AutoModel.from_pretrained(
                **source, dtype=torch.float32, output_loading_info=True
            )
            self.dual = hasattr(self.model, "get_text_features")
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(**source) if self.dual else None
            self.preprocessing = _preprocessing(
                transformers.AutoImageProcessor.from_pretrained(**source, backend="pil")
            )
        self.lowers_prompts = self.tokenizer is not None and _leaves_lowering_to_us(self.tokenizer)
        missing = sorted(loading["missing_keys"])
        if missing and all(key.startswith("pooler.") for key in missing):
            self.model.pooler = None  # a classifier's checkpoint has none, and a random one would change on each load
        elif missing:
            raise EncoderError(f"its checkpoint lacks {len(missing)} weights, such as {missing[0]}")
        vision = getattr(self.model.config, "vision_config", self.model.config)
        if not isinstance(getattr(vision, "patch_size", None), int):
            raise EncoderError("it is not a vision transformer. For other architectures use 'timm:<name>'")
        self.grid = [side // vision.patch_size for side in self.preprocessing.crop]
        self.depth, self.blocks = vision.num_hidden_layers, spread_blocks(vision.num_hidden_layers)
        self.variant = str(getattr(vision, "hidden_act", ""))

    def run_image_tower(self, normalised: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor]]:
        tower = self.model.get_image_features if self.dual else self.model
        output = tower(pixel_values=normalised, output_hidden_states=True)
        pooled = getattr(output, "image_embeds", getattr(output, "pooler_output", None))
        # Hidden state 0 is the input to the first block.
        maps = [self._on_grid(output.hidden_states[block + 1]) for block in self.blocks]
        return output.last_hidden_state[:, 0] if pooled is None else pooled, maps

    def run_early_blocks(self, normalised: torch.Tensor, count: int) -> list[torch.Tensor]:
        modules = getattr(self.model, "vision_model", self.model).modules()
        stack = next((own for own in modules if isinstance(own, torch.nn.ModuleList) and len(own) == self.depth), None)
        if stack is None or torch.compiler.is_compiling():  # a graph drops the unused blocks by itself
            return super().run_early_blocks(normalised, count)
        maps, thread = list[torch.Tensor](), threading.get_ident()

        def keep(_: torch.nn.Module, __: object, output: Any) -> None:
            if threading.get_ident() == thread:  # others may be running the same blocks
                maps.append(self._on_grid(output[0] if isinstance(output, tuple) else output))
                if len(maps) == count:
                    raise _FarEnough

        with ExitStack() as hooks, suppress(_FarEnough):
            for block in self.blocks[:count]:
                hooks.enter_context(stack[block].register_forward_hook(keep))
            (self.model.get_image_features if self.dual else self.model)(pixel_values=normalised)
        return maps

    def _on_grid(self, tokens: torch.Tensor) -> torch.Tensor:
        """Class and register tokens come first, and are left out."""
        return tokens[:, -self.grid[0] * self.grid[1] :].unflatten(1, self.grid)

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
        texts = [prompt.lower() if self.lowers_prompts else prompt for prompt in prompts]
        with _TOKENIZING:
            return self.tokenizer(texts, max_length=length, truncation=True, **options)


def _at_one_commit(name: str) -> tuple[str, str | None]:
    """The repository, and the commit that its branch or tag stands for now. A folder has none."""
    if Path(name).is_dir():
        return name, None
    repository, _, revision = name.partition("@")
    config = transformers.utils.cached_file(repository, "config.json", revision=revision or None)
    if config is None:
        raise EncoderError("it has no config.json")
    return repository, Path(config).parent.name  # the Hub's cache keeps each commit in a folder of its name


def _leaves_lowering_to_us(tokenizer: Any) -> bool:
    """SigLIP 2 was trained on lower case. Its tokenizer's settings say so, but the tokenizer pays them no heed."""
    return bool(tokenizer.init_kwargs.get("do_lower_case")) and tokenizer.tokenize("A") != tokenizer.tokenize("a")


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
