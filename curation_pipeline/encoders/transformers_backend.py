"""The back end for Hugging Face's transformers: SigLIP, CLIP, DINOv2 and vision transformers like them.

The names are `hf:<folder>`, `hf:<repo>` and `hf:<repo>@<revision>`.

A *tapped* block is one of the up to twelve blocks of the image tower whose output, a *map* of features, is kept. Images
come in as `normalised` floats [n, 3, height, width].
"""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image

from curation_pipeline.encoders.base import Encoder, spread_blocks
from curation_pipeline.encoders.preprocessing import Preprocessing
from curation_pipeline.errors import EncoderError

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
        """Loads the model, its tokenizer and its image settings. `name` is the part after `hf:`."""
        super().__init__()
        with _without_loading_messages():
            name, self.revision = _resolve_commit(name)
            source = {"pretrained_model_name_or_path": name, "revision": self.revision, "trust_remote_code": False}
            self.model, loading_report = transformers.AutoModel.from_pretrained(
                **source, dtype=torch.float32, output_loading_info=True
            )
            self.has_text_tower = hasattr(self.model, "get_text_features")
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(**source) if self.has_text_tower else None
            image_processor = transformers.AutoImageProcessor.from_pretrained(**source, backend="pil")
            self.preprocessing = _preprocessing(image_processor)
        self.lowers_prompts = self.tokenizer is not None and _ignores_its_lower_case_setting(self.tokenizer)

        missing_weights = sorted(loading_report["missing_keys"])
        if missing_weights and all(key.startswith("pooler.") for key in missing_weights):
            self.model.pooler = None  # a classifier's checkpoint has none, and a random one would change on each load
        elif missing_weights:
            raise EncoderError(f"its checkpoint lacks {len(missing_weights)} weights, such as {missing_weights[0]}")

        vision_config = getattr(self.model.config, "vision_config", self.model.config)
        if not isinstance(getattr(vision_config, "patch_size", None), int):
            raise EncoderError("it is not a vision transformer. For other architectures use 'timm:<name>'")
        self.grid = [side // vision_config.patch_size for side in self.preprocessing.crop]
        self.depth = vision_config.num_hidden_layers
        self.blocks = spread_blocks(self.depth)
        self.variant = str(getattr(vision_config, "hidden_act", ""))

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
        return self.model.config.text_config.max_position_embeddings

    def _run_tokenizer(self, prompts: Sequence[str], max_length: int, **options: Any) -> Any:
        assert self.tokenizer is not None
        texts = [prompt.lower() if self.lowers_prompts else prompt for prompt in prompts]
        with _TOKENIZER_LOCK:
            return self.tokenizer(texts, max_length=max_length, truncation=True, **options)


def _resolve_commit(name: str) -> tuple[str, str | None]:
    """Returns the repository, and the commit that its branch or tag stands for now. A folder has no commit."""
    if Path(name).is_dir():
        return name, None
    repository, _, revision = name.partition("@")
    config_path = transformers.utils.cached_file(repository, "config.json", revision=revision or None)
    if config_path is None:
        raise EncoderError("it has no config.json")
    return repository, Path(config_path).parent.name  # the Hub's cache keeps each commit in a folder of its name


def _ignores_its_lower_case_setting(tokenizer: Any) -> bool:
    """Whether the tokenizer's settings ask for lower case and it keeps capitals anyway, as SigLIP 2's does."""
    asks_for_lower_case = bool(tokenizer.init_kwargs.get("do_lower_case"))
    return asks_for_lower_case and tokenizer.tokenize("A") != tokenizer.tokenize("a")


def _preprocessing(processor: Any) -> Preprocessing:
    """Returns the resize, crop and normalisation of an image processor. Raises EncoderError if its size varies."""
    size = processor.size
    if size is None or not (size.shortest_edge or size.height) or getattr(processor, "crop_pct", None):
        raise EncoderError(f"{type(processor).__name__} does not give images one fixed size")
    resize = (size.shortest_edge, size.shortest_edge) if size.shortest_edge else (size.height, size.width)
    does_crop = getattr(processor, "do_center_crop", False)
    return Preprocessing(
        resize=resize,
        crop=(processor.crop_size.height, processor.crop_size.width) if does_crop else resize,
        fit="shortest" if size.shortest_edge else "squash",
        interpolation=Image.Resampling(processor.resample).name.lower(),
        mean=processor.image_mean if processor.do_normalize else (0, 0, 0),
        std=processor.image_std if processor.do_normalize else (1, 1, 1),
        round_crop_down=True,
    )


@contextmanager
def _without_loading_messages() -> Iterator[None]:
    """Silences transformers' warnings, and its progress bars unless they go to a terminal.

    Loading warns about harmless things. What matters, missing weights, is checked by the caller.
    """
    verbosity = transformers.logging.get_verbosity()
    hides_bars = transformers.logging.is_progress_bar_enabled() and not sys.stderr.isatty()
    transformers.logging.set_verbosity_error()
    if hides_bars:
        transformers.logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)
        if hides_bars:
            transformers.logging.enable_progress_bar()
