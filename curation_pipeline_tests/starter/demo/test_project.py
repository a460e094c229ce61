"""The demo is made from what the package itself ships."""

import re
import sys

import pytest

from curation_pipeline.core.config.loading import load_config
from curation_pipeline.starter.demo.project import demo_project
from curation_pipeline_tests.support.projects import REPOSITORY


@pytest.mark.slow
def test_the_demo_is_made_without_scikit_image(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "skimage", None)
    config = load_config(demo_project(tmp_path / "demo"))
    assert len(list(tmp_path.glob("demo/images/*.jpg"))) == 250
    assert all(config.resolve(entry.path).is_file() for entry in config.feedback)


def test_every_photograph_has_its_credit():
    folder = REPOSITORY / "curation_pipeline/starter/demo/photos"
    credited = re.findall(r"^\| `(.+?)`", (folder / "CREDITS.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert credited == sorted(file.name for file in folder.glob("*.jpg"))
