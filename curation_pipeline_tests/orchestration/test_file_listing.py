"""The sensor's listing of a project's files, in a real process of its own."""

import time

import pytest

from curation_pipeline import CurationError
from curation_pipeline.orchestration.file_listing import wait_for_listing
from curation_pipeline_tests.orchestration.helpers import list_in_this_process

pytestmark = pytest.mark.slow


def test_it_sees_what_this_process_would(rated):
    config, asked_at = rated.project.config, time.time()
    listing = wait_for_listing(config, since=asked_at, seconds=300)
    assert listing.started >= asked_at
    assert listing.versions == list_in_this_process(config, asked_at, 0).versions


def test_its_error_reaches_the_sensor(rated):
    (rated.root / "rating.csv").unlink()
    with pytest.raises(CurationError, match=r"rating\.csv"):
        wait_for_listing(rated.project.config, since=0, seconds=300)
