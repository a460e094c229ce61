"""Each asset does only new work."""

import json

import numpy as np
import pytest

from curation_pipeline import load_reward
from curation_pipeline.assets.graph import ASSETS
from curation_pipeline.errors import CurationError, StoreError
from curation_pipeline.images import decoding
from curation_pipeline_tests.support import encoders
from curation_pipeline_tests.support.projects import QUICK_TRAINING, encoded, picture

pytestmark = pytest.mark.slow


def work_done(box, **settings):
    """How many images were embedded, and whether anything was trained."""
    project = box.run("image_scores", **settings)
    return project.metadata("image_embeddings")["computed"], bool(project.metadata("reward_checkpoint")["computed"])


def test_only_what_changed_is_done_again(rated, tmp_path):
    assert (work_done(rated), work_done(rated)) == ((60, True), (0, False))
    for number in range(10):
        picture(number).save(rated.photos / f"new{number}.png")
    assert (work_done(rated), rated.computed("image_scores")) == ((10, False), 10)
    (rated.photos / "new0.png").rename(rated.photos / "renamed.png")
    assert work_done(rated) == (0, False)
    picture(99).save(rated.photos / "new1.png")
    assert work_done(rated) == (1, False)
    rated.edit("rating.csv", lambda rows: [rows[0] | {"rating": float(rows[0]["rating"]) + 0.1}, *rows[1:]])
    assert work_done(rated) == (0, True)
    assert work_done(rated, encoder=encoders.timm_model(tmp_path / "other", "test_resnet", seed=1)) == (70, True)
    assert work_done(rated, compute={"exact": True})[0] == 70


def test_a_mirrored_view_costs_no_second_decode_and_meets_no_other_file(rated, monkeypatch):
    from curation_pipeline.encoders import image_loading

    decodes = []
    monkeypatch.setattr(
        image_loading, "decode_opened", lambda *given: decodes.append(1) or decoding.decode_opened(*given)
    )
    plain = rated.run("image_embeddings", workdir="plain")
    flipped = rated.run("image_embeddings", flip=True)
    ids = plain.table("image_embeddings")["image_id"].to_pylist()
    assert len(decodes) == 2 * 60
    np.testing.assert_array_equal(plain.embeddings(ids), flipped.embeddings(ids))


def test_patch_tokens_are_cached_only_for_masked_images(mixed):
    assert mixed.project.metadata("image_embeddings")["with_patch_tokens"] == len(mixed.scenes)


def test_a_damaged_shard_is_computed_again_and_a_moved_folder_still_works(rated, tmp_path):
    scores = rated.run().table("image_scores")
    shard = min(rated.root.glob("work/cache/vectors/mid-*/*.h5"))  # the later one has the audit's pictures
    shard.write_bytes(shard.read_bytes()[:-9])
    assert work_done(rated) == (60, False)
    moved = rated.copy_to(tmp_path / "moved")
    rated.root.rename(tmp_path / "gone")
    assert moved.project.table("image_scores") == scores
    assert work_done(moved) == (0, False)


def test_bad_input_is_listed_and_the_run_goes_on_until_there_is_too_much(rated):
    damaged = bytearray(encoded(picture(0), "WEBP"))
    damaged[30:-2] = b"\xff" * (len(damaged) - 32)
    (rated.photos / "s0_0.png").write_bytes(damaged)
    (rated.photos / "s0_1.png").write_bytes(b"<html>")
    (rated.photos / "s0_2.png").unlink()
    rated.materialize()
    assert [(row["path"], row["reason"][:12]) for row in rated.rows("raw_images") if row["status"] != "ok"] == [
        ("s0_0.png", "cannot be de"),
        ("s0_1.png", "not an image"),
    ]
    assert [row["status"] for row in rated.rows("judgements")[:4]] == ["set_aside", "rejected", "rejected", "ok"]
    assert "s0_1.png" in rated.project.report().read_text()
    assert rated.project.metadata("image_embeddings")["first_rejection"].startswith("s0_0.png: cannot be decoded")
    with pytest.raises(CurationError, match="few_rejected"):
        rated.materialize(checks={"max_rejected": 0.01}, workdir="strict")
    assert not (rated.root / "strict" / "image_embeddings").exists()


def test_with_no_feedback_everything_materializes_and_says_why(rated):
    project = rated.materialize(feedback=[])
    assert all(project.metadata(asset) for asset in ASSETS)
    assert (len(project.table("hard_subset")), len(project.table("label_next"))) == (0, 60)
    with pytest.raises(StoreError, match="Add a 'feedback' entry"):
        project.checkpoint()


def test_status_says_what_is_stale_and_why(rated):
    def status():
        return dict(line.split(None, 1) for line in rated.cli("status").stdout.splitlines())

    assert status()["report"] == "stale: it has not been materialized"
    rated.with_feedback("rating", "mask").set(**QUICK_TRAINING).run()
    assert set(status().values()) == {"up to date"}
    picture(0).convert("1").save(rated.root / "masks" / "0.png")
    rated.set(select={"topk": 3})
    found = status()
    assert [found[asset] for asset in ("raw_images", "judgements", "sample_losses", "hard_subset")] == [
        "up to date",
        "stale: the mask files changed",
        "stale: judgements is stale",
        "stale: the setting 'select' changed",
    ]


def test_a_mask_aspect_scores_the_marked_share_and_is_not_scored_again_for_another_aspect(rated, clip):
    rated.set(encoder=clip)
    project = rated.with_feedback("rating", "mask").set(**QUICK_TRAINING).run("image_scores")
    shares = {row["path"]: row["score"] for row in rated.rows("image_scores") if row["aspect"] == "stain"}
    stained, clean = (
        [share for path, share in shares.items() if path.endswith("_0.png") == is_stained]
        for is_stained in (True, False)
    )
    assert min(stained) > max(clean)
    heat = load_reward(project.checkpoint()).heat_map(rated.photos / "s4_0.png")
    assert shares["s4_0.png"] == pytest.approx(heat.mean(), abs=1e-3)
    rated.edit("rating.csv", lambda rows: [rows[0] | {"rating": float(rows[0]["rating"]) + 0.1}, *rows[1:]])
    assert rated.run("image_scores").metadata("image_scores")["computed"] == 60


def test_an_upgrade_is_not_blamed_on_settings_or_files(rated):
    rated.run("judgements")
    record_file = next(rated.root.glob("*/judgements/latest.json"))
    record = json.loads(record_file.read_text())
    record["made_from"] |= {"its code": "earlier", "the setting 'feedback'": "hashed in an earlier way"}
    del record["made_from"]["the answers that were taken back"]
    record_file.write_text(json.dumps(record))
    assert " stale: its code changed\n" in rated.cli("status").stdout


def test_an_option_of_the_encoder_is_not_blamed_on_its_files(rated):
    rated.run("image_embeddings")
    status = rated.set(detail=True).cli("status").output
    assert "stale: the setting 'detail' changed" in status
    assert "encoder's files" not in status
