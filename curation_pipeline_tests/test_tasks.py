"""tasks.py, with its commands recorded and not run."""

import importlib.util
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from curation_pipeline_tests.support.projects import REPOSITORY


@pytest.fixture
def tasks(tmp_path):
    """The module, in a checkout that has no `.venv`."""
    for name in ("tasks.py", "pyproject.toml", "requirements-lock.txt"):
        shutil.copy2(REPOSITORY / name, tmp_path)
    spec = importlib.util.spec_from_file_location("tasks", tmp_path / "tasks.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def commands_of(tasks, name):
    """Returns the commands that a task runs, each program by its name alone."""
    commands = []

    def record(program, *arguments, **variables):
        if arguments[:2] == ("-m", "venv"):
            python = Path(tasks.program("python"))
            python.parent.mkdir(parents=True)
            python.touch()
            commands.append("venv")
        else:
            commands.append(" ".join([Path(program).stem, *arguments]))

    tasks.run = record
    tasks.install_browsers = lambda: None
    tasks.TASKS[name]()
    return commands


@pytest.mark.parametrize(("platform", "python"), [("linux", "bin/python"), ("win32", "Scripts/python.exe")])
def test_the_demo_installs_once_and_again_when_the_dependencies_change(tasks, platform, python):
    tasks.sys = SimpleNamespace(platform=platform, executable=sys.executable, version_info=sys.version_info)
    assert commands_of(tasks, "demo") == ["venv", "python -m pip install --editable .", "curation demo"]
    assert (tasks.VENV / python).exists()
    assert commands_of(tasks, "demo") == ["curation demo"]
    os.utime(tasks.INSTALLED, (0, 0))
    assert commands_of(tasks, "demo") == ["python -m pip install --editable .", "curation demo"]


def test_the_tests_install_the_locked_versions_and_lint_first(tasks):
    commands = commands_of(tasks, "test")
    assert commands[1] == "python -m pip install --constraint requirements-lock.txt --editable .[dev,ray]"
    assert [command.split()[0] for command in commands[2:]] == ["ruff", "ruff", "mypy", "lint-imports", "pytest"]
    assert commands_of(tasks, "install") == []


def test_an_old_python_is_refused_before_anything_is_made(tasks):
    tasks.OLDEST_PYTHON = (99, 0)
    with pytest.raises(SystemExit, match="needs Python"):
        commands_of(tasks, "demo")
    assert not tasks.VENV.exists()


@pytest.mark.slow
def test_a_command_gets_its_variables_and_its_failure_ends_the_task(tasks):
    with pytest.raises(SystemExit, match="7"):
        tasks.run(sys.executable, "-c", "import os, sys; sys.exit(int(os.environ['CODE']))", CODE="7")
