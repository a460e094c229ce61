"""A reward that a release exported still runs, and its checkpoint still gives the same scores."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch

from curation_pipeline import load_reward
from curation_pipeline.export.portable.__main__ import import_folder


def unpack(archive, folder):
    """Each is of a project that lists its classes, `tone`, before its ratings from 1 to 5, `quality`."""
    with tarfile.open(Path(__file__).with_name(archive)) as tar:
        tar.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """What 9691c13 exported, with its checkpoint of format 3."""
    return unpack("exported-1.tar.xz", tmp_path_factory.mktemp("exported"))


def assert_scores_as_released(reward, stored):
    expected = json.loads((stored / "expected.json").read_text())
    assessed = reward.assess(stored / "photo.png", "a scene 0")
    assert set(assessed) == set(expected)
    for aspect, (score, cautious, novelty) in expected.items():
        assert np.ravel(assessed[aspect][:2]) == pytest.approx([score, cautious], abs=0.02)
        assert assessed[aspect].novelty == pytest.approx([novelty], abs=1)


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["torch", "onnx"])
def test_the_exported_folder_runs(stored, runtime):
    reward = import_folder(stored / "my_reward", "released_reward").load(runtime)
    assert_scores_as_released(reward, stored)
    if runtime == "torch":
        pixels = torch.rand(1, 3, 40, 40, requires_grad=True)
        reward(pixels, "a scene 0", "quality").sum().backward()
        assert pixels.grad.any()


@pytest.mark.slow
@pytest.mark.parametrize("archive", ["exported-1.tar.xz", "checkpoint-4.tar.xz"])
def test_a_checkpoint_scores_the_same_and_takes_todays_defaults(archive, tmp_path):
    stored = unpack(archive, tmp_path)
    reward = load_reward(stored / "checkpoint")
    assert_scores_as_released(reward, stored)
    assert reward.aspects == ["quality", "tone"]
    reward.checkpoint.scoring_head("quality").linear.bias += 100
    assert 5 < reward.score(stored / "photo.png")[0] < 6
