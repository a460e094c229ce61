"""Choosing what to train in an encoder of any back end, by watching it run."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from curation_pipeline.core.config.training import FinetuneSettings
from curation_pipeline.core.errors import ConfigError
from curation_pipeline.encoders.base import Encoder
from curation_pipeline.encoders.info import POOLED

_CONTAINERS = (nn.ModuleList, nn.Sequential)
Tower = Callable[[], torch.Tensor]


def unfreeze(encoder: Encoder, settings: FinetuneSettings, *, prompts: bool) -> Callable[[], None]:
    """The last blocks of each tower and all that follows them; with LoRA, adapters in those blocks alone.

    Returns a function that gives the encoder back its own structure, with any adapters merged in.
    """
    pixels = torch.zeros(1, 3, *encoder.preprocessing.crop, device=encoder.device)
    towers: list[tuple[Tower, int]] = [
        (lambda: encoder.encode_images(pixels, (POOLED,))[POOLED], settings.image_blocks)
    ]
    if prompts:
        towers.append((lambda: encoder.encode_prompts(["a photo"]), settings.text_blocks))
    elif not settings.image_blocks:
        raise ConfigError("train.finetune: only text blocks are unfrozen, but no score uses prompts. Set image_blocks.")
    blocks, trained, layers = list[nn.Module](), list[nn.Parameter](), list[nn.Module]()
    for tower, count in towers:
        if not count:
            continue
        if not (own := _called(_blocks(encoder), tower)[-count:]):
            raise ConfigError(f"'{encoder.info.name}' is not built of blocks, so it cannot be fine-tuned.")
        blocks += own
        trained += _from_block_on(encoder, own[0], tower)
        layers += _called([layer for block in own for layer in block.modules() if _takes_adapter(layer)], tower)
    merge = _add_adapters(encoder, layers, settings.lora_rank) if settings.lora_rank else None
    for parameter in () if merge else trained:
        parameter.requires_grad_()
    for block in blocks if settings.gradient_checkpointing else ():
        block.forward = partial(checkpoint, block.forward, use_reentrant=False)

    def restore() -> None:
        for block in blocks:
            vars(block).pop("forward", None)
        if merge:
            merge()

    return restore


def _blocks(encoder: nn.Module) -> list[nn.Module]:
    """The innermost members of lists that are themselves made of layers."""
    members = (member for parent in encoder.modules() if isinstance(parent, _CONTAINERS) for member in parent)
    found = [
        m
        for m in members
        if not isinstance(m, _CONTAINERS) and sum(any(True for _ in c.parameters()) for c in m.children()) > 1
    ]
    return [block for block in found if not any(inner is not block and inner in found for inner in block.modules())]


def _called(modules: Sequence[nn.Module], tower: Tower) -> list[nn.Module]:
    """Those that the tower runs, in its order."""
    order: dict[nn.Module, None] = {}
    with ExitStack() as hooks, torch.enable_grad():
        for module in modules:
            hooks.enter_context(module.register_forward_pre_hook(lambda called, _: order.setdefault(called)))
        tower()
    return list(order)


def _from_block_on(encoder: Encoder, first: nn.Module, tower: Tower) -> list[nn.Parameter]:
    """The parameters that still get a gradient when the block's input is cut off."""

    def cut(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        def detached(value: Any) -> Any:
            return value.detach() if isinstance(value, torch.Tensor) else value

        return tuple(map(detached, args)), {name: detached(value) for name, value in kwargs.items()}

    parameters = list(encoder.requires_grad_().parameters())
    with first.register_forward_pre_hook(cut, with_kwargs=True), torch.enable_grad():
        gradients = torch.autograd.grad(tower().sum(), parameters, allow_unused=True)
    encoder.requires_grad_(False)
    return [parameter for parameter, gradient in zip(parameters, gradients, strict=True) if gradient is not None]


def _takes_adapter(layer: nn.Module) -> bool:
    return isinstance(layer, nn.Linear) or (isinstance(layer, nn.Conv2d) and layer.groups == 1)


def _add_adapters(encoder: Encoder, layers: Sequence[nn.Module], rank: int) -> Callable[[], object]:
    try:
        import peft
    except ImportError:
        raise ConfigError("train.finetune.lora_rank needs the 'lora' extra: install curation-pipeline[lora].") from None
    names = [name for name, layer in encoder.named_modules() if layer in layers]
    config = peft.LoraConfig(
        r=rank, lora_alpha=rank, target_modules="|".join(name.replace(".", r"\.") for name in names)
    )
    return peft.LoraModel(encoder, config, "default").eval().merge_and_unload
