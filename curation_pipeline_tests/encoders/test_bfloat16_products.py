"""Matrix products in bfloat16. oneDNN is called in float32 here, so that any difference from torch is a fault."""

import gc
import threading
import weakref
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from curation_pipeline.encoders import bfloat16_products
from curation_pipeline.encoders.bfloat16_products import Bfloat16Products
from curation_pipeline.encoders.spec import EncoderSpec
from curation_pipeline_tests.support import encoders
from curation_pipeline_tests.support.bfloat16 import include_tiny_layers, simulate_bfloat16

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs a torch with oneDNN")
assert_close = partial(torch.testing.assert_close, atol=1e-4, rtol=1e-4)


@pytest.fixture(autouse=True)
def _without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def products(monkeypatch):
    """Turns rounding off, and lists the GELU that each call of a linear layer included, or None."""
    calls = []
    linear = bfloat16_products._linear

    def recorded_linear(*operands, gelu=None):
        calls.append(gelu)
        return linear(*operands, gelu=gelu)

    monkeypatch.setattr(bfloat16_products, "_rounded", torch.Tensor.contiguous)
    monkeypatch.setattr(bfloat16_products, "_linear", recorded_linear)
    return calls


@pytest.mark.parametrize(
    ("make", "fused_gelu"),
    [
        (encoders.transformers_siglip, "tanh"),
        (encoders.transformers_clip, None),
        (encoders.transformers_dinov2, "none"),
        (encoders.open_clip_model, "none"),
        (partial(encoders.timm_model, architecture="test_vit"), "none"),
    ],
)
def test_each_library_gives_its_own_views(tmp_path, monkeypatch, products, make, fused_gelu):
    include_tiny_layers(monkeypatch)
    encoder = EncoderSpec.side_by_side([make(tmp_path)], Path(), 1).load()
    pixels = torch.rand(3, 3, *encoder.preprocessing.sheet_size)
    views = ["pooled", "mid", "detail"]
    with Bfloat16Products():
        found = encoder.encode_images(pixels, views)
    assert_close(found, encoder.encode_images(pixels, views))
    assert set(products) == {None, fused_gelu}


def test_a_layer_with_a_gelu_runs_once_unless_its_own_output_is_used_too(products):
    layer, inputs = torch.nn.Linear(256, 300), torch.randn(2, 5, 256)
    with Bfloat16Products():
        activated = F.gelu(layer(inputs), approximate="tanh")
    assert products == ["tanh"]
    assert_close(activated, F.gelu(layer(inputs), approximate="tanh"), atol=1e-5)

    with Bfloat16Products():
        output = layer(inputs)
        gated = F.gelu(output) * output
    assert_close(gated, F.gelu(layer(inputs)) * layer(inputs))


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_a_deferred_layer_runs_before_its_input_changes_and_when_the_context_ends(products, context):
    with context():
        layer, inputs = torch.nn.Linear(256, 256), torch.randn(4, 256)
        wanted = [layer(inputs), layer(2 * inputs)]
        with Bfloat16Products():
            found = [layer(inputs), layer(inputs.mul_(2))]
    assert_close(found, wanted)
    assert len(products) == 2


def test_narrow_layers_computed_weights_and_other_threads_are_left_to_torch(products):
    wide, narrow, inputs = torch.nn.Linear(256, 256), torch.nn.Linear(256, 8), torch.randn(4, 256)
    with Bfloat16Products():
        narrow(inputs)
        F.linear(inputs, 2 * wide.weight)
        thread = threading.Thread(target=wide, args=[inputs])
        thread.start()
        thread.join()
    assert products == []


def test_weights_are_packed_once_until_they_change_and_are_freed_with_the_model(products):
    layer, inputs = torch.nn.Linear(256, 512), torch.randn(4, 256)
    packed = weakref.ref(bfloat16_products._packed(layer.weight))
    assert bfloat16_products._packed(layer.weight) is packed()

    layer.weight.mul_(2)
    with Bfloat16Products():
        whole = layer(inputs)
        halves = [F.linear(inputs, half) for half in layer.weight.chunk(2)]
    assert_close(whole, layer(inputs))
    assert_close(torch.cat(halves, dim=1) + layer.bias, layer(inputs))

    packed = weakref.ref(bfloat16_products._packed(layer.weight))
    del layer
    gc.collect()
    assert packed() is None


@pytest.mark.parametrize(
    "options", [{}, {"scale": 0.5}, {"is_causal": True}, {"attn_mask": torch.arange(200.0).expand(200, 200)}]
)
def test_attention_is_torchs(products, options):
    query, key, value = torch.randn(3, 5, 6, 200, 8)  # five images, which are taken two at a time
    with Bfloat16Products():
        found = F.scaled_dot_product_attention(query, key, value, **options)
    assert_close(found, F.scaled_dot_product_attention(query, key, value, **options))


def test_attention_stays_precise_when_the_keys_share_a_large_offset(monkeypatch):
    simulate_bfloat16(monkeypatch.setattr)
    query, key, value = torch.randn(3, 1, 2, 200, 16)
    key += 100
    with Bfloat16Products():
        found = F.scaled_dot_product_attention(query, key, value)
    assert 1e-4 < (found - F.scaled_dot_product_attention(query, key, value)).abs().max() < 0.02
