"""The docs name every setting, and name nothing that does not exist."""

import importlib
import re

import pytest

from curation_pipeline.core.config.base import Settings
from curation_pipeline.core.config.inputs import FeedbackSettings
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline_tests.docs.pages import ALL_PAGES, prose_of
from curation_pipeline_tests.support.projects import REPOSITORY

DOCS = REPOSITORY / "docs"


def keys_in_tables(page):
    """Returns what stands in backticks in the first column of the page's tables."""
    first_cells = re.findall(r"^\|([^|]*)\|", prose_of(page), re.MULTILINE)
    return {key for cell in first_cells for key in re.findall(r"`([^`]+)`", cell)}


def dotted_settings(section=ProjectConfig, prefix=""):
    """Yields the full name of each setting, such as `compute.ray.address`. A list of entries counts as one setting."""
    for key, attribute in section.attributes_by_key().items():
        annotation = section.model_fields[attribute].annotation
        if isinstance(annotation, type) and issubclass(annotation, Settings):
            yield from dotted_settings(annotation, f"{prefix}{key}.")
        else:
            yield prefix + key


def test_the_project_files_page_has_a_row_for_each_setting_and_for_no_other():
    settings = set(dotted_settings())
    documented = keys_in_tables(DOCS / "project-file.md")
    assert len(settings) > 80
    assert settings - documented == set()

    sections = {name.partition(".")[0] for name in settings if "." in name}
    documented_in_sections = {key for key in documented if "." in key and key.partition(".")[0] in sections}
    assert documented_in_sections - settings == set()


def test_each_key_of_a_feedback_entry_has_a_row():
    assert set(FeedbackSettings.attributes_by_key()) - keys_in_tables(DOCS / "feedback.md") == set()


def test_benchmark_commands_name_scripts_and_flags_that_exist():
    commands = re.findall(r"`python (benchmarks/\w+\.py)([^`]*)`", prose_of(DOCS / "benchmarks.md"))
    assert len(commands) > 8
    for script, arguments in commands:
        source = (REPOSITORY / script).read_text() + (REPOSITORY / "benchmarks" / "common.py").read_text()
        for flag in re.findall(r"--[\w-]+", arguments):
            assert f'"{flag}"' in source, f"{script} has no {flag}"


def anchors_of(page):
    """Returns the anchor of each heading, as GitHub makes it."""
    headings = re.findall(r"^#+ (.+)$", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", ALL_PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for link in re.findall(r"\]\(([^)]+)\)", prose_of(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link


@pytest.mark.parametrize("page", ALL_PAGES, ids=lambda page: page.name)
def test_files_of_the_repository_that_a_page_names_exist(page):
    named = re.findall(
        r"`((?:curation_pipeline|curation_pipeline_tests|benchmarks|examples)/[\w/.-]*)`", prose_of(page)
    )
    assert [path for path in named if not (REPOSITORY / path).exists()] == []


def test_the_readme_links_to_every_page():
    readme = prose_of(REPOSITORY / "README.md")
    pages = [page.relative_to(REPOSITORY).as_posix() for page in DOCS.rglob("*.md")]
    assert [page for page in pages if f"]({page})" not in readme] == []


def test_the_classes_and_registries_for_plug_ins_can_be_imported_as_the_docs_name_them():
    section = prose_of(DOCS / "architecture.md").partition("## Adding to it")[2]
    names = re.findall(r"`([a-z_]+(?:\.[a-z_]+)*)\.([A-Z]\w+)`", section)
    assert len(names) > 12
    for module, name in names:
        assert hasattr(importlib.import_module(f"curation_pipeline.{module}"), name), f"{module}.{name}"
