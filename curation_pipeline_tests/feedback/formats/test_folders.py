"""`format: folders` takes an image's class, and its split, from the folders that it is in."""

import shutil

import pytest

from curation_pipeline_tests.feedback.folder import judgements_of, read_project
from curation_pipeline_tests.support.projects import Sandbox
from curation_pipeline_tests.support.sources import png, write_files

FOLDERS = {"format": "folders"}


def splits_and_classes(root, folders, images):
    """Puts one image into each of the `folders` below `data`, and reads them through the sources `images`."""
    write_files(root / "data", {f"{folder}/{seed}.png": png(seed) for seed, folder in enumerate(folders)})
    Sandbox(root, "hf:unused").set(images=images, feedback=[FOLDERS])
    return sorted((row["split"], row["label"]) for row in judgements_of(root))


def sort_into_folders(box, folder_for):
    """Moves each image of a project into `folder_for(its scene's number, its rating)`."""
    for scene, ratings in enumerate(box.scenes):
        for name, rating in ratings.items():
            folder = box.photos / folder_for(scene, rating)
            folder.mkdir(parents=True, exist_ok=True)
            (box.photos / name).rename(folder / name)


@pytest.mark.parametrize(
    "images",
    [
        ["data"],
        pytest.param(["hf://data"], marks=pytest.mark.slow),
        ["data/*/*/*.png"],
        ["data/train", "data/validation", "data/test"],
        ["data/train/good", "data/train/bad", "data/validation/good", "data/test/bad/*.png"],
    ],
)
def test_class_and_split_folders(tmp_path, images):
    rows = splits_and_classes(tmp_path, ["train/good", "train/bad", "validation/good", "test/bad"], images)
    assert rows == [("test", "bad"), ("train", "bad"), ("train", "good"), ("val", "good")]


def test_splits_in_any_spelling_and_place_and_a_class_that_is_spelled_like_one(tmp_path):
    rows = splits_and_classes(tmp_path, ["Train/valid", "valid/valid", "Val/invalid", "blurry/test"], ["data"])
    assert rows == [("test", "blurry"), ("train", "valid"), ("val", "invalid"), ("val", "valid")]


def test_folders_are_classes_and_splits(labelled):
    def folder_for(scene, rating):
        if scene == 0:
            return ""
        if scene == 1:
            return "new"
        split = "test" if scene == 2 else "train"
        return f"{split}/Good" if rating > 3 else f"{split}/bad"

    sort_into_folders(labelled, folder_for)
    rows = judgements_of(labelled.set(feedback=[FOLDERS]).root)
    assert {row["label"] for row in rows if row["status"] == "ok"} == {"Good", "bad", "new"}

    feedback = read_project(labelled.set(feedback=[FOLDERS | {"scores": {"bad": 0, "good": 1, "best": 2}}]).root)
    rows = feedback.table.to_pylist()
    assert {(row["label"], *row["target"]) for row in rows if row["status"] == "ok"} == {("good", 1), ("bad", 0)}
    assert sum(row["status"] == "unlabelled" for row in rows) == 8
    assert sum(row["split"] == "test" for row in rows) == 4
    assert "the class 'best'" in feedback.metadata["note"]


def test_each_source_may_be_a_class_folder(labelled):
    sort_into_folders(labelled, lambda _, rating: "cats" if rating > 3 else "dogs")
    for name in ("cats", "dogs"):
        shutil.move(labelled.photos / name, labelled.root)
    rows = judgements_of(labelled.set(images=["cats", "dogs"], feedback=[FOLDERS]).root)
    assert sorted(row["label"] for row in rows) == ["cats"] * 30 + ["dogs"] * 30
