"""Fixtures for the tests of the app."""

import pytest

from curation_pipeline_tests.app import culling


@pytest.fixture(scope="session")
def folder_to_cull(tmp_path_factory, resnet):
    """260 pictures with no answers, embedded and checked for versions. Tests must not change it."""
    return culling.make_project(tmp_path_factory.mktemp("culling") / "box", resnet)
