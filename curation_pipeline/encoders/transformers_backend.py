"""The back end for Hugging Face's transformers: SigLIP, CLIP, DINOv2 and vision transformers like them.

The names are `hf:<folder>`, `hf:<repo>` and `hf:<repo>@<revision>`.

A *tapped* block is one of the up to twelve blocks of the image tower whose output, a *map* of features, is kept. Images
come in as `normalised` floats [n, 3, height, width].
"""

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import Any

import torch

from curation_pipeline.encoders.base import Encoder, spread_blocks
from curation_pipeline.encoders.siglip import is_siglip, load_siglip
from curation_pipeline.encoders.transformers_files import ModelFiles
from curation_pipeline.errors import EncoderError

_WEIGHTS_FILE = "model.safetensors"
_TOKENIZER_SETTINGS_FILE = "tokenizer_config.json"

# A call sets the tokenizer's padding and truncation, and trainers ask for rewards from a pool of threads.
_TOKENIZER_LOCK = threading.Lock()


class _StopForward(Exception):
    """Raised from a hook to leave a tower early, for which transformers has no option."""


class TransformersEncoder(Encoder):
    """A vision transformer from transformers, with its text tower if it has one.

    Attributes:
        grid: The rows and columns of patches.
        depth: The number of blocks in the image tower.
        blocks: The indices of the blocks that are tapped.
    """

    def __init__(self, name: str) -> None:
        """Loads the model and its image settings. `name` is the part after `hf:`."""
        super().__init__()
        self._files = ModelFiles.find(name)
        self.revision = self._files.commit
        stamp_before_loading = self._files.stamp()
        self.preprocessing = self._files.preprocessing()
        self._config = self._files.config()

        vision_config = self._config.get("vision_config", self._config)
        if not all(isinstance(vision_config.get(key), int) for key in ("patch_size", "num_hidden_layers")):
            raise EncoderError("it is not a plain vision transformer. For other architectures use 'timm:<name>'")
        self.grid = [side // vision_config["patch_size"] for side in self.preprocessing.crop]
        self.depth = vision_config["num_hidden_layers"]
        self.blocks = spread_blocks(self.depth)
        self.variant = str(vision_config.get("hidden_act", ""))

        self.model: Any = _load_model(self._files, self._config)
        self.has_text_tower = hasattr(self.model, "get_text_features")
        # A folder may change or go before the first prompt comes. A commit stays, once it has been downloaded.
        tokenizer_can_wait = self.revision and (self._files.folder / _TOKENIZER_SETTINGS_FILE).is_file()
        if not tokenizer_can_wait:
            _ = self.tokenizer
        # Loading a commit may have added files to its folder, but has changed none.
        self.source_stamp = self._files.stamp() if self.revision else stamp_before_loading

    @cached_property
    def tokenizer(self) -> Any:
        """transformers' tokenizer, or None without a text tower. Importing it takes a second, so it is put off."""
        if not self.has_text_tower:
            return None
        was_loaded_before = hasattr(self, "info")  # by the process whose result `identify` has reused
        return self._files.load_tokenizer(is_on_disk=was_loaded_before)

    @cached_property
    def lowers_prompts(self) -> bool:  # type: ignore[override]
        """Whether prompts are put in lower case here, because the tokenizer should do that and does not."""
        return self.tokenizer is not None and _ignores_its_lower_case_setting(self.tokenizer)

    def run_image_tower(self, normalised: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """Returns the pooled vectors [n, width], and each tapped block's map [n, rows, columns, channels].

        For a model without a pooler, the class token is the pooled vector.
        """
        output = self._image_tower()(pixel_values=normalised, output_hidden_states=True)
        pooled = getattr(output, "image_embeds", getattr(output, "pooler_output", None))
        # Hidden state 0 is the input to the first block.
        feature_maps = [self._patches_on_grid(output.hidden_states[block + 1]) for block in self.blocks]
        if pooled is None:
            pooled = output.last_hidden_state[:, 0]
        return pooled, feature_maps

    def run_early_blocks(self, normalised: torch.Tensor, count: int) -> list[torch.Tensor]:
        """Returns the maps of the first `count` tapped blocks. Hooks collect them, and the last one stops the model."""
        block_list = self._find_block_list()
        if block_list is None or torch.compiler.is_compiling():  # a graph drops the unused blocks by itself
            return super().run_early_blocks(normalised, count)
        feature_maps: list[torch.Tensor] = []
        calling_thread = threading.get_ident()

        def collect_output(_block: torch.nn.Module, _inputs: object, output: Any) -> None:
            if threading.get_ident() != calling_thread:  # other threads may be running the same blocks
                return
            tokens = output[0] if isinstance(output, tuple) else output
            feature_maps.append(self._patches_on_grid(tokens))
            if len(feature_maps) == count:
                raise _StopForward

        with ExitStack() as hooks, suppress(_StopForward):
            for block in self.blocks[:count]:
                hooks.enter_context(block_list[block].register_forward_hook(collect_output))
            self._image_tower()(pixel_values=normalised)
        return feature_maps

    def _image_tower(self) -> Callable[..., Any]:
        """Returns what to call with `pixel_values` to run the image tower alone."""
        return self.model.get_image_features if self.has_text_tower else self.model

    def _find_block_list(self) -> torch.nn.ModuleList | None:
        """Returns the image tower's list of blocks. Its name differs between models, so it is known by its length."""
        for module in getattr(self.model, "vision_model", self.model).modules():
            if isinstance(module, torch.nn.ModuleList) and len(module) == self.depth:
                return module
        return None

    def _patches_on_grid(self, tokens: torch.Tensor) -> torch.Tensor:
        """Returns [n, rows, columns, channels] from [n, tokens, channels], less the class and register tokens."""
        rows, columns = self.grid
        return tokens[:, -rows * columns :].unflatten(1, self.grid)

    def logit_scale(self) -> float | None:
        """Returns the learned factor from a cosine of image and text to a logit, or None without a text tower."""
        return float(self.model.logit_scale.exp()) if self.has_text_tower else None

    def tokenize(self, prompts: Sequence[str]) -> dict[str, torch.Tensor]:
        """Returns the text tower's inputs by name, each [n, context length], padded or cut to that length."""
        # SigLIP pools its last position, so padding to the longest would make a vector depend on its batch.
        return dict(self._run_tokenizer(prompts, self._context_length, padding="max_length", return_tensors="pt"))

    def cut_short(self, prompts: Sequence[str]) -> list[bool]:
        """Returns whether each prompt has more tokens than the text tower takes."""
        token_ids = self._run_tokenizer(prompts, self._context_length + 1)["input_ids"]
        return [len(ids) > self._context_length for ids in token_ids]

    def run_text_tower(self, tokens: dict[str, torch.Tensor]) -> torch.Tensor:
        """Returns the text vectors [n, width], not normalised."""
        return self.model.get_text_features(**tokens).pooler_output

    @property
    def _context_length(self) -> int:
        return self._config["text_config"]["max_position_embeddings"]

    def _run_tokenizer(self, prompts: Sequence[str], max_length: int, **options: Any) -> Any:
        assert self.tokenizer is not None
        texts = [prompt.lower() if self.lowers_prompts else prompt for prompt in prompts]
        with _TOKENIZER_LOCK:
            return self.tokenizer(texts, max_length=max_length, truncation=True, **options)


def _load_model(files: ModelFiles, config: dict[str, Any]) -> torch.nn.Module:
    """Returns the model in float32: from `siglip`, which loads far sooner, or else from transformers."""
    weights_file = files.fetch(_WEIGHTS_FILE) if is_siglip(config) else None
    siglip = load_siglip(config, weights_file) if weights_file else None
    return siglip or files.load_model()


def _ignores_its_lower_case_setting(tokenizer: Any) -> bool:
    """Whether the tokenizer's settings ask for lower case and it keeps capitals anyway, as SigLIP 2's does."""
    asks_for_lower_case = bool(tokenizer.init_kwargs.get("do_lower_case"))
    return asks_for_lower_case and tokenizer.tokenize("A") != tokenizer.tokenize("a")
