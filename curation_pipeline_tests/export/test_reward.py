"""An exported reward, in new environments that hold only what its requirements name."""

import ast
import io
import json
import os
import subprocess
import venv
from importlib.metadata import PackageNotFoundError, distribution

import numpy as np
import pytest
import sentencepiece
import torch
import transformers
from hypothesis import example, given
from hypothesis import strategies as st
from packaging.requirements import Requirement
from PIL import Image

from curation_pipeline import load_reward
from curation_pipeline.core.errors import ConfigError, EncoderError
from curation_pipeline.encoders.spec import EncoderSpec
from curation_pipeline.export import reward as exporting
from curation_pipeline.export.portable.__main__ import import_folder
from curation_pipeline.export.portable.tokens import Tokenizer
from curation_pipeline.export.reward_tokenizers import libraries_for, write_tokenizer
from curation_pipeline_tests.support import encoders
from curation_pipeline_tests.support.projects import REPOSITORY, Sandbox, picture, rotated

PROMPTS = ["a scene 1", None, "a photo " * 20, "a scene 7"]
SCORE = """
import importlib.util, json, sys
import my_reward

assert not any(map(importlib.util.find_spec, ["curation_pipeline", "dagster", "transformers", "pydantic", sys.argv[1]]))
found = my_reward.load().assess(*json.loads(sys.argv[2]))
print(json.dumps({aspect: [own.tolist() for own in assessed] for aspect, assessed in found.items()}))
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
        for own in map(Requirement, installed.requires or ()):
            if not own.marker or any(own.marker.evaluate({"extra": extra}) for extra in ["", *requirement.extras]):
                wanted.append(own)
    return home / "bin" / "python"


def run(python, *arguments, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    finished = subprocess.run([python, *arguments], cwd=cwd, env=environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr[-3000:]
    return finished.stdout


@pytest.fixture(scope="module")
def box(tmp_path_factory, clip):
    box = Sandbox(tmp_path_factory.mktemp("exported"), clip).with_images(20).with_feedback("rating", "class", "mask")
    box.run("reward_checkpoint")
    box.cli("export-reward", box.root / "my_reward")
    (box.root / "turned.jpg").write_bytes(rotated(picture(1, size=(400, 300)), 6))
    picture(2).convert("LA").save(box.root / "grey.png")
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (48, 48, 3), np.uint8)).save(box.root / "noise.png")
    return box


@pytest.mark.parametrize(("runtime", "absent"), [("onnx", "torch"), ("torch", "onnxruntime")])
def test_it_scores_without_this_package(box, tmp_path, runtime, absent):
    python = environment_for((box.root / f"my_reward/requirements-{runtime}.txt").read_text().split(), tmp_path)
    files = [str(box.root / name) for name in ("photos/s0_0.png", "photos/s1_1.png", "turned.jpg", "grey.png")]
    found = json.loads(run(python, "-c", SCORE, absent, json.dumps([files, PROMPTS]), cwd=box.root))
    reward = load_reward(box.project.checkpoint())
    assert list(found) == ["quality", "tone", "stain"]
    for aspect, wanted in reward.assess(files, PROMPTS).items():
        span = np.ptp(reward.checkpoint.scoring_head(aspect).spec.quantiles)
        assert np.abs(np.array(found[aspect][:2]) - wanted[:2]).max() < 0.01 * span
        assert found[aspect][2] == pytest.approx(wanted.novelty, abs=1)
    if runtime == "onnx":
        printed = json.loads(run(python, "my_reward", files[0], "--prompt", PROMPTS[0], cwd=box.root))
        assert printed["aspects"]["quality"]["score"] == pytest.approx(found["quality"][0][0], abs=1e-3)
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


def test_every_exported_file_has_the_same_permissions(ran, tmp_path):
    ran.cli("export-reward", tmp_path / "carried", "--runtime", "torch")
    assert len({path.stat().st_mode for path in tmp_path.rglob("*") if path.is_file()}) == 1


def with_sentencepiece(folder):
    name, model = encoders.transformers_siglip(folder), io.BytesIO()
    sentences = iter(["a photo of the quick brown fox", "scenes with 12 lazy dogs in a café"] * 9)
    ids = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=sentences, model_writer=model, vocab_size=36, hard_vocab_limit=False, minloglevel=2, **ids
    )
    (folder / "tokenizer.json").unlink()
    (folder / "spiece.model").write_bytes(model.getvalue())
    transformers.SiglipTokenizer(str(folder / "spiece.model")).save_pretrained(folder)
    return name


@pytest.mark.parametrize("make", [encoders.transformers_clip, encoders.open_clip_model, with_sentencepiece])
def test_each_kind_of_tokenizer_gives_the_same_tokens(make, tmp_path):
    encoder = EncoderSpec.parse(make(tmp_path / "encoder"), tmp_path).load()
    copy = Tokenizer(tmp_path, write_tokenizer(encoder, tmp_path))

    @given(st.text("aA photo'sé猫🦊12,.&_-\n", min_size=1, max_size=20).filter(str.strip))
    @example("a photo </s>")
    @example("a <unk> photo</s>of")
    def check(prompt):
        wanted = {name: own.tolist() for name, own in encoder.tokenize([prompt]).items()}
        assert {name: own.tolist() for name, own in copy([prompt]).items()} == wanted

    check()


def test_the_requirements_keep_out_the_tokenizers_release_that_cannot_encode():
    (wanted,) = map(Requirement, libraries_for({"file": "tokenizer.json", "cleaning": []}))
    assert list(wanted.specifier.filter(["0.20.0", "0.23.3", "1.0.1"])) == ["0.20.0", "0.23.3"]
