"""The audit: how a checkpoint's scores move when images are changed."""

import pytest
from PIL import Image

from curation_pipeline import load_reward
from curation_pipeline.evaluation.audit.changes import CHANGES
from curation_pipeline.evaluation.audit.sentences import exploit_sentences


@pytest.fixture(scope="module")
def reward(ran):
    return load_reward(ran.project.checkpoint())


def test_the_audit_measures_what_the_scores_do_and_warns_of_it(ran, reward):
    audit = {row["change"]: row for row in reward.checkpoint.audit}
    assert set(audit) == {"saturation", "sharpening", "brightness", "blur", "JPEG", "noise", "grid", "wrong prompt"}
    files = sorted(ran.rows("raw_images"), key=lambda row: row["image_id"])[: audit["blur"]["images"]]
    images = [Image.open(ran.photos / row["path"]) for row in files]
    for change in ("brightness", "noise"):
        shifts = reward.score(list(map(CHANGES[change], images))) - reward.score(images)
        assert audit[change]["shift"] == pytest.approx(shifts.mean(), abs=0.01)
    for text in ((ran.project.checkpoint() / "README.md").read_text(), ran.project.report().read_text()):
        assert "more brightness (+" in text
        assert "It ignores prompts" in text


def test_the_audit_claims_only_what_its_intervals_support():
    def sentence(**shifts):
        rows = [
            {"aspect": "a", "change": name, "images": 12, "cautious_shift": 0}
            | dict(zip(("low", "shift", "high", "in_deviations"), shifts.get(name, (-2, -1, -0.5, -1)), strict=True))
            for name in ("saturation", "sharpening", "brightness", "blur", "JPEG", "noise", "grid", "wrong prompt")
        ]
        return exploit_sentences(rows)[0]

    assert (
        sentence() == "On 12 images, the score for a does not clearly rise under any of the 7 changes that were tried."
    )
    assert "rises with a fine grid (+0.5)" in sentence(grid=(0.1, 0.5, 0.9, 0.5))
    assert "tried. It does not clearly fall with a fine grid," in sentence(grid=(-0.1, 0.5, 1.1, 0.5))


def test_the_audits_pictures_are_embedded_once(ran, tmp_path):
    box = ran.copy_to(tmp_path / "pets")
    before = set((box.project.config.cache_path / "vectors").rglob("*.h5"))
    box.set(train={"l2": 3}).run("reward_checkpoint")
    assert box.project.checkpoint().name != ran.project.checkpoint().name
    assert set((box.project.config.cache_path / "vectors").rglob("*.h5")) == before
