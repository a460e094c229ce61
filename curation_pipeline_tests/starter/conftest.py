"""Fixtures for the tests of `curation init`."""

import pytest

from curation_pipeline.core.config.loading import load_config
from curation_pipeline.starter.checking import check_project
from curation_pipeline.starter.proposal import initialise_project
from curation_pipeline_tests.starter.label_files import NAMES
from curation_pipeline_tests.support.projects import encoded, picture


@pytest.fixture
def init(tmp_path):
    """Writes the files, and returns the entries without their paths, and the notes. `check` must accept them."""

    def init(files, pictures=NAMES):
        for name, content in ({name: encoded(picture(n)) for n, name in enumerate(pictures)} | files).items():
            (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "data" / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        proposal = initialise_project(tmp_path / "data", tmp_path)
        init.checked = "\n".join(verdict[1] for verdict in check_project(load_config(tmp_path)))
        assert "are rejected" not in init.checked
        return [{k: v for k, v in entry.items() if k != "path"} for entry in proposal.feedback], "\n".join(
            proposal.notes
        )

    return init


@pytest.fixture
def here(tmp_path):
    (tmp_path / "here").mkdir()
    return tmp_path / "here"
