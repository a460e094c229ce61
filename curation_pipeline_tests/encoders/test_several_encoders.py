"""Several encoders side by side."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from curation_pipeline import load_reward
from curation_pipeline.core.config.loading import load_config
from curation_pipeline.encoders.batch_embedding import ImageEmbedder
from curation_pipeline.encoders.embeddings import View
from curation_pipeline.errors import ConfigError, EncoderError
from curation_pipeline.export.portable.__main__ import import_folder
from curation_pipeline.reward.fitting.regularisation import Regularisation
from curation_pipeline_tests.encoders.scoring import run_to_scores
from curation_pipeline_tests.support import encoders
from curation_pipeline_tests.support.projects import Sandbox, learner_of


@pytest.fixture(scope="module")
def box(tmp_path_factory, resnet):
    """The first encoder has no text tower, and the other two have one each."""
    root = tmp_path_factory.mktemp("several")
    clip = encoders.transformers_clip(root / "clip", blocks=1)
    names = [resnet, clip, encoders.transformers_siglip(root / "siglip", blocks=1)]
    box = Sandbox(root / "pets", names).with_images(15).with_feedback("rating", "mask").set(detail=1)
    box.run()
    shutil.rmtree(root / "siglip")
    return box


def scored(box):
    rows = [row for row in box.rows("image_scores") if row["aspect"] == "quality"][:6]
    return [box.photos / row["path"] for row in rows], [row["prompt"] for row in rows], rows


@pytest.mark.slow
def test_the_checkpoint_carries_them_all_and_gives_the_projects_scores(box):
    (files, prompts, rows), reward = scored(box), load_reward(box.project.checkpoint())
    found = reward.assess(files, prompts)["quality"]
    assert found.score == pytest.approx([row["score"] for row in rows], abs=0.01)
    assert found.novelty == pytest.approx([row["novelty"] for row in rows], abs=2)
    assert not np.array_equal(found.score, reward.score(files, None, "quality"))
    pixels = torch.from_numpy(np.stack([Image.open(file) for file in files])).permute(0, 3, 1, 2) / 255
    assert reward(pixels, prompts, "quality", cautious=False).tolist() == pytest.approx(found.score, abs=0.03)
    assert reward.heat_map(files).shape == (6, *reward.encoder.info.grid)


@pytest.mark.slow
def test_other_weights_are_refused_by_name(box, resnet, tmp_path):
    other = encoders.transformers_clip(tmp_path / "other", seed=1)
    with pytest.raises(EncoderError, match=r"other' \(weights \w+\) has other weights"):
        load_reward(box.project.checkpoint(), encoder=[resnet, other])


@pytest.mark.slow
def test_it_exports(box, tmp_path):
    box.cli("export-reward", tmp_path / "several", "--checkpoint", box.project.checkpoint())
    package, (files, prompts, rows) = import_folder(tmp_path / "several", "several"), scored(box)
    for runtime in ("torch", "onnx"):
        found = package.load(runtime).score(files, prompts, "quality")
        assert found == pytest.approx([row["score"] for row in rows], abs=0.02)


@pytest.mark.slow
def test_another_project_curates_with_it(box, tmp_path, resnet):
    other = Sandbox(tmp_path, resnet).with_images(2).set(checkpoint=str(box.project.checkpoint()))
    run_to_scores(other)
    wanted = {(row["path"], row["aspect"]): row["score"] for row in box.rows("image_scores")}
    found = {(row["path"], row["aspect"]): row["score"] for row in other.rows("image_scores")}
    assert len(found) == 16
    assert found == pytest.approx({key: wanted[key] for key in found}, abs=0.01)


@pytest.mark.slow
def test_adding_an_encoder_or_detail_embeds_only_what_is_new(rated, resnet, clip, monkeypatch):
    embedded, embed = [], ImageEmbedder.embed

    def watched(self, images, missing, *others):
        embedded.append({view.name: len(ids) for view, ids in missing.items()})
        return embed(self, images, missing, *others)

    monkeypatch.setattr(ImageEmbedder, "embed", watched)
    whole = {"pooled": 60, "mid": 60}
    for settings, wanted in [
        ({}, [whole]),
        ({"encoder": [resnet, clip]}, [whole]),
        ({"encoder": [clip, resnet]}, []),
        ({"encoder": clip}, []),
        ({"encoder": [resnet, clip], "detail": True}, [{"detail": 60}] * 2),
        ({"encoder": clip, "detail": True}, []),
    ]:
        embedded.clear()
        rated.run("image_embeddings", **settings)
        assert (settings, embedded) == (settings, wanted)


@pytest.mark.slow
def test_adding_one_is_compared_with_the_checkpoint_in_use(rated, resnet, clip):
    rated.run("reward_checkpoint")
    said = run_to_scores(rated, encoder=[resnet, clip]).metadata("reward_checkpoint")["promotion"]
    assert said.startswith(f"With {resnet} and {clip} in place of {resnet}, ")


@pytest.mark.slow
def test_the_weights_give_the_ridge_on_scaled_features(rated, resnet, clip):
    learner = learner_of(rated.set(encoder=[resnet, clip], prompts=False))
    task, design = learner.task, learner.design
    found = learner.fit(task.train, Regularisation(l2=2, beside=(3.0,))).predict(design, task.train)
    items = task.item[task.offsets[task.train]]
    features = design.features(design.views.read(items))[:, 0].double().numpy()
    first, second = (features[:, design.features.layout.blocks[name]] for name in ("image", "image_2"))
    assert second.shape[1] == sum(
        learner.embeddings.space(View(v)).read(np.arange(1)).size for v in ("pooled_2", "mid_2")
    )
    kernel = (0.25 * first @ first.T + 0.75 * second @ second.T) / 2 + 100
    ratings = np.array([rating for scene in rated.scenes for rating in scene.values()])[task.table_rows[task.train]]
    wanted = kernel @ np.linalg.solve(kernel + np.eye(len(kernel)) / 2, ratings - ratings.mean())
    assert np.corrcoef(found[task.offsets[task.train], 0, 0], wanted)[0, 1] > 0.999999


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"encoder": []}, "a list of names, not"),
        ({"encoder": ["timm:a", "timm:a"]}, "'timm:a' is listed twice"),
        ({"encoder": ["timm:a", "timm:b"], "train": {"mode": "finetune"}}, "Fine-tuning takes one encoder"),
    ],
)
def test_bad_settings(rated, settings, message):
    with pytest.raises(ConfigError, match=message):
        load_config(rated.set(**settings).file)
