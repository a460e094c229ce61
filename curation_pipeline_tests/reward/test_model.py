import shutil
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from curation_pipeline import load_reward
from curation_pipeline.core.errors import CurationError, EncoderError, InputError, NewerFormatError
from curation_pipeline_tests.support import encoders
from curation_pipeline_tests.support.projects import REPOSITORY, figure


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


def test_scores_are_on_the_rating_scale_with_percentiles(rated):
    ratings, reward = rated.scenes[4], load_reward(rated.run("reward_checkpoint").checkpoint())
    scores = reward.score([rated.photos / name for name in ratings], "a scene 4")
    np.testing.assert_allclose(scores, list(ratings.values()), atol=0.8)
    assert reward.percentile(scores).argsort().tolist() == scores.argsort().tolist()
    assert reward.score([]).shape == (0,)


def test_heat_maps_and_classes(mixed, reward):
    heat = reward.heat_map(mixed.photos / "s9_0.png")[0]
    assert heat[0, 0] > 0.5 > heat[-1, -1]
    darkest = min(mixed.scenes[4], key=mixed.scenes[4].get)
    assert reward.classes()[reward.class_probabilities(mixed.photos / darkest)[0].argmax()] == "dark"


def test_the_example_raises_a_reward_by_gradient_ascent_without_dagster(mixed, tmp_path):
    shutil.copytree(mixed.project.checkpoint(), tmp_path / "moved")
    darkest = min(mixed.scenes[0], key=mixed.scenes[0].get)
    command = [
        sys.executable,
        "-X",
        "importtime",
        REPOSITORY / "examples" / "gradient_ascent.py",
        tmp_path / "moved",
        mixed.photos / darkest,
        tmp_path / "out.png",
    ]
    result = mixed.command(command)
    before, after = map(float, result.stdout.split()[1::2])
    assert after > before + 0.1
    assert " dagster" not in result.stderr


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


def published_head(name):
    torch.manual_seed(0)
    if name == "one layer":
        return nn.Linear(768, 1)
    sizes = (768, 2048, 512, 256, 128, 32, 1) if name == "waifu" else (768, 1024, 128, 64, 16, 1)
    after = {
        "linear": lambda depth, width: [nn.Dropout()] * (depth < 3),
        "relu": lambda depth, width: [nn.ReLU(), nn.Dropout()][: (2, 2, 2, 1, 0)[depth]],
        "waifu": lambda depth, width: [nn.ReLU(), nn.BatchNorm1d(width), nn.Dropout()][: (3, 3, 3, 3, 1, 0)[depth]],
    }[name]
    layers = nn.Sequential(
        *(
            part
            for depth in range(len(sizes) - 1)
            for part in (nn.Linear(*sizes[depth : depth + 2]), *after(depth, sizes[depth + 1]))
        )
    )
    for _ in range(30):
        layers(torch.randn(16, 768) / 28)  # gives batch norm statistics of its own
    layers[-1].bias.data += 5
    return nn.ModuleDict({"layers": layers}).eval()


@pytest.mark.parametrize("name", ["one layer", "linear", "relu", "waifu"])
def test_an_imported_head_scores_as_it_did_and_can_be_started_from(rated, tmp_path, name):
    encoder, head = encoders.open_clip_model(tmp_path / "clip", width=768, quick_gelu=True), published_head(name)
    torch.save(head.state_dict(), tmp_path / "head.pth")
    rated.cli("import-head", tmp_path / "head.pth", rated.root / "imported", "--encoder", encoder)
    project = rated.run("evaluation", encoder=encoder, start_from="imported", evaluation={"compare": False})
    rows = project.table("raw_images").to_pylist()[:6]
    expected = getattr(head, "layers", head)(
        nn.functional.normalize(torch.from_numpy(project.embeddings(row["image_id"] for row in rows)))
    )
    np.testing.assert_allclose(
        load_reward(rated.root / "imported").score(rated.photos / row["path"] for row in rows),
        expected.detach()[:, 0],
        atol=2e-3,
    )
    assert load_reward(project.checkpoint()).checkpoint.heads[0].spec.imported
    assert figure(project, "rating") > 0.8


def test_an_import_runs_no_pickle_and_refuses_plain_gelu(rated, tmp_path):
    torch.save(published_head("linear"), tmp_path / "module.pth")
    with pytest.raises(InputError, match="not a bare state dict"):
        rated.cli("import-head", tmp_path / "module.pth", tmp_path / "out")
    torch.save(published_head("linear").state_dict(), tmp_path / "head.pth")
    with pytest.raises(EncoderError, match="QuickGELU"):
        rated.cli(
            "import-head",
            tmp_path / "head.pth",
            tmp_path / "out",
            "--encoder",
            encoders.open_clip_model(tmp_path / "clip", width=768),
        )
