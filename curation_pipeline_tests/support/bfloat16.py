"""Simulating a CPU with bfloat16 instructions on one without."""

import torch
import torch.nn.functional as F

from curation_pipeline.encoders import bfloat16_products, cpu_tower


def simulate_bfloat16(replace=setattr):
    """Replaces the calls of oneDNN by the same arithmetic: operands in bfloat16, sums in float32, results rounded.

    `replace` sets an attribute. A test passes `monkeypatch.setattr`.
    """
    replace(cpu_tower, "has_quick_bfloat16", lambda: True)
    replace(bfloat16_products, "_pack", lambda weight: weight.detach().bfloat16().float())
    replace(bfloat16_products, "_linear", _linear)
    replace(bfloat16_products, "_matmul", lambda left, right: (left.float() @ right.float()).bfloat16())


def _linear(inputs, packed_weight, bias, gelu=None):
    outputs = F.linear(inputs.bfloat16().float(), packed_weight, bias)
    if gelu:
        outputs = F.gelu(outputs, approximate=gelu)
    return outputs.to(torch.bfloat16)


def include_tiny_layers(monkeypatch):
    """Lets the tests' encoders take the quick path, although they are too small to gain from it."""
    monkeypatch.setattr(bfloat16_products, "_MIN_LAYER_WIDTH", 1)
    monkeypatch.setattr(bfloat16_products, "_MIN_ATTENTION_TOKENS", 1)
