"""The records on which promotion relies open in each of their formats."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

from curation_pipeline import Project
from curation_pipeline.core.store.history import History
from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline.feedback.taken_back import read_taken_back
from curation_pipeline.training.promotion.label_counts import Shortfall, count_labels_from_lineage, label_changes

HERE = Path(__file__).parent


@pytest.mark.parametrize("archive", sorted(HERE.glob("format-*.tar.xz")), ids=lambda path: path.name)
def test_missing_labels_are_noticed_for_the_checkpoint_of_a_released_history(archive, tmp_path):
    with tarfile.open(archive) as tar:
        tar.extractall(tmp_path, filter="data")
    project = Project.load(tmp_path)
    assert History.load(WorkFolder(project.config.work_path)).current == project.checkpoint().name
    then = count_labels_from_lineage(project.checkpoint(), project.config)
    rows = project.table("judgements").select(["source", "status"]).to_pylist()
    ratings = sum(row["source"] == "rating.csv" and row["status"] != "rejected" for row in rows)
    now = then.model_copy(deep=True)
    assert not label_changes(then, now).shortfalls
    now.sources["rating.csv"].by_aspect["quality"] = 2
    assert label_changes(then, now).shortfalls == [Shortfall("rating.csv", "quality", ratings, ratings - 2)]


def test_a_history_of_format_2_opens_whole(tmp_path):
    stored = json.loads((HERE / "history-2.json").read_text())
    (tmp_path / "reward_checkpoint").mkdir()
    shutil.copy(HERE / "history-2.json", tmp_path / "reward_checkpoint" / "history.json")
    assert History.load(WorkFolder(tmp_path)).model_dump() | {"format_version": 2} == stored


def test_a_count_of_answers_taken_back_opens(tmp_path):
    shutil.copy(HERE / "taken-back-1.json", tmp_path / "taken_back.json")
    assert read_taken_back(tmp_path) == {"reward.stars.jsonl": 3}
