import pytest

from curation_pipeline_tests.support.projects import Sandbox


@pytest.fixture
def labelled(tmp_path):
    """Like `rated`, but with no encoder, for tests that only read the feedback."""
    return Sandbox(tmp_path / "pets", "hf:unused").with_images(15).with_feedback("rating")
