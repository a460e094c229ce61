"""What an earlier release stored may hold settings that a project file can no longer have."""

import json
import tarfile

import dagster as dg
import pytest

from curation_pipeline import Project
from curation_pipeline.assets.graph import ASSETS, run_stages
from curation_pipeline.core.config.loading import read_config
from curation_pipeline.core.config.training import TrainSettings
from curation_pipeline.core.store.checkpoints import read_manifest
from curation_pipeline.core.store.history import History
from curation_pipeline.core.store.pinning import pin
from curation_pipeline.core.store.workdir import WorkFolder
from curation_pipeline.orchestration.definitions import project_definitions
from curation_pipeline.training.promotion.promoter import training_basis
from curation_pipeline_tests.support.projects import REPOSITORY


@pytest.fixture
def released(tmp_path):
    with tarfile.open(REPOSITORY / "curation_pipeline_tests" / "released" / "format-5.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def test_a_checkpoints_auto_head_is_read_as_linear(released):
    stored = read_manifest(Project.load(released).checkpoint())["lineage"]["train"]
    assert stored["head"] == "auto"
    assert TrainSettings.from_stored(stored).head == "linear"


def test_the_default_head_is_no_change_of_settings_to_a_stored_history(released):
    config = read_config(released)
    work = WorkFolder(config.work_path)
    selection = work.require("hard_subset").metadata["settings"]
    basis = training_basis(config, work.require("reward_checkpoint"), selection, encoder=None, prompts=True)
    assert basis["training settings"] == History.load(work).entries[-1].basis["training settings"]


@pytest.mark.slow
def test_a_checkpoint_with_an_auto_head_is_evaluated_while_it_stays_in_use(released):
    # The released checkpoint has a head for every kind. Its ratings alone are enough here, and much quicker.
    project = Project.load(released)
    changes = {"feedback": [project.config.feedback[0].dump_without_secrets()], "evaluation": {"compare": False}}
    config = read_config(released, changes)
    work = WorkFolder(config.work_path)
    in_use = pin(work)
    run_stages(config, list(ASSETS)[: list(ASSETS).index("evaluation") + 1])
    assert work.require("reward_checkpoint").version == in_use
    assert len(work.require("evaluation").table())


@pytest.mark.slow
def test_stored_overrides_of_removed_settings_are_read_but_not_repeated(released):
    with (released / "curation.yaml").open("a") as project_file:
        project_file.write("\nautomation: {schedule: 0 3 * * *}\n")
    config = Project.load(released).config
    stored = {"curated_images": {"drop_near_duplicates": True}, "reward_checkpoint": {"head": "auto"}}
    for asset, overrides in stored.items():
        latest = config.work_path / asset / "latest.json"
        latest.write_text(json.dumps(json.loads(latest.read_text()) | {"overrides": overrides}))
        assert WorkFolder(config.work_path).require(asset).overrides == overrides
    schedule = project_definitions(config).resolve_schedule_def(f"{config.key_prefix}_schedule")
    (request,) = schedule.evaluate_tick(dg.build_schedule_context()).run_requests
    assert request.run_config == {}
