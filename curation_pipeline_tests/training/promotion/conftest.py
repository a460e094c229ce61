import pytest

from curation_pipeline_tests.training.promotion.edits import invert_training_ratings


@pytest.fixture(scope="session")
def holding(ran, tmp_path_factory):
    """`ran`, after Dagster has trained a candidate on inverted labels. Tests must not change it."""
    box = invert_training_ratings(ran.copy_to(tmp_path_factory.mktemp("holding") / "pets"))
    box.materialize()
    return box
