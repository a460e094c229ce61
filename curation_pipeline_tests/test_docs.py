"""The docs' project files are valid, and their commands and Python run."""

import re
import shlex
import shutil
import subprocess

import pytest

from curation_pipeline.core.config.base import Settings
from curation_pipeline.core.config.loading import load_config
from curation_pipeline.core.config.project import ProjectConfig
from curation_pipeline.feedback.inputs import Inputs
from curation_pipeline.orchestration.definitions import project_definitions
from curation_pipeline_tests.support.projects import BIN, REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]


def blocks(language):
    found = (
        (page, re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)) for page in PAGES
    )
    return [
        pytest.param(text, id=f"{page.stem}-{number}") for page, texts in found for number, text in enumerate(texts)
    ]


@pytest.fixture
def pets(mixed, tmp_path, monkeypatch):
    box = mixed.copy_to(tmp_path / "pets")
    shutil.copy(box.photos / "s0_0.png", box.root / "photo.png")
    monkeypatch.chdir(box.root)
    return box


@pytest.mark.parametrize("text", [*blocks("yaml"), *(path.read_text() for path in REPOSITORY.glob("examples/*.yaml"))])
def test_project_files(text, tmp_path):
    (tmp_path / "curation.yaml").write_text(text)
    config = load_config(tmp_path)
    assert len(Inputs(config).formats) == len(config.feedback)
    assert project_definitions(config).resolve_all_job_defs()


@pytest.mark.parametrize("text", blocks("python"))
def test_python(text, pets):
    names = {}
    exec(text, names)
    assert len(names) > 2
    if "defs" in names:
        (pets.root / "team.py").write_text(text)
        finished = pets.command([BIN / "dagster", "asset", "materialize", "-f", "team.py", "--select", "shortlist"])
        assert finished.returncode == 0, finished.stderr
    if "STRATEGIES" in names:
        (pets.root / "mine.py").write_text(text)
        subset = pets.run("hard_subset", plugins=["mine.py"], select={"strategy": "easiest"}).table("hard_subset")
        assert set(subset["reason"].to_pylist()) == {"low loss"}


@pytest.mark.parametrize("text", blocks("sh"))
def test_commands(text, pets):
    for words in (shlex.split(line, comments=True) for line in text.replace("\\\n", "").splitlines()):
        if words[:2] in (
            ["curation", "init"],
            ["curation", "ui"],
            ["curation", "serve"],
            ["curation", "export-reward"],
        ):
            assert pets.cli(words[1], "--help").exit_code == 0  # they block or are slow, and have tests of their own
        elif words[0] == "curation":
            assert pets.cli(*words[1:]).exit_code == 0
        elif words[:2] == ["dagster", "asset"]:
            assert pets.command([BIN / "dagster", *words[1:]]).returncode == 0
        elif words[0] == "make":
            assert subprocess.run([*words, "--dry-run"], cwd=REPOSITORY, capture_output=True).returncode == 0
        else:
            assert words[0] in ("source", "pip") or words == ["dagster", "dev"]


def test_benchmark_commands_name_scripts_and_flags_that_exist():
    commands = re.findall(r"`python (benchmarks/\w+\.py)([^`]*)`", (REPOSITORY / "docs" / "benchmarks.md").read_text())
    assert len(commands) > 8
    for script, arguments in commands:
        source = (REPOSITORY / script).read_text() + (REPOSITORY / "benchmarks" / "common.py").read_text()
        assert all(f'"{flag}"' in source for flag in re.findall(r"--[\w-]+", arguments))


def test_every_setting_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    sections = [ProjectConfig, *Settings.__subclasses__()]
    assert not [
        name for section in sections for name in section.attributes_by_key() if not re.search(rf"\b{name}\b", text)
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\(([^)]+)\)", page.read_text())):
        assert (page.parent / target).exists()
        if anchor:
            assert re.search(
                rf"^#+ {anchor.replace('-', '.')}$",
                (page.parent / target if target else page).read_text().replace("'", ""),
                re.MULTILINE | re.IGNORECASE,
            )
