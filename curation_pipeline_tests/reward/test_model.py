"""Scoring with a loaded checkpoint."""

import runpy
import shutil
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from curation_pipeline import load_reward
from curation_pipeline.errors import CurationError, EncoderError, NewerFormatError
from curation_pipeline_tests.support import encoders
from curation_pipeline_tests.support.projects import REPOSITORY


@pytest.fixture(scope="module")
def reward(mixed):
    return load_reward(mixed.project.checkpoint(), device="cpu")


@pytest.mark.parametrize("aspect", ["quality", "tone", "stain"])
def test_the_table_files_and_pixels_agree(mixed, reward, aspect):
    rows = [row for row in mixed.rows("image_scores") if row["aspect"] == aspect]
    paths, prompts, expected = (
        [mixed.photos / r["path"] for r in rows],
        [r["prompt"] for r in rows],
        np.array([r["score"] for r in rows]),
    )
    pixels = torch.from_numpy(np.stack([Image.open(path) for path in paths])).permute(0, 3, 1, 2) / 255
    assert len(rows) == len(list(mixed.photos.glob("*.png")))
    for scores in (
        reward.score(paths, prompts, aspect),
        reward.score(map(Image.open, paths), prompts, aspect),
        reward(pixels, prompts, aspect, cautious=False),
        reward.score_aspects(paths, prompts)[aspect],
    ):
        np.testing.assert_allclose(scores, expected, atol=0.01 * np.ptp(expected))


def test_scores_are_on_the_rating_scale_with_percentiles(ran):
    ratings = ran.scenes[4]
    reward = load_reward(ran.project.checkpoint())
    scores = reward.score([ran.photos / name for name in ratings], "a scene 4")
    np.testing.assert_allclose(scores, list(ratings.values()), atol=0.8)
    assert reward.percentile(scores).argsort().tolist() == scores.argsort().tolist()
    assert reward.score([]).shape == (0,)


def test_heat_maps_and_classes(mixed, reward):
    heat = reward.heat_map(mixed.photos / "s9_0.png")[0]
    assert heat[0, 0] > 0.5 > heat[-1, -1]
    darkest = min(mixed.scenes[4], key=mixed.scenes[4].get)
    assert reward.classes()[reward.class_probabilities(mixed.photos / darkest)[0].argmax()] == "dark"


def test_the_example_raises_a_reward_by_gradient_ascent_without_dagster(ran, tmp_path):
    shutil.copytree(ran.project.checkpoint(), tmp_path / "moved")
    darkest = min(ran.scenes[0], key=ran.scenes[0].get)
    command = [
        sys.executable,
        "-X",
        "importtime",
        REPOSITORY / "examples" / "gradient_ascent.py",
        tmp_path / "moved",
        ran.photos / darkest,
        tmp_path / "out.png",
    ]
    result = ran.command(command)
    before, after = map(float, result.stdout.split()[1::2])
    assert after > before + 0.1
    assert " dagster" not in result.stderr


def test_the_best_of_n_example(ran, monkeypatch, capsys):
    scene = {str(ran.photos / name): rating for name, rating in ran.scenes[4].items()}
    monkeypatch.setattr(sys, "argv", ["", str(ran.project.checkpoint()), "a scene", *scene])
    runpy.run_path(str(REPOSITORY / "examples/best_of_n.py"))
    assert capsys.readouterr().out.strip() == max(scene, key=scene.get)


def test_mistakes_are_named(mixed, reward, tmp_path):
    with pytest.raises(EncoderError, match="has other weights"):
        load_reward(mixed.project.checkpoint(), encoder=encoders.transformers_clip(tmp_path, seed=1))
    for call, message in (
        (lambda: reward.score([mixed.file]), "curation.yaml: not an image"),
        (lambda: reward.score([], aspect="qualty"), "Did you mean 'quality'"),
        (lambda: reward(torch.zeros(2, 3, 8, 8), ["a"]), "2 images but 1 prompts"),
        (lambda: reward(torch.zeros(3, 8, 8)), "pixels must be float"),
        (lambda: load_reward(mixed.root), "is not a checkpoint"),
    ):
        with pytest.raises(CurationError, match=message):
            call()
    (tmp_path / "reward.json").write_text('{"format_version": 99}')
    with pytest.raises(NewerFormatError):
        load_reward(tmp_path)
