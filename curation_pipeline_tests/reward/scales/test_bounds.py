"""A predicted rating stays within a quarter of its range beyond the scale."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from curation_pipeline import load_reward
from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.reward.checkpoints.checkpoint import Checkpoint
from curation_pipeline.reward.checkpoints.old_formats import add_scale_ends
from curation_pipeline.reward.heads.imported import ImportedHead, ImportedSpec
from curation_pipeline.reward.scales.bounds import bound_to_scale
from curation_pipeline.reward.scales.ends import stated_ratings
from curation_pipeline.reward.scales.scale import Scale
from curation_pipeline_tests.reward.generated import Study, as_pixels
from curation_pipeline_tests.support.projects import picture, read_rows


def test_ratings_on_the_scale_are_unchanged():
    ratings = torch.linspace(1, 5, 1001, requires_grad=True)
    bounded = bound_to_scale(ratings, (1, 5))
    assert torch.equal(bounded, ratings)
    assert torch.equal(torch.autograd.grad(bounded.sum(), ratings)[0], torch.ones(1001))


def test_far_out_ratings_keep_their_order_and_their_gradient_in_float32():
    distances = torch.logspace(-3, 6, 500)
    ratings = torch.cat([1 - distances.flip(0), 5 + distances]).requires_grad_()
    bounded = bound_to_scale(ratings, (1, 5))
    assert 0 < bounded.min() < 0.01
    assert 5.99 < bounded.max() < 6
    assert (bounded.diff() > 0).all()
    assert (torch.autograd.grad(bounded.sum(), ratings)[0] > 0).all()
    assert bound_to_scale(ratings.detach().numpy(), (1, 5)) == pytest.approx(bounded.detach().numpy(), abs=1e-6)


def test_the_slope_has_no_step_at_the_ends():
    ratings = torch.tensor([0.9999, 5.0001], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda values: bound_to_scale(values, (1, 5)), ratings)
    assert torch.autograd.grad(bound_to_scale(ratings, (1, 5)).sum(), ratings)[0].tolist() == pytest.approx(
        [1, 1], 1e-3
    )


@pytest.mark.parametrize("cautious", [False, True])
@pytest.mark.parametrize("shift", [-30, 30])
def test_a_head_far_off_its_scale_stays_near_it_and_in_order(ran, cautious, shift):
    reward = load_reward(ran.project.checkpoint())
    images = [picture([999, 0], quality) for quality in (0.25, 0.5, 0.75)]
    reward.checkpoint.heads[0].linear.bias += shift
    pixels = as_pixels(images).requires_grad_()
    scores = reward(pixels, cautious=cautious)
    assert ((scores > 0) & (scores < 6)).all()
    assert (scores.diff() > 0).all()
    assert torch.autograd.grad(scores.sum(), pixels)[0].flatten(1).any(1).all()
    assert reward.score(images, cautious=cautious) == pytest.approx(scores.tolist(), abs=1e-3)


def test_the_reward_of_an_odd_image_is_cautious_by_default_and_near_the_scale(ran):
    reward = load_reward(ran.project.checkpoint())
    blue = Image.new("RGB", (48, 48), "blue")
    found = reward.assess(blue)["quality"]
    assert 0 < found.cautious[0] < found.score[0] - 0.1
    assert reward(as_pixels([blue])).item() == pytest.approx(found.cautious[0], abs=1e-3)
    assert reward.score(blue) == found.score


def test_the_scale_is_that_of_the_training_ratings_widened_by_a_stated_one(ran, tmp_path):
    trained = [float(row["rating"]) for row in read_rows(ran.root / "rating.csv") if row["split"] == "train"]
    assert Checkpoint.load(ran.project.checkpoint()).heads[0].spec.scale.ends == (min(trained), max(trained))
    study = Study(tmp_path, images=40)
    task = study.learner(study.rows(60, "rating")).task
    task.sources[0] = replace(task.sources[0], stated_ratings=stated_ratings((-50, 50), None))
    assert [replace(task).scales.linear[0].ends, replace(task).scales.by_rank[0].ends] == [(-50, 50)] * 2


def test_an_imported_head_is_bounded_where_its_scale_is_known(tmp_path):
    encoder = Study(tmp_path, images=4).embeddings.info
    for name, ends in (("LAION aesthetic, ReLU", (1, 10)), ("LAION aesthetic, one layer", None)):
        imported = ImportedHead(ImportedSpec(name=name, widths=(8, 1), rectified=0, clamp=None))
        files = Checkpoint.from_imported(imported, encoder, "reward").files()
        manifest = json.loads(files["reward.json"])
        stored = manifest["heads"][0]["scale"].pop("ends")
        add_scale_ends(manifest)
        assert manifest["heads"][0]["scale"]["ends"] == ends == (stored and tuple(stored))


@pytest.mark.parametrize(
    ("fit", "stated", "ends"),
    [
        (Scale.by_rank, {}, (2, 4)),
        (Scale.by_rank, {"range": (1, 5)}, (1, 5)),
        (Scale.linear, {"range": (1, 5), "scale": "stars"}, (1, 5)),
        (Scale.linear, {"scores": {"bad": 0, "good": 7}}, (0, 7)),
        (Scale.linear, {}, None),
    ],
)
def test_what_an_earlier_format_reveals_of_its_scale(fit, stated, ends):
    scale = fit(np.array([2.0, 3, 3, 4]))
    stored = {"ratings": scale.ratings, "standard": scale.standard}
    entry = FeedbackSettings(kind="rating", path="a.csv", **stated)
    other = FeedbackSettings(kind="rating", path="a.csv", aspect="other", range=(0, 100))
    manifest = {
        "lineage": {"feedback": [other.dump_without_secrets(), entry.dump_without_secrets()]},
        "calibration": [{"head": "reward/score", "link": f"rating:{entry.scale or 'a.csv'}", "scale": dict(stored)}],
        "heads": [{"aspect": "reward", "head": "score", "scale": dict(stored)}],
    }
    add_scale_ends(manifest)
    assert manifest["heads"][0]["scale"]["ends"] == ends
