import pytest

from curation_pipeline.reward.tasks import task
from curation_pipeline_tests.reward.generated import Study
from curation_pipeline_tests.support.projects import Sandbox


@pytest.fixture(scope="session")
def _embedded(tmp_path_factory, resnet):
    box = Sandbox(tmp_path_factory.mktemp("embedded") / "pets", resnet).with_images(15).with_feedback("rating")
    box.run("prompt_embeddings")
    return box


@pytest.fixture
def embedded(_embedded, tmp_path):
    """A project of 60 rated images that are embedded already. Nothing is trained yet, and the test may change it."""
    return _embedded.copy_to(tmp_path / "pets")


@pytest.fixture
def generated(tmp_path):
    """Generated vectors for 2,400 images, from which a test makes judgements and learners."""
    return Study(tmp_path / "cache")


@pytest.fixture
def large(monkeypatch):
    """Makes a task count as large from 1,000 training rows."""
    monkeypatch.setattr(task, "LARGE_TASK_ROWS", 1000)
