"""The report as the app shows it, whichever release stored it."""

import re
import tarfile
from pathlib import Path

import pytest

from curation_pipeline.evaluation.report.in_app import report_for_app
from curation_pipeline_tests import released
from curation_pipeline_tests.support.projects import Sandbox

ARCHIVES = sorted(Path(released.__file__).parent.glob("format-*.tar.xz"))


def sections(page):
    return re.findall(r'<section id="(.*?)"', page)


def assert_leads_to_the_app(stored):
    page = report_for_app(stored)
    for advice in ("label_next", "curation export", "curation ui", "save your decisions", "Save decisions"):
        assert advice not in page
    assert sections(page) == sections(stored)
    assert ('href="./#review"' in page) == ("review" in sections(stored))
    assert "<nav" not in page[: page.index('id="conclusions"')]
    assert page.count("<nav") == stored.count("<nav")


def test_todays_report_leads_to_the_apps_tabs(ran):
    stored = ran.project.report().read_text()
    assert "curation export" in stored or "label_next" in stored
    assert_leads_to_the_app(stored)


@pytest.mark.slow
def test_the_report_of_a_folder_with_no_labels_leads_to_the_label_tab(tmp_path, resnet):
    stored = Sandbox(tmp_path, resnet).with_images(2).run().report().read_text()
    assert_leads_to_the_app(stored)
    assert 'href="./#label"' in report_for_app(stored)


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_a_released_report_leads_to_the_apps_tabs_and_opens_with_its_conclusions(archive):
    with tarfile.open(archive) as tar:
        stored = next(tar.extractfile(file).read() for file in tar if file.name.endswith("/report.html"))
    assert_leads_to_the_app(stored.decode())
