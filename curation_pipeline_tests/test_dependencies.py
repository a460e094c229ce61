"""What the source imports is declared, and what is declared is in the lock file."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from curation_pipeline_tests.support.projects import REPOSITORY

PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]


def requirements(but_extras):
    lines = list(PROJECT["dependencies"])
    for extra, extra_lines in PROJECT["optional-dependencies"].items():
        if extra not in but_extras:
            lines += extra_lines
    return [Requirement(line) for line in lines if not line.startswith(PROJECT["name"])]


def imported_libraries():
    modules = set()
    for file in (REPOSITORY / "curation_pipeline").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                modules.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                modules.add(node.module)
    return {module.partition(".")[0] for module in modules} - {*sys.stdlib_module_names, "curation_pipeline"}


def test_every_library_that_the_source_imports_is_declared():
    declared = {canonicalize_name(requirement.name) for requirement in requirements(but_extras=("dev", "bench"))}
    distributions = packages_distributions()
    undeclared = [
        library
        for library in imported_libraries()
        if declared.isdisjoint(map(canonicalize_name, distributions.get(library, [library])))
    ]
    assert undeclared == []


def test_the_lock_file_has_an_allowed_version_of_every_dependency():
    pins = [line.split("==") for line in (REPOSITORY / "requirements-lock.txt").read_text().splitlines()]
    locked = {canonicalize_name(name): version for name, version in pins}
    for requirement in requirements(but_extras=("bench",)):
        assert locked[canonicalize_name(requirement.name)] in requirement.specifier, requirement
