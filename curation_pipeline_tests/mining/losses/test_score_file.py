"""Score files as they are written for Data-Juicer's image_ohem_selector."""

import gc
import json
import weakref

import numpy as np
import pytest
import torch
from PIL import Image

from curation_pipeline.errors import CurationError, StoreError

pytestmark = pytest.mark.slow

SCORE_FILE = """
import numpy as np
import torch

def model_factory(gain=1.0):
    model = torch.nn.Sequential(torch.nn.Linear(1, 1, bias=False), torch.nn.Dropout(0.5))
    model[0].weight.data.fill_(gain)
    return model

def score_fn(model, samples, images, device, offset=0):
    means = torch.tensor([[sum(np.asarray(image).mean() for image in row)] for row in images]).float().to(device)
    return model(means)[:, 0] + offset + torch.tensor([sample.get("extra", 0) for sample in samples], device=device)
"""


@pytest.fixture(autouse=True)
def _quick_collections():
    """Releasing a model collects garbage. That is slow unless all that earlier tests have left is exempt."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture
def box(rated):
    (rated.root / "loss.py").write_text(SCORE_FILE)
    return rated.set(feedback=[], encoder="hf:never/loaded", losses={"score_file": "loss.py", "batch_size": 7})


def brightness(box, name):
    return np.asarray(Image.open(box.photos / name)).mean()


def test_each_image_is_a_sample_and_the_highest_losses_are_kept(box):
    project = box.materialize(
        select={"topk": 3}, losses={"model_kwargs": {"gain": 2}, "score_kwargs": {"offset": 1}, "loss_field": "ohem"}
    )
    expected = sorted((2 * brightness(box, path.name) + 1 for path in box.photos.glob("*.png")), reverse=True)
    assert project.table("hard_subset")["ohem"].to_pylist() == pytest.approx(expected[:3])
    with pytest.raises(StoreError, match=r"There is no checkpoint\. There is no feedback"):
        project.checkpoint()


def test_json_lines_with_several_images_and_the_users_own_columns(box):
    rows = [{"pics": ["photos/s0_0.png", "photos/s0_1.png"], "extra": 1000}, {"pics": ["photos/s1_0.png"]}]
    (box.root / "data.jsonl").write_text("\n".join(map(json.dumps, rows)))
    project = box.run("hard_subset", images=["data.jsonl"], losses={"image_key": "pics"})
    expected = [1000 + brightness(box, "s0_0.png") + brightness(box, "s0_1.png"), brightness(box, "s1_0.png")]
    assert project.table("sample_losses")["loss"].to_pylist() == pytest.approx(expected)


def test_only_new_rows_are_scored_until_the_file_or_its_arguments_change(box):
    def computed(**losses):
        return box.run("sample_losses", losses=losses).metadata("sample_losses")["computed"]

    assert (computed(), computed()) == (60, 0)
    box.with_images(1)
    assert (computed(), computed(score_kwargs={"offset": 1})) == (4, 64)
    (box.root / "loss.py").write_text(SCORE_FILE + "# edited")
    assert computed() == 64


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda n: [1.0] * (n - 1), "returned 6 losses for 7 rows .photos, row 14"),
        (lambda n: [1, np.nan] + [1] * (n - 2), "not finite for photos, row 15\\."),
        (lambda n: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_a_fault_names_its_rows_keeps_finished_batches_and_releases_the_model(box, result, message):
    # In files, since a list that the functions fill would be part of their key.
    calls, released = box.root / "calls", box.root / "released"
    calls.write_text("")

    def factory():
        weakref.finalize(model := torch.nn.Linear(1, 1), released.touch)
        return model

    def score(model, samples, images, device):
        calls.write_text(calls.read_text() + ".")
        return result(len(samples)) if calls.read_text() == "..." else np.ones(len(samples))

    losses = {"score_file": None, "score_function": score, "model_function": factory}
    with pytest.raises(CurationError, match=message):
        box.run("sample_losses", losses=losses)
    gc.collect()
    assert released.exists()
    assert box.run("sample_losses", losses=losses).metadata("sample_losses")["reused"] == 14
