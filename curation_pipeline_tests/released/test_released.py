"""What a release stored opens, whole, in every later one."""

import json
import tarfile
from pathlib import Path

import pytest
from typer.testing import CliRunner

from curation_pipeline import Project, load_reward, materialize
from curation_pipeline.app.columns import stored_columns
from curation_pipeline.app.results import PipelineResults, latest_outputs
from curation_pipeline.cli import app
from curation_pipeline.core.store.history import History
from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline_tests.released.names import names
from curation_pipeline_tests.released.write import assessed
from curation_pipeline_tests.support.projects import QUICK_TRAINING

ARCHIVES = sorted(Path(__file__).parent.glob("format-*.tar.xz"))
LATEST_RELEASE = "format-5.tar.xz"  # which is run again with its own settings
QUICK_RUN = QUICK_TRAINING | {"select": {"strategy": "random"}, "losses": {"folds": 2}}


@pytest.mark.slow
@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_a_released_work_folder(archive, tmp_path):
    with tarfile.open(archive) as tar:
        tar.extractall(tmp_path, filter="data")
    project, expected = Project.load(tmp_path), json.loads((tmp_path / "expected.json").read_text())
    for name, rows in expected["tables"].items():
        assert project.table(name).select(list(rows[0])).to_pylist() == rows
    assert project.embeddings([expected["tables"]["raw_images"][0]["image_id"]])[0].tolist() == expected["vector"]
    for version, scores in expected["scores"].items():
        found = load_reward(project.checkpoint().with_name(version)).score_aspects(
            tmp_path / "photos" / "s0_0.png", "a scene 0"
        )
        assert [scores_of_aspect[0] for scores_of_aspect in found.values()] == pytest.approx(scores, abs=0.02)
    for version, values in expected.get("assessed", {}).items():
        found = assessed(project.checkpoint().with_name(version), tmp_path / "photos" / "s0_0.png")
        assert found == pytest.approx(values, abs=0.02, rel=0.01)
    in_the_app = stored_columns(results := PipelineResults(project.config, latest_outputs(project.config)), "quality")
    assert {len(column()) for column in in_the_app.values()} == {len(results.files)}

    materialize(tmp_path, **({} if archive.name == LATEST_RELEASE else QUICK_RUN))
    assert [project.metadata(asset)["computed"] for asset in ("image_embeddings", "prompt_embeddings")] == [0, 0]
    assert_the_judgements_are_kept(project.table("judgements").to_pylist(), expected["tables"]["judgements"])


def assert_the_judgements_are_kept(rows, released_rows):
    """Each keeps its id, label, decision and split. But the app's answers, and the groups that have any, may train."""
    released_by_id = {row["sample_id"]: row for row in released_rows}
    assert sorted(row["sample_id"] for row in rows) == sorted(row["sample_id"] for row in released_rows)
    answered_groups = {row["group"] for row in rows if row["source"].startswith("curation_answers/")}
    for row in rows:
        before = released_by_id[row["sample_id"]]
        assert (row["label"], row["decision"]) == (before["label"], before["decision"])
        assert row["split"] == before["split"] or (row["split"] == "train" and row["group"] in answered_groups)


@pytest.mark.slow
@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_a_released_history_is_read_whole_and_gc_spares_what_a_released_project_needs(archive, tmp_path):
    with tarfile.open(archive) as tar:
        tar.extractall(tmp_path, filter="data")
    project = Project.load(tmp_path)
    stored = json.loads((project.config.work_path / "reward_checkpoint" / "history.json").read_text())
    history = History.load(WorkFolder(project.config.work_path))
    assert (history.current, history.pinned) == (stored["current"], stored["pinned"])
    for entry, as_stored in zip(history.entries, stored["entries"], strict=True):
        assert entry.model_dump(include=set(as_stored)) == as_stored

    ids = project.table("raw_images")["image_id"].to_pylist()
    vectors = project.embeddings(ids)
    assert CliRunner().invoke(app, ["gc", "--project", str(tmp_path)], catch_exceptions=False).exit_code == 0
    assert (Project.load(tmp_path).embeddings(ids) == vectors).all()
    assert project.checkpoint().name == stored["current"]


def released(file):
    return (Path(__file__).parent / file).read_text().splitlines()


def test_every_released_argument_flag_setting_and_key_is_still_there():
    assert set(released("names-9691c13.txt")) - set(names()) == set()
