"""Which weights are trained, and at what rate."""

from pathlib import Path

import pytest
import torch

from curation_pipeline.core.config.training import FinetuneSettings
from curation_pipeline.encoders.spec import EncoderSpec
from curation_pipeline.training.finetune.model import default_learning_rate
from curation_pipeline.training.finetune.trainer import learning_rate_factor
from curation_pipeline.training.finetune.unfreezing import unfreeze
from curation_pipeline_tests.support import encoders

BACK_ENDS = {
    "clip": encoders.transformers_clip,
    "siglip": encoders.transformers_siglip,
    "dinov2": encoders.transformers_dinov2,
    "open_clip": encoders.open_clip_model,
    "resnet": lambda folder: encoders.timm_model(folder, "test_resnet"),
    "vit": lambda folder: encoders.timm_model(folder, "test_vit"),
}


@pytest.mark.slow
@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize("lora_rank", [None, 2])
def test_only_the_last_blocks_change_on_every_back_end(tmp_path, back_end, lora_rank):
    encoder = EncoderSpec.parse(BACK_ENDS[back_end](tmp_path), Path()).load()
    names_before = list(encoder.state_dict())
    pixels = torch.rand(2, 3, *encoder.preprocessing.crop)

    def outputs():
        views = encoder.encode_images(pixels)
        return [
            views["pooled"],
            views["mid"],
            *([encoder.encode_prompts(["a photo"])] if encoder.info.has_text else []),
        ]

    first = outputs()
    restore = unfreeze(
        encoder,
        FinetuneSettings(image_blocks=1, text_blocks=1, lora_rank=lora_rank, gradient_checkpointing=True),
        prompts=encoder.info.has_text,
    )
    optimiser = torch.optim.Adam([p for p in encoder.parameters() if p.requires_grad], 0.01)
    sum((output * torch.rand_like(output)).sum() for output in outputs()).backward()
    optimiser.step()
    trained = outputs()
    restore()
    assert list(encoder.state_dict()) == names_before
    torch.testing.assert_close(outputs(), trained, atol=1e-4, rtol=1e-3)
    assert not any(torch.allclose(a, b) for a, b in zip(first, trained, strict=True))
    first_third = encoder.info.mid_dim // 3
    assert torch.equal(first[1][:, :first_third], trained[1][:, :first_third])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("back_end", "size", "rate"), [("resnet", 0.02, 1e-4), ("resnet", 0.2, 1e-3), ("vit", 0.2, 2e-5)]
)
def test_the_default_rate_follows_the_family_and_its_tuned_weights(tmp_path, back_end, size, rate):
    encoder = EncoderSpec.parse(BACK_ENDS[back_end](tmp_path), Path()).load()
    unfreeze(encoder, FinetuneSettings(image_blocks=1), prompts=False)
    for parameter in encoder.parameters():
        parameter.data.fill_(-size if parameter.requires_grad else 5)
    assert default_learning_rate(encoder) == rate


def test_the_schedule():
    assert [learning_rate_factor(FinetuneSettings(warmup_steps=2), step, 6) for step in range(5)] == pytest.approx(
        [0.5, 1, 1, 0.853553, 0.5]
    )
    assert {learning_rate_factor(FinetuneSettings(schedule="constant"), step, 99) for step in range(99)} == {1}
