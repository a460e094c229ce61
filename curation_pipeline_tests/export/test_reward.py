"""An exported reward, in new environments that hold only what its requirements name."""

import ast
import json
import os
import subprocess
import venv
from importlib.metadata import PackageNotFoundError, distribution

import numpy as np
import pytest
import torch
from packaging.requirements import Requirement
from PIL import Image

from curation_pipeline import load_reward
from curation_pipeline.errors import ConfigError, EncoderError
from curation_pipeline.export import reward as exporting
from curation_pipeline.export.portable.__main__ import import_folder
from curation_pipeline_tests.support.projects import REPOSITORY, picture, rotated

PROMPTS = ["a scene 1", None, "a photo " * 20, "a scene 7"]
SCORE = """
import importlib.util, json, sys
import my_reward

assert not any(map(importlib.util.find_spec, ["curation_pipeline", "dagster", "transformers", "pydantic", sys.argv[1]]))
scores = my_reward.load().assess(*json.loads(sys.argv[2]))
print(json.dumps({aspect: [values.tolist() for values in assessed] for aspect, assessed in scores.items()}))
"""


def environment_for(requirements, home):
    """Its packages are links to this environment's, so that nothing is downloaded."""
    venv.create(home, symlinks=True)
    packages, wanted, done = next(home.glob("lib/*/site-packages")), list(map(Requirement, requirements)), set()
    while wanted:
        requirement = wanted.pop()
        if (key := (requirement.name, *requirement.extras)) in done:
            continue
        done.add(key)
        try:
            installed = distribution(requirement.name)
        except PackageNotFoundError:
            continue
        for top in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(installed.locate_file(top))
        for dependency in map(Requirement, installed.requires or ()):
            if not dependency.marker or any(
                dependency.marker.evaluate({"extra": extra}) for extra in ["", *requirement.extras]
            ):
                wanted.append(dependency)
    return home / "bin" / "python"


def run(python, *arguments, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    finished = subprocess.run([python, *arguments], cwd=cwd, env=environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr[-3000:]
    return finished.stdout


@pytest.fixture(scope="module")
def box(tmp_path_factory, mixed):
    """A project with ratings, classes and masks, whose reward is exported for both runtimes as `my_reward`."""
    box = mixed.copy_to(tmp_path_factory.mktemp("exported") / "project")
    box.cli("export-reward", box.root / "my_reward")
    (box.root / "turned.jpg").write_bytes(rotated(picture(1, size=(400, 300)), 6))
    picture(2).convert("LA").save(box.root / "grey.png")
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (48, 48, 3), np.uint8)).save(box.root / "noise.png")
    return box


@pytest.mark.parametrize(("runtime", "absent"), [("onnx", "torch"), ("torch", "onnxruntime")])
def test_it_scores_without_this_package(box, tmp_path, runtime, absent):
    python = environment_for((box.root / f"my_reward/requirements-{runtime}.txt").read_text().split(), tmp_path)
    files = [str(box.root / name) for name in ("photos/s0_0.png", "photos/s1_1.png", "turned.jpg", "grey.png")]
    scores = json.loads(run(python, "-c", SCORE, absent, json.dumps([files, PROMPTS]), cwd=box.root))
    reward = load_reward(box.project.checkpoint())
    assert list(scores) == ["quality", "tone", "stain"]
    for aspect, wanted in reward.assess(files, PROMPTS).items():
        span = np.ptp(reward.checkpoint.scoring_head(aspect).spec.quantiles)
        assert np.abs(np.array(scores[aspect][:2]) - wanted[:2]).max() < 0.01 * span
        assert scores[aspect][2] == pytest.approx(wanted.novelty, abs=1)
    if runtime == "onnx":
        printed = json.loads(run(python, "my_reward", files[0], "--prompt", PROMPTS[0], cwd=box.root))
        assert printed["aspects"]["quality"]["score"] == pytest.approx(scores["quality"][0][0], abs=1e-3)
        (plain,), (cautious,), _ = reward.assess(box.root / "noise.png")["quality"]
        command = ["my_reward", "noise.png"]
        assert cautious < plain - 0.1
        assert json.loads(run(python, *command, cwd=box.root))["reward"] == pytest.approx(cautious, abs=0.01)
        assert json.loads(run(python, *command, "--plain", cwd=box.root))["reward"] == pytest.approx(plain, abs=0.01)
    else:
        assert len(run(python, REPOSITORY / "examples/ddpo_reward.py", "my_reward", cwd=box.root).split()) == 2


@pytest.mark.parametrize("runtime", ["onnx", "torch"])
def test_its_reward_is_cautious_and_near_the_scale(box, runtime):
    exported = import_folder(box.root / "my_reward", "my_reward_in_process").load(runtime)
    image = Image.open(box.root / "noise.png")
    wanted = load_reward(box.project.checkpoint()).assess(image)["quality"]
    assert 0 < wanted.cautious[0] < wanted.score[0] - 0.1
    assert exported.score(image) == pytest.approx(wanted.cautious, abs=0.01)
    assert exported.score(image, cautious=False) == pytest.approx(wanted.score, abs=0.01)
    if runtime == "torch":
        pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1)[None] / 255
        assert exported(pixels).numpy() == pytest.approx(wanted.cautious, abs=0.02)


@pytest.mark.parametrize("cautious", [False, True])
def test_the_torch_form_has_the_checkpoints_gradients(box, cautious):
    package, gradients = import_folder(box.root / "my_reward", "my_reward_in_process"), []
    for reward in (load_reward(box.project.checkpoint()), package.load("torch")):
        pixels = torch.rand(4, 3, 40, 56, generator=torch.Generator().manual_seed(0), requires_grad=True)
        reward(pixels, PROMPTS, cautious=cautious).sum().backward()
        gradients.append(pixels.grad)
    assert (gradients[0] - gradients[1]).norm() < 0.01 * gradients[0].norm()
    with torch.autocast("cpu"):
        assert reward(pixels, PROMPTS).dtype == torch.float32
    with pytest.raises(package.InputError, match=r"pass \(pixels \+ 1\) / 2"):
        reward(2 * pixels - 1)
    with pytest.raises(package.ConfigError, match="autocast"):
        reward.half()(pixels)


def test_its_files_are_for_python_3_10_and_name_no_path_of_this_machine(box):
    for file in (box.root / "my_reward").glob("*.py"):
        ast.parse(file.read_text(), feature_version=(3, 10))
    assert not [file.name for file in (box.root / "my_reward").glob("*.*") if b"site-packages" in file.read_bytes()]


def test_nothing_is_overwritten_and_a_form_that_scores_otherwise_is_not_written(ran, tmp_path, monkeypatch):
    def spoiled(graph, folder, name):
        graph.program.state_dict["owner.0.linear.bias"] = torch.tensor([9.0])
        exporting.write_torch(graph, folder, name)

    with pytest.raises(ConfigError, match="already exists"):
        ran.cli("export-reward", ran.photos)
    monkeypatch.setitem(exporting._GRAPH_WRITERS, "torch", spoiled)
    with pytest.raises(EncoderError, match="The torch form is off by"):
        ran.cli("export-reward", tmp_path / "wrong", "--runtime", "torch")
    assert not list(tmp_path.iterdir())


def test_every_exported_file_has_the_same_permissions(box):
    files = [path for path in (box.root / "my_reward").rglob("*") if path.is_file()]
    assert len({file.stat().st_mode for file in files}) == 1
