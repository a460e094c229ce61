"""Each back end against its own library's preprocessing and forward pass."""

from pathlib import Path

import numpy as np
import pytest
import torch

from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.core.config.compute import ComputeSettings
from curation_pipeline.encoders.image_tower_runner import ImageTowerRunner
from curation_pipeline.encoders.spec import EncoderSpec
from curation_pipeline.errors import CurationError
from curation_pipeline_tests.support import encoders
from curation_pipeline_tests.support.projects import picture

IMAGES = [picture(n, size=size) for n, size in enumerate([(90, 61), (47, 120), (32, 32), (20, 25)])]
PROMPTS = ["a photo", "a scene 3 " * 9]


def load(name):
    return EncoderSpec.parse(name, Path()).load()


@torch.no_grad()
def assert_same(encoder, images, texts=None):
    pixels = torch.from_numpy(np.stack([encoder.preprocessing.pixels(image) for image in IMAGES]))
    torch.testing.assert_close(
        encoder.encode_images(pixels.permute(0, 3, 1, 2) / 255)["pooled"], images, atol=1e-4, rtol=1e-4
    )
    if texts is not None:
        torch.testing.assert_close(encoder.encode_prompts(PROMPTS), texts, atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(encoder.encode_prompts(PROMPTS[:1]), texts[:1], atol=1e-4, rtol=1e-4)
        assert encoder.cut_short(PROMPTS) == [False, True]


@pytest.mark.parametrize(
    "make", [encoders.transformers_clip, encoders.transformers_siglip, encoders.transformers_dinov2]
)
def test_transformers(tmp_path, make):
    import transformers

    encoder, model = load(make(tmp_path)), transformers.AutoModel.from_pretrained(tmp_path)
    inputs = transformers.AutoImageProcessor.from_pretrained(tmp_path, backend="pil")(IMAGES, return_tensors="pt")
    if make is encoders.transformers_dinov2:
        assert not encoder.info.has_text
        assert_same(encoder, model(**inputs).pooler_output)
    else:
        tokens = transformers.AutoTokenizer.from_pretrained(tmp_path)(
            PROMPTS, padding="max_length", max_length=8, truncation=True, return_tensors="pt"
        )
        assert_same(
            encoder, model.get_image_features(**inputs).pooler_output, model.get_text_features(**tokens).pooler_output
        )


@pytest.mark.parametrize("resize_mode", ["shortest", "squash", "longest"])
def test_open_clip(tmp_path, resize_mode):
    import open_clip

    encoder = load(encoders.open_clip_model(tmp_path, resize_mode=resize_mode))
    model, _, transform = open_clip.create_model_and_transforms(f"local-dir:{tmp_path}")
    texts = model.eval().encode_text(open_clip.get_tokenizer(f"local-dir:{tmp_path}")(PROMPTS))
    assert_same(encoder, model.encode_image(torch.stack([transform(image) for image in IMAGES])), texts)


@pytest.mark.parametrize("architecture", ["test_resnet", "test_vit"])
def test_timm(tmp_path, architecture):
    import timm

    encoder = load(encoders.timm_model(tmp_path, architecture))
    model = timm.create_model(f"local-dir:{tmp_path}", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_data_config({}, model=model))
    assert_same(encoder, model(torch.stack([transform(image) for image in IMAGES])))


@pytest.mark.slow
def test_random_weights_are_seeded_and_marked():
    first, second = (load("open_clip:ViT-S-32-alt/random").info for _ in range(2))
    assert first == second
    assert "untrained" in first.label


def test_the_activation_is_part_of_an_encoders_identity(tmp_path):
    plain, quick = (load(encoders.open_clip_model(tmp_path / str(q), quick_gelu=q)).info for q in (False, True))
    assert not plain.same_as(quick)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("siglip", "names no back end"),
        ("hff:x", "Did you mean 'hf'"),
        ("open_clip:ViT-B-32/opnai", "Did you mean 'openai'"),
        ("timm:no_such_model", "Cannot load the encoder 'timm:no_such_model'"),
        ("hf:./nowhere", "is not a folder"),
    ],
)
def test_a_wrong_name_says_how_to_fix_it(name, message):
    with pytest.raises(CurationError, match=message):
        load(name)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [encoders.transformers_siglip, encoders.open_clip_model, lambda folder: encoders.timm_model(folder, "test_resnet")],
)
def test_openvino_gives_torchs_vectors(tmp_path, make, caplog):
    encoder, names, found = load(make(tmp_path)), ["pooled", "mid", "patches"], []
    pixels = torch.from_numpy(np.stack([encoder.preprocessing.pixels(image) for image in IMAGES])).permute(0, 3, 1, 2)
    for runtime in ("torch", "openvino"):
        runner = ImageTowerRunner(encoder, Accelerator(ComputeSettings(device="cpu", runtime=runtime, batch_size=3)))
        found.append(runner.start(pixels, names, mirrored=True)())
    assert "failed" not in caplog.text
    for name in names:
        np.testing.assert_allclose(found[1][name], found[0][name], atol=5e-3)
