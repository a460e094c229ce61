import pytest

from curation_pipeline.core.hashing.digests import file_digest
from curation_pipeline_tests.support.projects import Sandbox


@pytest.fixture(scope="session")
def _scanned(tmp_path_factory, resnet):
    box = Sandbox(tmp_path_factory.mktemp("scanned") / "scanned", resnet).with_images(3)
    box.set(review={"duplicate_cosine": 1}).run("raw_images")
    return box


@pytest.fixture
def listed(_scanned, tmp_path):
    """A project with no feedback, whose 12 images a run has listed."""
    return _scanned.copy_to(tmp_path / "listed")


@pytest.fixture
def ids(_scanned):
    """The ids of those images, in the order of their names: s0_0.png, s0_1.png, ..."""
    return [file_digest(path) for path in sorted(_scanned.photos.glob("*.png"))]
