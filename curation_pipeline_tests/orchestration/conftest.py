import pytest


@pytest.fixture
def box(ran, tmp_path):
    """A copy of a finished project of 60 rated images, which the test may change."""
    return ran.copy_to(tmp_path / "pets")
