"""A split that a file's name, a folder or a Hub source states is its split, with no setting."""

import json
from collections import Counter

import datasets
import pytest
import yaml

from curation_pipeline.core.hashing.digests import file_digest
from curation_pipeline.errors import Rejected
from curation_pipeline.feedback.splits.names import split_from_cell, split_from_file_name, splits_from_folder_names
from curation_pipeline.starter.proposal import initialise_project
from curation_pipeline_tests.feedback.folder import Folder, read_project
from curation_pipeline_tests.support.projects import read_rows, write_rows
from curation_pipeline_tests.support.sources import png, write_files

FILES = {
    "test": "test.json eval.csv test1.csv test-dev.jsonl TEST.CSV testset.txt test-00000-of-00001.parquet testA.tar.gz "
    "PARA-GiaaTest.csv imgListTestNewRegression_score.txt test_koniq.csv val_test.csv evaluation.csv holdout.xlsx",
    "val": "validation.json val2017.json dev.tsv snli_dev.jsonl valid.csv imgListValidationRegression_score.txt",
    "train": "train.csv train2017.json PARA-GiaaTrain.csv imgListTrainRegression_score.txt training_labels.csv",
    None: "contest.csv latest.json train_station.csv train_test.csv train_and_test.csv trainers.csv valence.csv "
    "values.csv device.csv ab_test.csv taste_test.csv test_shots.csv test_retest.csv std_dev.csv human_eval.csv "
    "quality_evaluation.csv cross_validation.csv invalid.csv dog_training_school.csv test/ratings.csv",
}


@pytest.mark.parametrize("split", FILES)
def test_the_split_in_a_files_name(split):
    assert {name: split_from_file_name(name) for name in FILES[split].split()} == dict.fromkeys(
        FILES[split].split(), split
    )


def test_a_folder_with_other_words_needs_its_counterpart():
    names = ["val2017", "test_images", "seg_train", "seg_test", "blood test", "train station", "contest"]
    assert splits_from_folder_names(names) == {
        "val2017": "val",
        "test_images": "test",
        "seg_train": "train",
        "seg_test": "test",
    }


def test_cells_take_the_same_words():
    cells = ["Eval", "test-dev", "train2017", "validation_2nd_round"]
    assert list(map(split_from_cell, cells)) == ["test", "test", "train", "val"]
    with pytest.raises(Rejected, match="not train, val or test"):
        split_from_cell("a train in the snow")


def ratings(numbers):
    return ("image,rating\n" + "".join(f"{number}.png,{number % 5}\n" for number in numbers)).encode()


def pictures(folder, numbers):
    return {f"{folder}/{number}.png": png(number) for number in numbers}


def read_entries(root, images, *feedback):
    (root / "curation.yaml").write_text(yaml.safe_dump({"images": images, "feedback": list(feedback)}))
    return read_project(root)


def splits(feedback):
    return feedback.table["split"].to_pylist()


def test_after_init_each_file_is_its_split(tmp_path):
    tables = {"test.csv": ratings(range(20)), "train.csv": ratings(range(20, 40)), "val.csv": ratings(range(40, 60))}
    write_files(tmp_path / "data", pictures("photos", range(60)) | tables)
    notes = " ".join(initialise_project(tmp_path / "data", tmp_path).notes)
    assert splits(read_project(tmp_path)) == ["test"] * 20 + ["train"] * 20 + ["val"] * 20
    assert "test.csv is the test split" in notes
    assert "train one score" not in notes


@pytest.mark.parametrize(("first", "second"), [("eval.csv", "train.csv"), ("test/a.csv", "train/a.csv")])
def test_each_file_of_a_glob_has_its_split(tmp_path, first, second):
    write_files(tmp_path, pictures("photos", range(20)))
    write_files(tmp_path / "labels", {first: ratings(range(10)), second: ratings(range(10, 20))})
    found = read_entries(tmp_path, ["photos"], {"kind": "rating", "path": "labels/**/*.csv"})
    assert splits(found) == ["test"] * 10 + ["train"] * 10


def test_a_test_file_alone_trains_nothing_and_says_why(tmp_path):
    write_files(tmp_path, pictures("photos", range(20)) | {"test.csv": ratings(range(20))})
    entry = {"kind": "rating", "path": "test.csv"}
    found = read_entries(tmp_path, ["photos"], entry)
    assert set(splits(found)) == {"test"}
    assert "test.csv is the test split by its name" in found.metadata["note"]
    assert "'split_by_name: false'" in found.metadata["note"]
    found = read_entries(tmp_path, ["photos"], entry | {"split_by_name": False})
    assert found.metadata["train"] > 10
    assert "note" not in found.metadata


def test_a_column_comes_before_the_name(tmp_path):
    write_files(tmp_path, pictures("photos", range(2)) | {"test.csv": b"image,rating,split\n0.png,1,train\n1.png,2,\n"})
    assert splits(read_entries(tmp_path, ["photos"], {"kind": "rating", "path": "test.csv"})) == ["train", "test"]


@pytest.mark.parametrize("images", [["data"], ["data/*/images/*.png"], ["data/train2017/images", "data/eval/images"]])
@pytest.mark.parametrize("is_absolute", [False, True])
def test_images_have_the_split_of_their_folders(tmp_path, images, is_absolute):
    root = tmp_path / "dev"
    files = pictures("data/train2017/images", range(15)) | pictures("data/eval/images", range(15, 30))
    write_files(root, files | {"a.csv": ratings(range(30))})
    images = [str(root / path) for path in images] if is_absolute else images
    found = read_entries(root, images, {"kind": "rating", "path": "a.csv"})
    assert splits(found) == ["train"] * 15 + ["test"] * 15


@pytest.mark.parametrize("is_absolute", [False, True])
def test_a_folder_that_holds_everything_is_no_split(tmp_path, is_absolute):
    write_files(tmp_path, pictures("test", range(20)) | {"test/a.csv": ratings(range(20))})
    folder = str(tmp_path / "test") if is_absolute else "test"
    entry = {"kind": "rating", "path": f"{folder}/a.csv"}
    assert read_entries(tmp_path, [folder], entry).metadata["train"] > 10
    assert set(splits(read_entries(tmp_path, [folder], entry | {"split_by_folder": True}))) == {"test"}


def write_shard(path, numbers):
    columns = {
        "image": [{"bytes": png(number), "path": None} for number in numbers],
        "rating": [number % 5 for number in numbers],
        "caption": [f"{('low', 'best')[number % 2]} quality, thing {number}" for number in numbers],
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image()).to_parquet(path)


@pytest.mark.parametrize("entry", [{"kind": "rating"}, {"format": "quality_tags"}])
def test_a_shard_has_the_split_in_its_name(tmp_path, entry):
    write_shard(tmp_path / "data" / "test-00000-of-00001.parquet", range(10))
    assert splits(read_entries(tmp_path, ["data"], entry)) == ["test"] * 10
    write_shard(tmp_path / "data" / "train-00000-of-00001.parquet", range(10, 20))
    assert splits(read_entries(tmp_path, ["data/*.parquet"], entry)) == ["test"] * 10 + ["train"] * 10


@pytest.mark.slow
def test_a_hub_source_has_the_split_that_it_asks_for(tmp_path):
    write_shard(tmp_path / "set" / "a.parquet", range(10))
    write_shard(tmp_path / "set" / "b.parquet", range(10, 20))
    files = [{"split": "train", "path": "a.parquet"}, {"split": "test", "path": "b.parquet"}]
    card = yaml.safe_dump({"configs": [{"config_name": "default", "data_files": files}]})
    (tmp_path / "set" / "README.md").write_text(f"---\n{card}---\n")
    found = read_entries(tmp_path, [{"path": "hf://set", "split": "test"}], {"kind": "rating"})
    assert splits(found) == ["test"] * 10


@pytest.mark.slow
def test_a_train_file_alone_is_judged_by_cross_validation(rated):
    rows = [{"image": row["image"], "rating": row["rating"]} for row in read_rows(rated.root / "rating.csv")]
    write_rows(rated.root / "train.csv", rows)
    project = rated.set(feedback=[{"kind": "rating", "path": "train.csv"}]).run("evaluation")
    assert set(project.table("judgements")["split"].to_pylist()) == {"train"}
    figures = [row for row in project.table("evaluation").to_pylist() if row["metric"] == "srcc"]
    assert {row["split"] for row in figures} == {"cv"}
    assert max(row["images"] for row in figures) == len(rows)


def test_the_apps_answers_train_beside_a_label_that_names_a_missing_image(tmp_path):
    folder = Folder(tmp_path, *(f"{number}.png" for number in range(20)))
    (tmp_path / "curation_answers").mkdir()
    answers = [{"image": file_digest(path), "paths": [path.name], "rating": 3} for path in tmp_path.glob("photos/*")]
    (tmp_path / "curation_answers" / "reward.stars.jsonl").write_text("\n".join(map(json.dumps, answers)))
    rows = folder.read_file("test.csv", "image,rating\nmissing.png,1\n0.png,2\n")
    outcomes = Counter((row["source"].endswith(".jsonl"), row["status"], row["split"]) for row in rows)
    from_file = {(False, "rejected", None): 1, (False, "ok", "test"): 1}
    assert outcomes == from_file | {(True, "ok", "train"): 19, (True, "set_aside", "train"): 1}
