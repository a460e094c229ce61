"""SigLIP in plain torch, against transformers' own."""

import json

import pytest
import safetensors.torch
import torch
import transformers

from curation_pipeline.encoders.siglip import Siglip, is_siglip
from curation_pipeline.encoders.transformers_backend import TransformersEncoder
from curation_pipeline.encoders.transformers_files import ModelFiles
from curation_pipeline.errors import EncoderError
from curation_pipeline_tests.support import encoders


@pytest.fixture
def reference(tmp_path):
    """transformers' model, saved in `tmp_path`. Its biases and norms are random too, so that each of them counts."""
    encoders.transformers_siglip(tmp_path)
    model = transformers.SiglipModel.from_pretrained(tmp_path).requires_grad_(False)
    for parameter in model.parameters():
        parameter.add_(0.1 * torch.randn_like(parameter))
    model.save_pretrained(tmp_path)
    return model


def test_it_has_the_weights_of_transformers_model_in_the_same_order(reference, tmp_path):
    model = TransformersEncoder(str(tmp_path)).model
    assert isinstance(model, Siglip)
    assert list(model.state_dict()) == list(reference.state_dict())
    torch.testing.assert_close(model.state_dict(), reference.state_dict(), rtol=0, atol=0)


def test_images_give_the_same_vectors_tokens_and_gradients(reference, tmp_path):
    pixels = torch.randn(2, 3, encoders.SIZE, encoders.SIZE, requires_grad=True)

    def results(model):
        output = model.get_image_features(pixel_values=pixels, output_hidden_states=True)
        return [output.pooler_output, *output.hidden_states, *torch.autograd.grad(output.pooler_output.sum(), pixels)]

    torch.testing.assert_close(results(TransformersEncoder(str(tmp_path)).model), results(reference))


@pytest.mark.parametrize("inputs", [["input_ids"], ["input_ids", "attention_mask"]], ids=" and ".join)
def test_prompts_give_the_same_vectors(reference, tmp_path, inputs):
    encoder = TransformersEncoder(str(tmp_path))
    tokens = {name: encoder.tokenize(["a photo", "a scene 1 2 3 4 5 6 7"])[name] for name in inputs}
    torch.testing.assert_close(encoder.run_text_tower(tokens), reference.get_text_features(**tokens).pooler_output)


def test_weights_in_half_precision_are_loaded_as_float32(reference, tmp_path):
    reference.half().save_pretrained(tmp_path)
    assert {weight.dtype for weight in TransformersEncoder(str(tmp_path)).parameters()} == {torch.float32}


def test_another_activation_is_left_to_transformers(reference, tmp_path):
    config = json.loads((tmp_path / "config.json").read_text())
    config["vision_config"]["hidden_act"] = "relu"
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert isinstance(TransformersEncoder(str(tmp_path)).model, transformers.SiglipModel)


def test_quantised_weights_are_not_taken_for_plain_ones(reference, tmp_path):
    config = json.loads((tmp_path / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "bitsandbytes", "load_in_8bit": True}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert not is_siglip(ModelFiles.find(str(tmp_path)).config())


def test_weights_in_several_files_are_left_to_transformers(reference, tmp_path):
    (tmp_path / "model.safetensors").unlink()
    reference.save_pretrained(tmp_path, max_shard_size="100KB")
    assert isinstance(TransformersEncoder(str(tmp_path)).model, transformers.SiglipModel)


def test_a_missing_weight_is_named(reference, tmp_path):
    weights = {name: tensor.clone() for name, tensor in reference.state_dict().items() if name != "logit_bias"}
    (tmp_path / "model.safetensors").unlink()
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(EncoderError, match="lacks 1 weights, such as logit_bias"):
        TransformersEncoder(str(tmp_path))
