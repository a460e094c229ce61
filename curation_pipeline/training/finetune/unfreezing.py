"""Choosing which of an encoder's weights to train.

An encoder has an image *tower* and perhaps a text tower, each a stack of *blocks*, such as a transformer's layers.
Every library names those differently, so they are found by watching the encoder run.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from curation_pipeline.core.config.training import FinetuneSettings
from curation_pipeline.encoders.base import Encoder
from curation_pipeline.encoders.info import POOLED
from curation_pipeline.errors import ConfigError

_MODULE_LISTS = (nn.ModuleList, nn.Sequential)


class _Tower(NamedTuple):
    """A function that runs one tower on a dummy input, and how many of its last blocks are to be trained."""

    run: Callable[[], torch.Tensor]
    block_count: int


def unfreeze(encoder: Encoder, settings: FinetuneSettings, *, prompts: bool) -> Callable[[], None]:
    """Makes the last blocks of each tower trainable, in place, with all that follows them.

    With `lora_rank`, only new adapters within those blocks are trainable. The text tower counts only with `prompts`,
    which says that some score depends on the prompt. It raises ConfigError if there are neither prompts nor image
    blocks to train, or if a tower has no blocks.

    Returns:
        A function that gives the encoder back its own structure, with any adapters merged in.
    """
    blocks: list[nn.Module] = []
    parameters: list[nn.Parameter] = []
    adaptable_layers: list[nn.Module] = []
    for tower in _towers_to_train(encoder, settings, prompts=prompts):
        last_blocks = _modules_run_by(tower, _all_blocks(encoder))[-tower.block_count :]
        if not last_blocks:
            raise ConfigError(f"'{encoder.info.name}' is not built of blocks, so it cannot be fine-tuned.")
        blocks += last_blocks
        parameters += _parameters_from_block_on(encoder, last_blocks[0], tower)
        layers = [layer for block in last_blocks for layer in block.modules() if _can_take_adapter(layer)]
        adaptable_layers += _modules_run_by(tower, layers)

    merge_adapters = None
    if settings.lora_rank:
        merge_adapters = _add_adapters(encoder, adaptable_layers, settings.lora_rank)
    else:
        for parameter in parameters:
            parameter.requires_grad_()
    if settings.gradient_checkpointing:
        for block in blocks:
            block.forward = partial(checkpoint, block.forward, use_reentrant=False)

    def restore() -> None:
        for block in blocks:
            vars(block).pop("forward", None)  # which uncovers the class's own
        if merge_adapters:
            merge_adapters()

    return restore


def _towers_to_train(encoder: Encoder, settings: FinetuneSettings, *, prompts: bool) -> list[_Tower]:
    """Returns the towers of which any block is to be trained. The text tower counts only with `prompts`.

    It raises ConfigError if there are neither prompts nor image blocks to train.
    """
    if not prompts and not settings.image_blocks:
        raise ConfigError("train.finetune: only text blocks are unfrozen, but no score uses prompts. Set image_blocks.")
    towers = []
    if settings.image_blocks:
        black_image = torch.zeros(1, 3, *encoder.preprocessing.crop, device=encoder.device)
        towers.append(_Tower(lambda: encoder.encode_images(black_image, (POOLED,))[POOLED], settings.image_blocks))
    if prompts and settings.text_blocks:
        towers.append(_Tower(lambda: encoder.encode_prompts(["a photo"]), settings.text_blocks))
    return towers


def _all_blocks(encoder: nn.Module) -> list[nn.Module]:
    """Returns the members of lists of modules that are themselves made of several layers with weights.

    Where those nest, as a ResNet's stages hold its residual blocks, only the innermost count.
    """
    candidates = []
    for module in encoder.modules():
        if isinstance(module, _MODULE_LISTS):
            candidates += [member for member in module if _has_several_weighted_layers(member)]

    def holds_another(block: nn.Module) -> bool:
        return any(inner is not block and inner in candidates for inner in block.modules())

    return [block for block in candidates if not holds_another(block)]


def _has_several_weighted_layers(module: nn.Module) -> bool:
    if isinstance(module, _MODULE_LISTS):
        return False
    weighted_children = [child for child in module.children() if list(child.parameters())]
    return len(weighted_children) > 1


def _modules_run_by(tower: _Tower, modules: Sequence[nn.Module]) -> list[nn.Module]:
    """Returns those of the modules that the tower calls, in the order of their first calls."""
    called: list[nn.Module] = []
    with ExitStack() as hooks, torch.enable_grad():
        for module in modules:
            hooks.enter_context(module.register_forward_pre_hook(lambda module, _: called.append(module)))
        tower.run()
    return list(dict.fromkeys(called))


def _parameters_from_block_on(encoder: Encoder, block: nn.Module, tower: _Tower) -> list[nn.Parameter]:
    """Returns the parameters of a block and of all that follows it, and leaves the whole encoder frozen.

    They are those that still get a gradient when the block's inputs are detached.
    """
    parameters = list(encoder.requires_grad_().parameters())
    with block.register_forward_pre_hook(_detach_inputs, with_kwargs=True), torch.enable_grad():
        gradients = torch.autograd.grad(tower.run().sum(), parameters, allow_unused=True)
    encoder.requires_grad_(False)
    return [parameter for parameter, gradient in zip(parameters, gradients, strict=True) if gradient is not None]


def _detach_inputs(
    _: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A forward pre-hook that keeps gradients from flowing back through a module's inputs."""

    def detached(value: Any) -> Any:
        return value.detach() if isinstance(value, torch.Tensor) else value

    return tuple(map(detached, args)), {name: detached(value) for name, value in kwargs.items()}


def _can_take_adapter(layer: nn.Module) -> bool:
    return isinstance(layer, nn.Linear) or (isinstance(layer, nn.Conv2d) and layer.groups == 1)


def _add_adapters(encoder: Encoder, layers: Sequence[nn.Module], rank: int) -> Callable[[], object]:
    """Adds a LoRA adapter of this rank to each layer, in place. Returns a function that merges them into the layers."""
    try:
        import peft
    except ImportError:
        raise ConfigError("train.finetune.lora_rank needs the 'lora' extra: install curation-pipeline[lora].") from None
    names = [name for name, layer in encoder.named_modules() if layer in layers]
    config = peft.LoraConfig(r=rank, lora_alpha=rank, target_modules="|".join(map(re.escape, names)))
    return peft.LoraModel(encoder, config, "default").eval().merge_and_unload
