"""`compute.precision: int8`."""

import copy
import gc
import signal
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from curation_pipeline import load_reward
from curation_pipeline.core.config.loading import load_config
from curation_pipeline.encoders.openvino_runtime import OpenVinoTower, int8_tower
from curation_pipeline.encoders.spec import EncoderSpec
from curation_pipeline.errors import ConfigError, EncoderError
from curation_pipeline_tests.encoders.scoring import run_to_scores
from curation_pipeline_tests.support import encoders
from curation_pipeline_tests.support.projects import Sandbox

INT8 = {"precision": "int8"}


@pytest.fixture(scope="module")
def box(tmp_path_factory, clip):
    box = Sandbox(tmp_path_factory.mktemp("int8"), clip).with_images(10).with_feedback("rating").set(compute=INT8)
    run_to_scores(box)
    return box


@pytest.fixture(scope="module")
def reward(box):
    return load_reward(box.project.checkpoint())


def scored(box):
    rows = box.rows("image_scores")[:8]
    return [box.photos / row["path"] for row in rows], [row["prompt"] for row in rows], [row["score"] for row in rows]


@pytest.mark.slow
@pytest.mark.parametrize("make", [encoders.transformers_siglip, encoders.open_clip_model])
def test_vectors_are_near_those_in_floats_and_do_not_depend_on_their_batch(tmp_path, make):
    encoder = EncoderSpec.side_by_side([make(tmp_path)], Path(), 1, int8=True).load()
    names, weights = ["detail", "mid", "pooled"], copy.deepcopy(encoder.state_dict())
    pixels = torch.rand(4, 3, *encoder.preprocessing.sheet_size, generator=torch.manual_seed(0))
    found, alone = (int8_tower(encoder)(batch, names) for batch in (pixels, pixels[2:3]))
    for name, wanted in encoder.encode_images(pixels, names).items():
        assert F.cosine_similarity(found[name], wanted).min() > 0.995
        assert (found[name] - wanted).abs().max() > 1e-4
        torch.testing.assert_close(alone[name], found[name][2:3], atol=1e-4, rtol=0)
    torch.testing.assert_close(encoder.state_dict(), weights, atol=0, rtol=0)


@pytest.mark.slow
def test_ctrl_c_still_arrives_after_two_towers_are_freed_in_the_order_they_were_made(clip):
    """If each tower had an OpenVINO runtime to itself, the signal would end this process with a segmentation fault."""
    encoder = EncoderSpec.side_by_side([clip], Path(), 0, int8=True).load()
    towers = [OpenVinoTower(encoder, "f32") for _ in range(2)]
    for index in range(2):
        towers[index](torch.zeros(1, 3, *encoder.preprocessing.sheet_size), ["pooled"])
    while towers:
        towers.pop(0)
        gc.collect()
    received = []
    previous_handler = signal.signal(signal.SIGINT, lambda number, frame: received.append(number))
    signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, previous_handler)
    assert received == [signal.SIGINT]


@pytest.mark.parametrize(("instructions", "warnings"), [("avx2", 1), ("avx_vnni", 0)])
def test_a_cpu_on_which_it_is_no_quicker_is_told_once(clip, monkeypatch, caplog, instructions, warnings):
    encoder = EncoderSpec.side_by_side([clip], Path(), 0, int8=True).load()
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {instructions: True}, raising=False)
    assert int8_tower(encoder) is int8_tower(encoder)
    assert caplog.text.count("may be slower than float32") == warnings


@pytest.mark.slow
def test_a_checkpoint_scores_with_the_features_that_it_was_trained_on(box, reward):
    files, prompts, wanted = scored(box)
    in_floats = copy.deepcopy(reward)
    in_floats.encoder.int8 = False
    gaps = [np.abs(model.score(files, prompts) - wanted).max() for model in (reward, in_floats)]
    assert gaps[0] < 1e-3 < gaps[1]


@pytest.mark.slow
def test_it_has_gradients(box, reward):
    files, prompts, _ = scored(box)
    pixels = torch.from_numpy(np.stack([Image.open(file) for file in files])).permute(0, 3, 1, 2) / 255
    plain = partial(reward, prompts=prompts, cautious=False)
    scores = plain(pixels.requires_grad_())
    (slope,) = torch.autograd.grad(scores.sum(), pixels)
    with torch.no_grad():
        torch.testing.assert_close(plain(pixels), scores)
        assert (plain((pixels + slope.sign() / 255).clamp(0, 1)) > scores).all()


@pytest.mark.slow
def test_it_has_a_cache_key_of_its_own(rated, clip):
    counts = [
        rated.run("image_embeddings", encoder=clip, compute=compute).metadata("image_embeddings")["computed"]
        for compute in ({}, INT8, {}, INT8)
    ]
    assert counts == [60, 60, 0, 0]


@pytest.mark.slow
def test_a_project_in_floats_curates_with_it_in_int8(box, tmp_path, resnet):
    other = Sandbox(tmp_path, resnet).with_images(2).set(checkpoint=str(box.project.checkpoint()))
    run_to_scores(other)
    wanted, found = ({row["path"]: row["score"] for row in project.rows("image_scores")} for project in (box, other))
    assert found == pytest.approx({path: wanted[path] for path in found}, abs=1e-3)


@pytest.mark.slow
def test_its_heads_are_refused_on_features_in_floats(reward, clip):
    with pytest.raises(EncoderError, match="in int8, not on"):
        reward.checkpoint.require_encoder(EncoderSpec.parse(clip, Path()).load().info)


@pytest.mark.slow
def test_an_export_says_that_it_is_in_floats(box, tmp_path):
    said = box.cli("export-reward", tmp_path / "carried", "--runtime", "torch").output
    assert "this form computes in float32" in said


@pytest.mark.slow
def test_without_the_extra_it_says_which(box, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    with pytest.raises(ConfigError, match=r"int8 needs the 'openvino' extra"):
        load_reward(box.project.checkpoint()).score(scored(box)[0])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"compute": INT8 | {"device": "cuda"}}, "runs on a CPU, not on cuda"),
        ({"compute": INT8 | {"exact": True}}, "runs in float32, not int8"),
        ({"compute": INT8, "train": {"mode": "finetune"}}, "cannot be fine-tuned"),
    ],
)
def test_bad_settings(rated, settings, message):
    with pytest.raises(ConfigError, match=message):
        load_config(rated.set(**settings).file)
