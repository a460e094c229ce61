"""Promotion over several runs, with pins and rollbacks, on a real history of stand-in checkpoints."""

import shutil
from types import SimpleNamespace

import pytest

from curation_pipeline.core.store.pinning import pin, roll_back, unpin
from curation_pipeline.errors import ConfigError, StoreError
from curation_pipeline.training.promotion.promoter import training_basis
from curation_pipeline_tests.training.promotion.fakes import CONFIG, FakePair, FakeProject, label_counts, result

WORSE = FakePair([result(0.5, 0.9, -1)])


@pytest.fixture
def project(tmp_path):
    """A project that has the checkpoint "first" in use."""
    project = FakeProject(tmp_path)
    assert project.run("first") == "first"
    return project


def test_a_decision_holds_for_as_long_as_the_labels_stay(project):
    assert project.run("second", pair=WORSE) == "first"
    assert project.run("second") == "first"
    assert project.run("second", labels=61) == "second"


@pytest.mark.parametrize("rows_left", [5, 40])
def test_restoring_the_labels_ends_the_holding_back(project, rows_left):
    assert project.run("cut short", labels=rows_left) == "first"
    assert not project.latest.metadata["promoted"]
    assert project.run("first") == "first"
    assert project.latest.metadata["promoted"]


def test_rollback_holds_until_a_new_candidate_and_a_pin_until_it_is_lifted(project):
    with pytest.raises(ConfigError, match="no earlier checkpoint"):
        roll_back(project.work)
    assert project.run("second") == "second"
    assert roll_back(project.work) == project.version_of("first")
    assert project.run("second") == "first"
    pin(project.work)
    assert project.run("third") == "first"
    unpin(project.work)
    assert project.run("third") == "third"


def test_after_pin_and_unpin_the_newer_checkpoint_returns(project):
    assert project.run("second") == "second"
    pin(project.work, project.version_of("first"))
    assert project.run("second") == "first"
    unpin(project.work)
    assert project.run("second") == "second"


def test_a_rolled_back_model_does_not_return_with_a_few_labels_less(project):
    project.run("second")
    roll_back(project.work)
    assert project.run("second, less three images", labels=57) == "first"
    assert "which was rolled back" in project.reason
    assert project.run("second, with more labels", labels=70) == "second, with more labels"


def test_a_checkpoint_in_use_that_is_lost_is_not_replaced_unasked(project):
    shutil.rmtree(project.latest.folder)
    with pytest.raises(StoreError, match="is missing or damaged") as refusal:
        project.run("second", pair=WORSE)
    assert f"'curation pin {project.version_of('second')}'" in str(refusal.value)
    with pytest.raises(StoreError, match="is missing or damaged"):
        project.run_without_candidate(label_counts(60))
    pin(project.work, project.version_of("second"))
    unpin(project.work)
    assert project.run("second", pair=WORSE) == "second"


def test_heat_maps_cannot_stay_pinned_under_another_encoder(tmp_path):
    project = FakeProject(tmp_path)
    project.run("first", head="regions")
    assert project.run_without_candidate(label_counts(60), encoder="another") is None
    pin(project.work)
    with pytest.raises(ConfigError, match="needs another encoder"):
        project.run("second", pair=FakePair(can_stay=False), encoder="another", head="regions")


def test_with_nothing_to_train_on_the_model_stays_unless_its_answers_were_taken_back(project):
    assert project.run_without_candidate(label_counts(0)) == "first"
    assert "60 of 60 for quality" in project.reason
    assert project.run_without_candidate(label_counts(0, taken_back=60)) is None
    pin(project.work)
    assert project.run_without_candidate(label_counts(0, taken_back=60)) == "first"


def test_default_settings_keep_the_basis_that_histories_have_stored():
    basis = training_basis(CONFIG, SimpleNamespace(metadata={"heads": {}}), None, None, prompts=False)
    assert basis["training settings"] == "d45d32b6f1e6f9bf"
