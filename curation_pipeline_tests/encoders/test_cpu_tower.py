"""Choosing bfloat16 on a CPU. The instructions are simulated, and the real ones are tested too where there are any."""

from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from curation_pipeline import load_reward
from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.config.compute import ComputeSettings
from curation_pipeline.encoders import bfloat16_products, cpu_tower
from curation_pipeline.encoders.cpu_tower import encode_images_quickly, has_quick_bfloat16
from curation_pipeline.encoders.image_tower_runner import ImageTowerRunner
from curation_pipeline.encoders.spec import EncoderSpec
from curation_pipeline_tests.support.bfloat16 import include_tiny_layers, simulate_bfloat16

REAL = pytest.param("real", marks=pytest.mark.skipif(not has_quick_bfloat16(), reason="needs a CPU with bfloat16"))
VIEWS = ["pooled", "mid", "detail"]


@pytest.fixture(params=["simulated", REAL])
def _bfloat16(request, monkeypatch):
    include_tiny_layers(monkeypatch)
    if request.param == "simulated":
        simulate_bfloat16(monkeypatch.setattr)


@pytest.fixture
def encoder(clip):
    return EncoderSpec.side_by_side([clip], Path(), 1).load()


@pytest.fixture
def pixels(encoder):
    return torch.rand(9, 3, *encoder.preprocessing.sheet_size, generator=torch.manual_seed(0))


def is_float32s(found, encoder, pixels):
    wanted = encoder.encode_images(pixels, list(found))
    return all(torch.equal(found[name], wanted[name]) for name in found)


@pytest.mark.usefixtures("_bfloat16")
def test_vectors_are_faithful_alone_and_in_a_batch(encoder, pixels):
    in_batch = encode_images_quickly(encoder, pixels, VIEWS)
    alone = encode_images_quickly(encoder, pixels[-1:], VIEWS)
    for name, wanted in encoder.encode_images(pixels, VIEWS).items():
        assert in_batch[name].dtype == torch.float32
        assert (in_batch[name] - wanted).abs().max() > 1e-4
        assert F.cosine_similarity(in_batch[name], wanted).min() > 0.9999
        assert F.cosine_similarity(alone[name], wanted[-1:]) > 0.9999


@pytest.mark.usefixtures("_bfloat16")
def test_patches_stay_in_float32(encoder, pixels):
    assert is_float32s(encode_images_quickly(encoder, pixels, ["pooled", "patches"]), encoder, pixels)


@pytest.mark.usefixtures("_bfloat16")
@pytest.mark.parametrize("settings", [{}, {"precision": "float32"}, {"exact": True}])
def test_embedding_takes_bfloat16_unless_float32_is_set(encoder, pixels, settings):
    runner = ImageTowerRunner(encoder, Accelerator(ComputeSettings(device="cpu", **settings)))
    levels = (255 * pixels[:4]).to(torch.uint8)
    found = runner.start(levels, ["pooled"])()["pooled"]
    in_float32 = encoder.encode_images(levels / 255, ["pooled"])["pooled"].half().numpy()
    assert np.array_equal(found, in_float32) == bool(settings)


@pytest.mark.slow
@pytest.mark.usefixtures("_bfloat16")
def test_scores_agree_with_the_table_and_the_reward_for_pixels_stays_in_float32(mixed):
    reward = load_reward(mixed.project.checkpoint(), device="cpu")
    rows = [row for row in mixed.rows("image_scores") if row["aspect"] == reward.aspects[0]]
    paths, prompts = [mixed.photos / row["path"] for row in rows], [row["prompt"] for row in rows]
    in_table = np.array([row["score"] for row in rows])
    assert 1e-4 < np.abs(reward.score(paths, prompts) - in_table).max() < 0.05 * in_table.std()

    pixels = torch.rand(2, 3, 40, 40, requires_grad=True)
    with_gradients = reward(pixels, "a photo", cautious=False)
    with_gradients.sum().backward()
    assert pixels.grad.abs().sum() > 0
    with torch.no_grad():
        torch.testing.assert_close(reward(pixels, "a photo", cautious=False), with_gradients)

    reward.always_float32 = True
    np.testing.assert_allclose(reward.score(paths, prompts), in_table, atol=2e-3 * in_table.std())


def refuse(*_, **__):
    raise RuntimeError("could not create a primitive")


def give_nan(inputs, weight, *_, **__):
    return torch.full((*inputs.shape[:-1], len(weight)), torch.nan)


@pytest.mark.usefixtures("_bfloat16")
@pytest.mark.parametrize(("fault", "cause"), [(refuse, "could not create"), (give_nan, "not finite")])
def test_an_encoder_that_fails_in_bfloat16_goes_on_in_float32(monkeypatch, caplog, encoder, pixels, fault, cause):
    monkeypatch.setattr(bfloat16_products, "_linear", fault)
    for _ in range(2):
        assert is_float32s(encode_images_quickly(encoder, pixels, VIEWS), encoder, pixels)
    assert caplog.text.count(cause) == 1


@pytest.mark.usefixtures("_bfloat16")
def test_bfloat16_is_not_blamed_for_a_fault_that_float32_has_too(caplog, encoder, pixels):
    encode_images_quickly(encoder, pixels * torch.nan, VIEWS)
    assert not is_float32s(encode_images_quickly(encoder, pixels, VIEWS), encoder, pixels)
    assert "bfloat16" not in caplog.text


def test_a_cpu_without_bfloat16_runs_the_model_as_it_is(monkeypatch, encoder, pixels):
    include_tiny_layers(monkeypatch)
    monkeypatch.setattr(cpu_tower, "has_quick_bfloat16", lambda: False)
    assert is_float32s(encode_images_quickly(encoder, pixels, VIEWS), encoder, pixels)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs a torch with oneDNN")
@pytest.mark.parametrize(
    ("features", "limit", "wanted"),
    [
        ("onednn_bf16 avx512_bf16 sse4a", "", True),  # AMD, from Zen 4
        ("onednn_bf16 avx512_bf16 sse4a", "avx512_core", False),
        ("sse4a", "", False),  # an older AMD
        ("onednn_bf16 avx512_bf16 amx_tile amx_allowed", "", True),  # Intel, from Sapphire Rapids
        ("onednn_bf16 avx512_bf16 amx_tile amx_allowed", "AVX512_CORE_BF16", False),
        ("onednn_bf16 avx512_bf16 amx_tile", "", False),
        ("onednn_bf16 avx512_bf16", "", False),  # Intel's Cooper Lake
        ("onednn_bf16", "", False),  # ARM, or an AVX-512 on which oneDNN emulates bfloat16
    ],
)
def test_bfloat16_is_chosen_only_where_the_cpu_is_quicker_in_it(monkeypatch, features, limit, wanted):
    has = dict.fromkeys(features.split(), True)
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", limit)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: "onednn_bf16" in has)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: has, raising=False)
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: "amx_tile" in has)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: "avx512_bf16" in has)
    monkeypatch.setattr(torch.cpu, "_init_amx", lambda: "amx_allowed" in has)
    assert has_quick_bfloat16.__wrapped__() == wanted
