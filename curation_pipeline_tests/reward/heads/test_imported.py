"""Importing LAION's aesthetic predictors and waifu-scorer."""

import numpy as np
import pytest
import torch
from torch import nn

from curation_pipeline import load_reward
from curation_pipeline.errors import EncoderError, InputError
from curation_pipeline_tests.support import encoders
from curation_pipeline_tests.support.projects import QUICK_TRAINING, Sandbox, figure

pytestmark = pytest.mark.slow


def published_head(name):
    """A module in the layout of a published head, with random weights."""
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


@pytest.fixture(scope="module")
def embedded_with_clip(tmp_path_factory):
    """A rated project whose encoder gives vectors as wide as the published heads take."""
    folder = tmp_path_factory.mktemp("imported")
    encoder = encoders.open_clip_model(folder / "clip", width=768, quick_gelu=True)
    box = Sandbox(folder / "pets", encoder).with_images(15).with_feedback("rating")
    box.run("prompt_embeddings")
    return box


@pytest.mark.parametrize("name", ["one layer", "linear", "relu", "waifu"])
def test_an_imported_head_scores_as_it_did_and_can_be_started_from(embedded_with_clip, tmp_path, name):
    box = embedded_with_clip.copy_to(tmp_path / "pets")
    encoder = box.settings["encoder"]
    head = published_head(name)
    torch.save(head.state_dict(), tmp_path / "head.pth")
    box.cli("import-head", tmp_path / "head.pth", box.root / "imported", "--encoder", encoder)
    project = box.run("evaluation", start_from="imported", **QUICK_TRAINING)
    rows = project.table("raw_images").to_pylist()[:6]
    expected = getattr(head, "layers", head)(
        nn.functional.normalize(torch.from_numpy(project.embeddings(row["image_id"] for row in rows)))
    )
    np.testing.assert_allclose(
        load_reward(box.root / "imported").score(box.photos / row["path"] for row in rows),
        expected.detach()[:, 0],
        atol=2e-3,
    )
    assert load_reward(project.checkpoint()).checkpoint.heads[0].spec.imported
    assert figure(project, "rating") > 0.8


def test_an_import_runs_no_pickle_and_refuses_plain_gelu(embedded, tmp_path):
    torch.save(published_head("linear"), tmp_path / "module.pth")
    with pytest.raises(InputError, match="not a bare state dict"):
        embedded.cli("import-head", tmp_path / "module.pth", tmp_path / "out")
    torch.save(published_head("linear").state_dict(), tmp_path / "head.pth")
    with pytest.raises(EncoderError, match="QuickGELU"):
        embedded.cli(
            "import-head",
            tmp_path / "head.pth",
            tmp_path / "out",
            "--encoder",
            encoders.open_clip_model(tmp_path / "clip", width=768),
        )
