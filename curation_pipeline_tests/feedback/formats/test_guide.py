"""The examples in docs/adding-a-format.md work as they are printed."""

import re
import runpy

import pytest
import yaml

from curation_pipeline.feedback import formats
from curation_pipeline_tests.docs.pages import commands_in, examples_in, prose_of
from curation_pipeline_tests.docs.terminal import Terminal
from curation_pipeline_tests.feedback.folder import Folder, judgements_of
from curation_pipeline_tests.support.projects import REPOSITORY

GUIDE = REPOSITORY / "docs" / "adding-a-format.md"
# The page's fenced blocks, in order.
BLOCK_NAMES = [
    "grades.csv",
    "club_format.py",
    "curation.yaml",
    "the check",
    "its output",
    "the run",
    "show.py",
    "what that prints",
    "duels.txt",
    "duel_format.py",
]


@pytest.fixture
def club(tmp_path):
    return Folder(tmp_path / "club", "beach.jpg", "forest.jpg", "street.jpg").root


@pytest.fixture
def blocks(club, monkeypatch):
    """The page's blocks by name, with those that are files written into the current folder, beside the photos."""
    texts = dict(zip(BLOCK_NAMES, (example.text for example in examples_in(GUIDE)), strict=True))
    for name, text in texts.items():
        if "." in name:
            (club / name).write_text(text)
    monkeypatch.chdir(club)
    return texts


@pytest.mark.slow
def test_the_worked_example(blocks, club, tmp_path, resnet, capsys):
    with Terminal(resnet, tmp_path) as terminal:
        terminal.use_tiny_encoder(club / "curation.yaml")
        terminal.type(*commands_in(blocks["the check"]))
        assert blocks["its output"] in terminal.last_output
        terminal.type(*commands_in(blocks["the run"]))

    capsys.readouterr()
    runpy.run_path("show.py")
    assert capsys.readouterr().out == blocks["what that prints"]


def test_the_file_that_is_not_a_table(blocks, club):
    entry = yaml.safe_load(re.search(r"`(\{format: duels.*?\})`", prose_of(GUIDE))[1])
    project = yaml.safe_load(blocks["curation.yaml"])
    project["plugins"].append("duel_format.py")
    project["feedback"].append(entry)
    (club / "curation.yaml").write_text(yaml.safe_dump(project))

    duels = [row for row in judgements_of(club) if row["source"] == "duels.txt"]
    assert [(row["paths"], row["label"], row["reason"]) for row in duels] == [
        (["beach.jpg", "forest.jpg"], "a", None),
        (["forest.jpg", "street.jpg"], "a", None),
        ([], None, "duels.txt, line 3: it has no ' > '"),
    ]


def test_the_reference_names_every_member_and_every_import():
    members = [name for name in vars(formats.Format) if not name.startswith("_")]
    prose = prose_of(GUIDE)
    assert [name for name in (*members, *formats.__all__) if not re.search(rf"`(raise )?{name}\b", prose)] == []
