"""Where an encoder's weights come from, and that a checkpoint keeps the encoder that it was trained on."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from curation_pipeline import load_reward
from curation_pipeline.encoders import transformers_backend
from curation_pipeline.encoders.spec import EncoderSpec
from curation_pipeline.errors import EncoderError
from curation_pipeline.export.portable.tokens import Tokenizer
from curation_pipeline.export.reward_tokenizers import write_tokenizer
from curation_pipeline_tests.support import encoders
from curation_pipeline_tests.support.projects import picture

FIRST, SECOND = "1" * 40, "2" * 40


def load(name):
    return EncoderSpec.parse(name, Path()).load()


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Puts a commit of `us/clip` into the Hub's cache, as a download of it would."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    repository = tmp_path / "hub" / "models--us--clip"

    def publish(commit, *branches):
        encoders.transformers_clip(repository / "snapshots" / commit, seed=int(commit[0]))
        (repository / "refs").mkdir(exist_ok=True)
        for branch in branches:
            (repository / "refs" / branch).write_text(commit)

    return publish


@pytest.mark.slow
def test_a_checkpoint_outlasts_a_change_upstream(rated, publish):
    publish(FIRST, "main", "v1")
    checkpoint = rated.run("reward_checkpoint", encoder="hf:us/clip").checkpoint()
    before = load_reward(checkpoint)
    publish(SECOND, "main")
    assert load_reward(checkpoint).score(picture(0)) == before.score(picture(0))
    for name, commit in (("", SECOND), ("@v1", FIRST), (f"@{FIRST}", FIRST)):
        info = load(f"hf:us/clip{name}").info
        assert (info.revision, info.same_as(before.encoder.info)) == (commit, commit == FIRST)
    with pytest.raises(EncoderError, match="Cannot load the encoder 'hf:us/clip@v2'"):
        load("hf:us/clip@v2")


@pytest.fixture
def siglip2(tmp_path):
    """As SigLIP 2's, its tokenizer is told to lower the case, and does not."""
    name, settings = encoders.transformers_siglip(tmp_path / "siglip"), tmp_path / "siglip" / "tokenizer_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"do_lower_case": True}))
    return name


def test_siglip_2_gets_lower_case_in_an_export_too(siglip2, clip, tmp_path):
    encoder, prompts = load(siglip2), ["A Photo", "a photo"]
    tokens = encoder.tokenize(prompts)["input_ids"].numpy()
    np.testing.assert_array_equal(*tokens)
    np.testing.assert_array_equal(Tokenizer(tmp_path, write_tokenizer(encoder, tmp_path))(prompts)["input_ids"], tokens)
    assert not torch.equal(*load(clip).tokenize(prompts)["input_ids"])


@pytest.mark.slow
def test_a_project_from_before_keeps_its_checkpoint_and_its_image_vectors(rated, siglip2, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setenv("XDG_CACHE_HOME", str(rated.project.config.root / "hashes of the earlier release"))
        earlier.setattr(transformers_backend, "_ignores_its_lower_case_setting", lambda _: False)
        checkpoint = rated.set(encoder=siglip2).run("reward_checkpoint").checkpoint()
        tokens = load_reward(checkpoint).encoder.tokenize(["A Photo"])["input_ids"]
    for path in (rated.project.config.cache_path / "encoders").glob("*.json"):
        path.write_text(json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k != "revision"}))
    assert torch.equal(load_reward(checkpoint).encoder.tokenize(["A Photo"])["input_ids"], tokens)
    project = rated.run()
    assert project.metadata("image_embeddings")["computed"] == 0
    assert project.metadata("prompt_embeddings")["computed"] > 0


@pytest.mark.slow
def test_a_file_of_open_clip_weights_is_an_encoder_and_travels_with_the_checkpoint(rated, tmp_path, monkeypatch):
    import open_clip

    in_folder = load(encoders.open_clip_model(tmp_path / "clip"))
    config = json.loads((tmp_path / "clip" / "open_clip_config.json").read_text())["model_cfg"]
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "tiny", config)
    (rated.root / "weights").mkdir()
    (rated.root / "weights" / "notes.txt").write_text("No part of the encoder.")
    weights = {f"module.{name}": tensor for name, tensor in in_folder.model.state_dict().items()}
    torch.save({"epoch": 3, "state_dict": weights}, rated.root / "weights" / "HPS_v2.1.pt")
    checkpoint = rated.run("reward_checkpoint", encoder="open_clip:tiny/weights/HPS_v2.1.pt").checkpoint()
    shutil.rmtree(rated.root / "weights")
    assert [path.name for path in (checkpoint / "encoder").iterdir()] == ["HPS_v2.1.pt"]
    assert load_reward(checkpoint).encoder.info.same_as(in_folder.info)

    torch.save(torch.nn.Linear(2, 2), tmp_path / "module.pt")
    for file, cause in (("module.pt", "more than tensors"), ("lost.pt", "lost.pt is not a file")):
        with pytest.raises(EncoderError, match=cause):
            load(f"open_clip:tiny/{tmp_path / file}")
