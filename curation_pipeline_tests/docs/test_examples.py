"""The project files in the docs are valid, and their commands and Python run."""

import re
import shutil

import pytest

from curation_pipeline.core.config.loading import load_config
from curation_pipeline.feedback.inputs import Inputs
from curation_pipeline.orchestration.definitions import project_definitions
from curation_pipeline_tests.docs.pages import REFERENCE_PAGES, TUTORIALS, commands_in, examples_in
from curation_pipeline_tests.docs.terminal import Terminal, run_dagster
from curation_pipeline_tests.support.projects import REPOSITORY

# Its examples depend on each other, and a test of its own runs them together.
_FORMAT_GUIDE = REPOSITORY / "docs" / "adding-a-format.md"
PAGES = [page for page in REFERENCE_PAGES if page != _FORMAT_GUIDE]


def examples(language, pages=PAGES):
    """Returns a test parameter for each distinct example in this language."""
    id_by_text = {}
    for page in pages:
        texts = [example.text for example in examples_in(page) if example.language == language]
        for number, text in enumerate(texts):
            id_by_text.setdefault(text, f"{page.stem}-{number}")
    return [pytest.param(text, id=test_id) for text, test_id in id_by_text.items()]


@pytest.fixture
def pets(mixed, tmp_path, monkeypatch):
    """The finished project that the docs' examples speak of, as the current folder."""
    box = mixed.copy_to(tmp_path / "pets")
    shutil.copy(box.photos / "s0_0.png", box.root / "photo.png")
    monkeypatch.chdir(box.root)
    return box


@pytest.mark.parametrize(
    "text",
    [
        *examples("yaml", [*PAGES, *TUTORIALS]),
        *(pytest.param(path.read_text(), id=path.name) for path in REPOSITORY.glob("examples/*.yaml")),
    ],
)
def test_project_files(text, tmp_path):
    (tmp_path / "curation.yaml").write_text(text)
    config = load_config(tmp_path)
    assert len(Inputs(config).formats) == len(config.feedback)
    assert project_definitions(config).resolve_all_job_defs()


@pytest.mark.parametrize("text", examples("python"))
def test_python(text, pets):
    names = {}
    exec(text, names)
    assert len(names) > 2
    if "defs" in names:
        (pets.root / "team.py").write_text(text)
        run_dagster(["asset", "materialize", "-f", "team.py", "--select", "shortlist"])
    if "STRATEGIES" in names:
        (pets.root / "mine.py").write_text(text)
        subset = pets.run("hard_subset", plugins=["mine.py"], select={"strategy": "easiest"}).table("hard_subset")
        assert set(subset["reason"].to_pylist()) == {"low loss"}


@pytest.mark.slow
@pytest.mark.parametrize("text", examples("sh"))
def test_commands(text, request, tmp_path, monkeypatch):
    """An example that makes a project starts in an empty folder, and any other in a finished project."""
    if re.search(r"curation (init|ui) path/to/", text):
        rated = request.getfixturevalue("rated")
        (rated.root / "curation.yaml").unlink()
        (tmp_path / "new" / "path" / "to").mkdir(parents=True)
        monkeypatch.chdir(tmp_path / "new")
        shutil.copytree(rated.root, "path/to/data")
        shutil.copytree(rated.photos, "path/to/photos")
        encoder = rated.settings["encoder"]
    else:
        encoder = request.getfixturevalue("pets").settings["encoder"]
    with Terminal(encoder, tmp_path) as terminal:
        for words in commands_in(text):
            terminal.type(words)
