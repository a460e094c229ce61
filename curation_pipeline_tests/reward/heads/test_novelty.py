"""Novelty, and the cautious score that rests on it."""

import tarfile

import numpy as np
import pytest
import torch
from PIL import Image

from curation_pipeline import Project, load_reward
from curation_pipeline.errors import ConfigError, InputError
from curation_pipeline_tests.reward.generated import as_pixels
from curation_pipeline_tests.support.projects import REPOSITORY, picture

NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (48, 48, 3), np.uint8))


@pytest.fixture(scope="module")
def reward(ran):
    return load_reward(ran.project.checkpoint())


def test_novelty_is_a_percentile_of_new_images_like_the_training_ones(reward):
    alike = reward.novelty([picture([999, seed], seed / 100) for seed in range(100)])
    assert 15 < np.median(alike) < 65
    assert reward.novelty([NOISE, Image.new("RGB", (48, 48), "blue")]).min() > 95


def test_the_table_and_the_command_have_the_same_novelty(ran, reward):
    rows = ran.rows("image_scores")
    found = reward.novelty([ran.photos / row["path"] for row in rows])
    assert [row["novelty"] for row in rows] == pytest.approx(found, abs=1)
    assert ran.cli("score", ran.photos / "s0_0.png").stdout.splitlines()[0].endswith('"novelty","cautious"')


def test_ascent_raises_the_plain_score_beyond_any_real_one_but_not_the_cautious(reward):
    start = as_pixels([picture([999, n], 0.8) for n in range(4)])
    spec = reward.checkpoint.heads[0].spec
    near_the_best, far_above_the_best = spec.bounded(spec.quantiles[-1] + np.array([0.5, 1]))
    assert reward(start, cautious=True).tolist() == pytest.approx(reward(start, cautious=False).tolist(), abs=0.1)
    reached = {}
    for cautious in (False, True):
        pixels = start.clone()
        for _ in range(40):
            (gradient,) = torch.autograd.grad(reward(pixels.requires_grad_(), cautious=cautious).sum(), pixels)
            assert gradient.isfinite().all()
            pixels = (pixels.detach() + gradient.sign() * 2 / 255).clamp(0, 1)
        reached[cautious] = reward(pixels, cautious=False), reward(pixels)
    assert reached[False][0].min() > far_above_the_best
    assert max(reached[False][1].max(), reached[True][1].max()) < near_the_best


def test_pixels_on_another_scale_are_refused_and_a_vaes_overshoot_is_not(reward):
    pixels = as_pixels([NOISE, picture(0)])
    for wrong, advice in ((2 * pixels - 1, r"\(pixels \+ 1\) / 2"), (255 * pixels, "pixels / 255")):
        with pytest.raises(InputError, match=advice):
            reward(wrong)
    overshot = 1.2 * pixels - 0.1
    overshot[:, :, 0, :4] = -0.6
    assert reward(overshot).isfinite().all()


@pytest.mark.slow
def test_a_released_checkpoint_says_that_it_must_be_retrained(tmp_path):
    with tarfile.open(REPOSITORY / "curation_pipeline_tests/released/format-1.tar.xz") as tar:
        tar.extractall(tmp_path, filter="data")
    old = load_reward(Project.load(tmp_path).checkpoint())
    for ask in (
        old.novelty,
        lambda image: old.score(image, cautious=True),
        lambda i: old(as_pixels([i]), cautious=True),
    ):
        with pytest.raises(ConfigError, match="must be retrained"):
            ask(NOISE)
    assert old.assess(NOISE)["quality"][1:] == (None, None)
    assert old(as_pixels([NOISE])).tolist() == old(as_pixels([NOISE]), cautious=False).tolist()
