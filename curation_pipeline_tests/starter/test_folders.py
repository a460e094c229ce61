"""When `curation init` takes the images' folders for labels."""

import tarfile

import pytest

from curation_pipeline.starter.proposal import propose_project
from curation_pipeline_tests.support.projects import picture


@pytest.mark.parametrize(
    ("folders", "entries", "split"),
    [
        (
            ["train/Good", "train/bad", "test/Good", "test/bad"],
            [{"scores": {"bad": 0, "Good": 1}}],
            "2 train, 0 val, 2",
        ),
        (["train/cat", "train/dog", "valid/cat"], [{}], "2 train, 1 val, 0"),
        (["cat", "dog"], [{}], "folders (class"),
        (["2023-05", "2024-01"], [], "no feedback"),
        (["10_fox", "5_dog"], [], "no feedback"),
    ],
)
def test_class_and_split_folders(init, folders, entries, split):
    proposed, notes = init({}, [f"{folder}/1.png" for folder in folders])
    assert proposed == [{"format": "folders"} | entry for entry in entries]
    assert "folder" in notes
    assert split in init.checked


def test_class_folders_in_a_tar(init, tmp_path):
    (tmp_path / "data").mkdir()
    with tarfile.open(tmp_path / "data" / "set.tar", "w") as archive:
        for number, name in enumerate(["train/good/1.png", "train/bad/2.png", "test/bad/3.png", "notes.csv"]):
            picture(number).save(tmp_path / "one.png")
            archive.add(tmp_path / "one.png" if number < 3 else __file__, name)
    entries, notes = init({}, [])
    assert entries == [{"format": "folders", "scores": {"bad": 0, "good": 1}}]
    assert "Passed over 'notes.csv' in set.tar" in notes
    assert "2 train, 0 val, 1 test" in init.checked


def test_the_app_takes_no_albums_for_classes(init, tmp_path):
    init({}, ["holiday/1.png", "family/1.png"])
    assert propose_project(tmp_path / "data", tmp_path, guess_classes=False).feedback == []
