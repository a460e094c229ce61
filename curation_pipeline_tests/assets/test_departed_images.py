"""Answers about pictures that were deleted or edited afterwards: what they still teach, and where they cannot."""

import shutil
from pathlib import Path

import pyarrow as pa
import pytest
from PIL import Image

from curation_pipeline.assets.checks import check_answers_used
from curation_pipeline.cli.gc.collection import collect_garbage
from curation_pipeline.core.store.tables import read_table
from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline.export.listing import Listing
from curation_pipeline.feedback.names.departed import find_departed
from curation_pipeline.feedback.names.keys import image_reference, name_key
from curation_pipeline.images.catalog import RAW_IMAGES_SCHEMA
from curation_pipeline.images.scan_records import image_id_of
from curation_pipeline_tests.support.apps import serving
from curation_pipeline_tests.support.projects import QUICK_TRAINING, Sandbox, picture

pytestmark = pytest.mark.slow


def rate_in_app(box, stars_by_path):
    with serving(box) as app:
        ids = app.ids()
        for path, stars in stars_by_path.items():
            app.answer("stars", [ids[path]], stars)


def delete(box, names):
    """Returns the ids that the files had."""
    ids = {image_id_of((box.photos / name).read_bytes()) for name in names}
    for name in names:
        (box.photos / name).unlink()
    return ids


def used_count(project):
    return project.table("judgements")["status"].to_pylist().count("ok")


def warning_of(box):
    result = check_answers_used(WorkFolder(box.project.config.work_path).require("image_embeddings"))
    return result.message if result.level == "warn" else None


@pytest.fixture
def box(tmp_path, resnet):
    """A project that has not run, of 40 images. The app has stars for 32, and `disliked` names those with under 3."""
    box = Sandbox(tmp_path / "project", resnet).with_images(8, unlabelled=2).set(**QUICK_TRAINING)
    stars = {name: round(rating) for scene in box.scenes for name, rating in scene.items()}
    rate_in_app(box, stars)
    box.disliked = [name for name in stars if stars[name] < 3]
    return box


def test_deleting_disliked_pictures_changes_nothing_that_was_learned(box):
    before = box.run()
    judgements, checkpoint = before.table("judgements"), before.checkpoint()
    edited, *deleted = box.disliked
    gone = delete(box, box.disliked)
    picture(99).save(box.photos / edited)

    after = box.run()
    assert after.table("judgements") == judgements
    assert after.checkpoint() == checkpoint
    assert warning_of(box) is None
    for table in ("image_scores", "curated_images", "image_issues"):
        assert not gone & set(after.table(table)["image_id"].to_pylist())
    assert not gone & {image for ids in after.table("label_next")["image_ids"].to_pylist() for image in ids}
    exported = [image.read() for _, (image,) in Listing(after, "sample_losses").read()]
    assert len(exported) == 32 - len(box.disliked)
    assert set(deleted).isdisjoint(after.table("image_scores")["path"].to_pylist())

    # A new answer trains afresh, from nothing but what the most thorough cleaning has left.
    collect_garbage(after.config, keep=0, forget_missing=True)
    rate_in_app(box, {"s9_0.png": 3})
    retrained = box.run()
    assert retrained.checkpoint() != checkpoint
    assert used_count(retrained) == 33
    assert (retrained.checkpoint() / "reward.json").read_text().count('"shift"')  # audited on the images that remain


def test_answers_without_vectors_are_counted_and_stop_nothing(box, tmp_path, clip):
    shutil.copytree(box.photos, tmp_path / "backup")
    delete(box, box.disliked[:3])  # before they were ever embedded
    assert used_count(box.run()) == 29
    assert warning_of(box).startswith("Training leaves out 3 answers about deleted or changed pictures")

    shutil.copytree(tmp_path / "backup", box.photos, dirs_exist_ok=True)
    assert used_count(box.run("image_embeddings")) == 32
    assert warning_of(box) is None

    delete(box, box.disliked)
    other = box.run("image_embeddings", encoder=clip)
    assert used_count(other) == 32 - len(box.disliked)
    assert "no embedding of them by this encoder" in warning_of(box)
    collect_garbage(other.config, forget_missing=True)
    assert used_count(box.run("image_embeddings")) == 32  # back at the first encoder

    assert used_count(box.run("image_embeddings", train={"mode": "finetune"})) == 32 - len(box.disliked)
    assert "fine-tuning needs the pictures themselves" in warning_of(box)


def test_a_deleted_picture_keeps_its_split_and_its_versions(tmp_path, resnet):
    box = Sandbox(tmp_path / "project", resnet)
    for folder in ("train", "test"):
        (box.photos / folder).mkdir()
    for number in range(6):
        picture(number, size=(96, 96)).save(box.photos / "train" / f"{number}.png")
    Image.open(box.photos / "train/0.png").save(box.photos / "train/0-copy.jpg", quality=95)
    picture(9).save(box.photos / "test/9.png")
    rate_in_app(box, {path.relative_to(box.photos).as_posix(): 2 for path in box.photos.glob("*/*")})
    work = WorkFolder(box.project.config.work_path)

    judgements = box.run("judgements").table("judgements")
    versions = work.require("judgements").table("versions")
    assert len(versions) == 2
    assert judgements["split"].to_pylist().count("test") == 1
    delete(box, ["train/0.png", "test/9.png"])
    assert box.run("judgements").table("judgements") == judgements
    assert work.require("judgements").table("versions") == versions


def test_a_label_that_names_a_deleted_file_by_path_is_rejected(box):
    name = box.disliked[0]
    (box.root / "ratings.csv").write_text(f"image,rating\n{name},1\ns9_0.png,2\n")
    box.set(feedback=[{"kind": "rating", "path": "ratings.csv"}]).run("judgements")
    delete(box, [name])
    unused = [row for row in box.run("judgements").table("judgements").to_pylist() if row["status"] == "rejected"]
    assert [(row["source"], row["reason"].endswith(f"no image is named '{name}'")) for row in unused] == [
        ("ratings.csv", True)
    ]


def test_a_departed_image_has_its_stored_row_or_else_the_path_of_its_answer():
    stored = read_table(Path(__file__).parents[1] / "released" / "departed-1.parquet")
    names = pa.array([[name_key(image_reference(image_id, "then.jpg"))] for image_id in ("a" * 64, "b" * 64, "no id")])
    departed = find_departed([names], RAW_IMAGES_SCHEMA.empty_table(), [stored], ["photos"])
    assert departed.select(["path", "prompt"]).to_pylist() == [
        {"path": "test/cat.jpg", "prompt": "a cat"},
        {"path": "then.jpg", "prompt": None},
    ]
