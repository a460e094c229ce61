"""Fine-tuning in whole runs, on the CPU and on a GPU where there is one."""

import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from curation_pipeline import load_reward
from curation_pipeline.core.compute.accelerator import Accelerator
from curation_pipeline.training.finetune.job import FinetuneJob
from curation_pipeline_tests.support import encoders
from curation_pipeline_tests.support.projects import ALL_KINDS, Sandbox
from curation_pipeline_tests.training.finetune.settings import QUICK_MINING, tuning

pytestmark = pytest.mark.slow

CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU"))


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_all_six_kinds_train_one_encoder_whose_vectors_are_its_own(tmp_path, clip, device):
    box = (
        Sandbox(tmp_path, clip)
        .with_images(10)
        .with_feedback(*ALL_KINDS)
        .set(flip=True, compute={"device": device}, evaluation={"compare": False, "bootstrap": 0})
    )
    train = tuning(steps=30, evaluate_every=10, text_blocks=1) | {"data": "subset"}
    project = box.run("image_scores", train=train, losses={"folds": 2}, select={"top_ratio": 0.5})
    assert project.metadata("reward_checkpoint")["data"] == "subset"
    assert len(list(project.config.cache_path.glob("vectors/pooled-*"))) == 3  # plain, mirrored and fine-tuned
    assert {row["kind"] for row in box.rows("evaluation")} > set(ALL_KINDS)
    rows = [row for row in box.rows("image_scores") if row["aspect"] == "quality"]
    moved = shutil.copytree(project.checkpoint(), tmp_path / "elsewhere")
    best, last = (
        load_reward(folder).score([box.photos / r["path"] for r in rows], [r["prompt"] for r in rows])
        for folder in (moved, moved / "last")
    )
    np.testing.assert_allclose(best, [row["score"] for row in rows], atol=0.01 * np.ptp(best))
    assert np.corrcoef(best, last)[0, 1] > 0.5
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    logged = EventAccumulator(str(next(project.config.work_path.glob("tensorboard/*")))).Reload().Tags()["scalars"]
    assert {"loss", "rate", "data_seconds", "step_seconds", "samples_per_second", "held_out_loss"} <= set(logged)


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_training_lowers_the_loss_over_float32_weights_in_mixed_precision(tmp_path, clip, device, precision):
    box = Sandbox(tmp_path, clip).with_images(10).with_feedback("rating").set(**QUICK_MINING)
    train = tuning(steps=40, evaluate_every=10, batch_size=24, lora_rank=2, learning_rate=3e-3) | {"l2": 1000}
    folder = box.run("reward_checkpoint", train=train, compute={"device": device, "precision": precision}).checkpoint()
    losses = [row["loss"] for row in box.rows("training")[1:]]
    assert losses[-1] < 0.8 * losses[0]
    assert {tensor.dtype for tensor in load_file(folder / "last" / "tuned.safetensors").values()} == {torch.float32}


def test_it_starts_from_the_trained_head_decays_no_norm_and_clamps_the_temperature(tmp_path, clip):
    box = Sandbox(tmp_path, clip).with_images(5).with_feedback("pair").set(compute={"device": "cpu"}, **QUICK_MINING)
    paths = sorted(box.photos.glob("*.png"))
    frozen = load_reward(box.run("reward_checkpoint", train={"data": "all"}).checkpoint()).score(paths, "a photo")
    tuned = box.run("reward_checkpoint", train=tuning(learning_rate=1e-12, head_learning_rate=0) | {"data": None})
    assert tuned.metadata("reward_checkpoint")["data"] == "all"
    np.testing.assert_allclose(load_reward(tuned.checkpoint() / "last").score(paths, "a photo"), frozen, atol=1e-3)
    trainer = FinetuneJob(next(box.root.glob("work/finetune/*")), Accelerator(tuned.config.compute)).trainer()
    names = {id(p): name for name, p in trainer.model.trained_parameters().items()}
    decayed = {
        names[id(p)] for group in trainer.optimiser.param_groups if group["weight_decay"] for p in group["params"]
    }
    assert decayed == {name for name in names.values() if name.endswith("weight") and "norm" not in name}
    for start, bound in ((9.0, math.log(100)), (-1.0, 0)):
        trainer.model.logit_scales[0].data.fill_(start)
        trainer.model.clamp_logit_scales()
        assert trainer.model.logit_scales[0].item() == pytest.approx(bound)


def test_a_run_that_gains_nothing_says_so(rated):
    project = rated.run(train=tuning(learning_rate=1e-12, head_learning_rate=30), evaluation={"compare": False})
    assert project.metadata("reward_checkpoint")["best_step"] == 0
    for page in (project.checkpoint() / "README.md", Path(rated.cli("report").output.strip())):
        assert "Fine-tuning gained nothing" in page.read_text()


def test_an_open_clip_result_from_a_tar_exports_in_its_own_layout(tmp_path):
    import open_clip

    box = Sandbox(tmp_path, encoders.open_clip_model(tmp_path / "clip")).with_images(5).with_feedback("rating")
    shutil.make_archive(tmp_path / "all", "tar", box.photos)
    last = box.run("reward_checkpoint", images=["all.tar"], train=tuning()).checkpoint() / "last"
    box.cli("export-encoder", tmp_path / "out", "--checkpoint", last)
    image, encoder = Image.open(box.photos / "s0_0.png"), load_reward(last, device="cpu").encoder
    embeddings = []
    for folder in ("out", "clip"):
        model, _, transform = open_clip.create_model_and_transforms(f"local-dir:{tmp_path / folder}")
        embeddings.append(model.eval().encode_image(transform(image)[None]))
    ours = encoder.encode_images(torch.tensor(encoder.preprocessing.pixels(image)).permute(2, 0, 1)[None] / 255)[
        "pooled"
    ]
    assert [torch.allclose(ours, theirs, atol=1e-4) for theirs in embeddings] == [True, False]
