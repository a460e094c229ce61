"""Installed outside the checkout, the package runs the main job. Its dependencies are this environment's."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest
import yaml

from curation_pipeline import Project
from curation_pipeline_tests.support.projects import MATERIALIZE, QUICK_TRAINING, REPOSITORY

pytestmark = pytest.mark.slow


def call(*command, cwd):
    finished = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=300)
    assert finished.returncode == 0, finished.stderr[-3000:]
    return finished.stdout


def data_files(package):
    """Returns the files that are not Python, such as templates and the demo's photographs."""
    files = [path for path in package.rglob("*") if path.is_file()]
    return {path.relative_to(package) for path in files if path.suffix not in (".py", ".pyc")}


def from_wheel(source):
    call(sys.executable, "-m", "build", "--no-isolation", cwd=source)  # by way of the sdist
    return next(source.glob("dist/*.whl"))


def from_git(source):
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
        call("git", *command, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("requirement", [from_wheel, from_git])
def test_init_and_materialize(requirement, rated, tmp_path):
    source, home, here = tmp_path / "source", tmp_path / "venv", tmp_path / "here"
    shutil.copytree(
        REPOSITORY / "curation_pipeline", source / "curation_pipeline", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / name, source)
    venv.create(home, symlinks=os.name == "posix")
    (next(home.glob("lib/*/site-packages")) / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    python = home / "bin" / "python"
    here.mkdir()
    call(
        python,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--ignore-installed",
        requirement(source),
        cwd=here,
    )
    assert str(home) in call(python, "-c", "import curation_pipeline; print(curation_pipeline.__file__)", cwd=here)

    package = next(home.glob("lib/*/site-packages")) / "curation_pipeline"
    assert data_files(package) == data_files(source / "curation_pipeline")

    call(home / "bin" / "curation", "init", rated.root, cwd=here)
    file = here / "curation.yaml"
    file.write_text(file.read_text().replace("hf:google/siglip-base-patch16-224", rated.settings["encoder"]))
    with file.open("a") as settings:
        yaml.safe_dump(QUICK_TRAINING, settings)
    call(python, "-m", "dagster", *MATERIALIZE[1:], cwd=here)
    call(home / "bin" / "curation", "export", "kept", cwd=here)
    assert len(list(here.glob("kept/*.png"))) == 30
    assert Project.load(file).report().stat().st_size > 10_000
