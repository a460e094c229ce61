"""`phrases`: prompts that are read in parts, and features that cross the image's with the prompt's."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr

from curation_pipeline import load_reward
from curation_pipeline.encoders.phrases import split_into_phrases, texts_and_weights
from curation_pipeline.encoders.spec import EncoderSpec
from curation_pipeline.export.portable.__main__ import import_folder
from curation_pipeline.reward.heads.features import CROSSED, FeatureMap
from curation_pipeline_tests.encoders.scoring import run_to_scores
from curation_pipeline_tests.support import encoders
from curation_pipeline_tests.support.projects import Sandbox, write_rows

LONG = ", ".join(["a photo of a scene"] * 6)


@pytest.mark.parametrize(
    ("prompt", "wanted"),
    [
        ("a cat", ["a cat"]),
        ("a cat, oil paint;dusk,, ", ["a cat", "oil paint", "dusk"]),
        ("1,000 cats at f/2.8. Mr. Fox waits", ["1,000 cats at f/2.8. Mr. Fox waits"]),
        ("A cat sleeps. It rains!\nPhoto", ["A cat sleeps", "It rains", "Photo"]),
        ("猫\uff0c黄昏", ["猫", "黄昏"]),
        ("?!", ["?!"]),
        (", ".join("abcdefghi"), [*"abcdefg", "h, i"]),
        ("बिल्ली\u0964 बस", ["बिल्ली", "बस"]),
        (50 * "猫", [48 * "猫", 2 * "猫"]),
        (20 * "café ", [(20 * "café ").strip()]),
    ],
)
def test_phrases(prompt, wanted):
    assert split_into_phrases(prompt) == wanted


@given(
    st.lists(
        st.none()
        | st.text("ab1 ,.\n猫-", min_size=1, max_size=40).flatmap(lambda text: st.sampled_from([text, 30 * text])),
        max_size=4,
    )
)
def test_no_letter_is_lost_and_each_prompts_weights_come_to_one(prompts):
    texts, weights = texts_and_weights(prompts, by_phrase=True)
    assert len(set(texts)) == len(texts)
    assert weights.sum(1) == pytest.approx([int(prompt is not None) for prompt in prompts], abs=1e-5)
    for prompt in filter(None, prompts):
        assert list(filter(str.isalnum, "".join(split_into_phrases(prompt)))) == list(filter(str.isalnum, prompt))


def test_a_vector_is_half_the_whole_prompts_and_half_its_phrases(clip):
    plain, phrased = (EncoderSpec.side_by_side([clip], Path(), phrases=flag).load() for flag in (False, True))
    whole, first, second = (
        vector / vector.norm() for vector in plain.encode_prompts(["a photo, a scene", "a photo", "a scene"])
    )
    found = phrased.prompt_vectors(["a photo, a scene", None, "a photo"])
    torch.testing.assert_close(found, torch.stack([whole / 2 + (first + second) / 4, 0 * whole, first]))

    endings = [f"{LONG}, a photo", f"{LONG}, a scene"]
    assert (plain.partly_unread(endings), phrased.partly_unread(endings)) == ([True, True], [False, False])
    assert torch.allclose(*plain.encode_prompts(endings), atol=1e-5)
    assert not torch.allclose(*phrased.encode_prompts(endings), atol=1e-5)


def test_crossed_features_are_centred_products_of_principal_components(clip):
    info, random = EncoderSpec.side_by_side([clip], Path(), phrases=True).load().info, torch.Generator().manual_seed(0)
    views = {
        name: torch.randn(200, width, generator=random) for name, width in (info.image_views | info.text_views).items()
    }
    features = FeatureMap(info, "score", prompts=True)
    features.fit(views)
    found = {name: features(views)[:, 0, block].double().numpy() for name, block in features.layout.blocks.items()}

    def kernel(name, count):
        directions, strengths, _ = np.linalg.svd(found[name], full_matrices=False)
        components = (directions * strengths)[:, :count]
        return components @ components.T / np.square(components).sum(1).mean()

    centring = np.eye(200) - 1 / 200
    wanted = centring @ (kernel("image", 32) * (0.7 * kernel("text", 16) + 0.3 * kernel("cosine", 1))) @ centring
    np.testing.assert_allclose(found[CROSSED] @ found[CROSSED].T, wanted, atol=2e-3)
    assert not features(views | {"text": 0 * views["text"]})[..., features.layout.blocks[CROSSED]].any()


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    """One prompt asks for light images, and the other for dark ones."""
    clip = encoders.transformers_clip(tmp_path_factory.mktemp("shallow_clip"), blocks=1)
    box = Sandbox(tmp_path_factory.mktemp("phrases"), clip).with_images(25)
    box.labels = [
        {
            "image": name,
            "prompt": [f"{LONG}, a photo", "a scene, a scene 2"][number % 2],
            "rating": 6 - value if number % 2 else value,
        }
        | {"split": "test" if number >= 19 else "train"}
        for number, scene in enumerate(box.scenes)
        for name, value in scene.items()
    ]
    write_rows(box.root / "rating.csv", box.labels)
    box.set(feedback=[{"kind": "rating", "path": "rating.csv", "aspect": "fit"}]).run("prompt_embeddings")
    assert "Set 'phrases: true'" in box.project.metadata("prompt_embeddings")["note"]
    run_to_scores(box.set(phrases=True))
    return box


def held_out(box):
    rows = [row for row in box.labels if row["split"] == "test"]
    return [box.photos / row["image"] for row in rows], [row["prompt"] for row in rows], [row["rating"] for row in rows]


@pytest.mark.slow
def test_turning_it_on_embeds_only_prompts_and_learns_what_each_prompt_wants(box):
    assert (box.computed("image_embeddings"), box.project.metadata("prompt_embeddings")["truncated"]) == (0, 0)
    reward, (images, prompts, ratings) = load_reward(box.project.checkpoint()), held_out(box)
    assert reward.checkpoint.lineage["heads"]["fit/score"]["crossed"] > 0
    assert spearmanr(reward.score(images, prompts), ratings)[0] > 0.8
    stored = box.rows("image_scores")[::9]
    found = reward.score([box.photos / row["path"] for row in stored], [row["prompt"] for row in stored])
    assert found == pytest.approx([row["score"] for row in stored], abs=0.02)


@pytest.mark.slow
def test_an_export_reads_phrases_alike(box):
    box.cli("export-reward", box.root / "phrased")
    package, (images, prompts, _) = import_folder(box.root / "phrased", "phrased_in_process"), held_out(box)
    prompts[0], wanted = None, load_reward(box.project.checkpoint())
    for runtime in ("torch", "onnx"):
        found = package.load(runtime).score(images, prompts, cautious=False)
        assert found == pytest.approx(wanted.score(images, prompts), abs=0.02)


@pytest.mark.slow
def test_both_towers_can_be_fine_tuned_with_it(box, tmp_path):
    tuning = {"steps": 2, "image_blocks": 1, "text_blocks": 1, "learning_rate": 1e-5}
    project = box.copy_to(tmp_path / "tuned").run(
        "reward_checkpoint", workdir="anew", train={"mode": "finetune", "data": "all", "finetune": tuning}
    )
    reward, (images, prompts, ratings) = load_reward(project.checkpoint() / "last"), held_out(box)
    assert reward.checkpoint.encoder.label.endswith("fine-tuned (reading phrases)")
    assert spearmanr(reward.score(images, prompts), ratings)[0] > 0.7
