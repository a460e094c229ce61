"""Crops at the image's own resolution."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from curation_pipeline import load_reward
from curation_pipeline.core.config.loading import load_config
from curation_pipeline.encoders.base import Encoder
from curation_pipeline.encoders.image_loading import DecodeOptions, prepare_bytes
from curation_pipeline.encoders.info import DETAIL, MID, POOLED
from curation_pipeline.encoders.preprocessing import Preprocessing
from curation_pipeline.encoders.spec import EncoderSpec
from curation_pipeline.encoders.tensor_preprocessing import to_sheets
from curation_pipeline.errors import ConfigError
from curation_pipeline_tests.encoders.scoring import run_to_scores
from curation_pipeline_tests.support import encoders
from curation_pipeline_tests.support.projects import Sandbox, encoded, figure, rotated, write_rows

FRAMING = Preprocessing(
    resize=(8, 8), crop=(8, 8), fit="squash", interpolation="bicubic", mean=(0, 0, 0), std=(1, 1, 1), detail=4
)


def noise(width, height, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def crops_of(sheet):
    return sheet[8:].reshape(-1, 8, 8, 3)


def test_four_crops_lie_in_the_middle_of_the_quarters():
    pixels = noise(80, 40)
    wanted = [pixels[top : top + 8, left : left + 8] for top in (6, 26) for left in (16, 56)]
    assert np.array_equal(crops_of(FRAMING.sheet(Image.fromarray(pixels))), wanted)


def test_a_small_image_is_mirrored_outwards():
    pixels = noise(4, 2)
    crop = crops_of(FRAMING.with_detail(1).sheet(Image.fromarray(pixels)))[0]
    assert np.array_equal(crop, np.pad(pixels, [(3, 3), (2, 2), (0, 0)], mode="symmetric"))


@given(st.integers(1, 60), st.integers(1, 60), st.integers(1, 16))
def test_files_and_tensors_give_the_same_crops(width, height, count):
    pixels, framing = noise(width, height), FRAMING.with_detail(count)
    sheet = framing.sheet(Image.fromarray(pixels))
    assert sheet.shape == (8 + 8 * count, 8, 3)
    found = to_sheets(torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255, framing)[0].permute(1, 2, 0)
    assert np.array_equal((255 * found[8:]).round(), sheet[8:])


def test_a_large_jpeg_is_cropped_upright_and_at_full_size():
    pixels = noise(400, 240)
    data = rotated(Image.fromarray(pixels), 6, quality=100, subsampling=0)
    wanted = FRAMING.sheet(Image.fromarray(pixels))
    assert np.abs(prepare_bytes(DecodeOptions(FRAMING), "", data).data.astype(int) - wanted).max() < 8


@pytest.mark.parametrize(
    "make",
    [
        encoders.transformers_clip,
        encoders.transformers_siglip,
        encoders.transformers_dinov2,
        encoders.open_clip_model,
        lambda folder: encoders.timm_model(folder, "test_resnet"),
        lambda folder: encoders.timm_model(folder, "test_vit"),
    ],
)
def test_stopping_early_changes_no_feature(make, tmp_path):
    name = make(tmp_path)
    plain, encoder = (EncoderSpec.side_by_side([name], tmp_path, crops).load() for crops in (0, 2))
    sheets = torch.rand(3, 3, *encoder.preprocessing.sheet_size, generator=torch.Generator().manual_seed(0))
    whole, *crops = (plain.encode_images(part) for part in sheets.chunk(3, dim=2))
    found = encoder.encode_images(sheets, (POOLED, MID, DETAIL))
    assert 0 < encoder.info.detail_dim < encoder.info.mid_dim
    wanted = whole | {DETAIL: (crops[0][MID] + crops[1][MID])[:, : encoder.info.detail_dim] / 2}
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)
    assert type(encoder).run_early_blocks is not Encoder.run_early_blocks
    assert [encoder.info.cache_key(view) for view in (POOLED, MID)] == [
        plain.info.cache_key(view) for view in (POOLED, MID)
    ]


@pytest.mark.parametrize(("given", "crops"), [(True, 1), (False, 0), (None, 0), (1, 1), (9, 9)])
def test_the_setting(rated, given, crops):
    assert load_config(rated.set(detail=given).file).detail == crops


@pytest.mark.parametrize("given", [-1, 17, 2.5, "many"])
def test_a_bad_setting(rated, given):
    with pytest.raises(ConfigError, match="detail: should"):
        load_config(rated.set(detail=given).file)


@pytest.mark.slow
def test_a_fault_too_fine_for_the_whole_image_is_learned_from_the_detail(tmp_path, resnet):
    box, rng, rows = Sandbox(tmp_path, resnet), np.random.default_rng(0), []
    checks = np.indices((256, 256)).sum(0)[..., None] % 2 * 2 - 1
    for number in range(100):
        scene = Image.fromarray(rng.integers(70, 180, (4, 4, 3), np.uint8)).resize((256, 256))
        strength = rng.integers(0, 60)
        picture = Image.fromarray((np.asarray(scene) + strength * checks).astype(np.uint8))
        (box.photos / f"{number}.png").write_bytes(encoded(picture))
        rows.append({"image": f"{number}.png", "rating": -strength, "split": "train" if number < 70 else "test"})
    write_rows(box.root / "rating.csv", rows)
    box.set(feedback=[{"kind": "rating", "path": "rating.csv"}], evaluation={"compare": False, "bootstrap": 0})
    assert figure(box.run("evaluation"), "rating") < 0.5
    project = box.run("image_scores", detail=True)
    assert figure(project, "rating") > 0.88
    shares = project.metadata("reward_checkpoint")["heads"]["reward/score"]["shares"]
    assert shares["detail"] > shares["image"]
    assert f"{shares['detail']:.0%} for the detail in" in (project.checkpoint() / "README.md").read_text()

    pixels = torch.from_numpy(np.array(picture)).permute(2, 0, 1)[None].div(255).requires_grad_()
    score = load_reward(project.checkpoint())(pixels)
    stored = next(row["score"] for row in box.rows("image_scores") if row["path"] == "99.png")
    assert score.item() == pytest.approx(stored, abs=0.3)
    assert (torch.autograd.grad(score, pixels)[0][0].permute(1, 2, 0).numpy() * checks).sum() < 0


@pytest.mark.slow
def test_fine_tuning(rated):
    train = {"mode": "finetune", "data": "all", "finetune": {"image_blocks": 9, "steps": 2, "batch_size": 8}}
    reward = load_reward(run_to_scores(rated, detail=2, flip=True, train=train).checkpoint())
    assert reward.encoder.info.label.endswith("fine-tuned with 2 crops of detail")
    rows = rated.rows("image_scores")[:5]
    found = reward.score([rated.photos / row["path"] for row in rows])
    assert found == pytest.approx([row["score"] for row in rows], abs=0.01)
