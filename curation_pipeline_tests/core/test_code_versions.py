"""The versions of this package's source, and what is remembered of it between processes."""

import os

import pytest

from curation_pipeline.core.hashing import code
from curation_pipeline.core.hashing.remembered import remembered, remembered_folder

SOURCES = {
    "__init__.py": "",
    "asset.py": "def run():\n    from curation_pipeline.inner import helper\n",
    "inner/__init__.py": "from .limits import LIMIT\n",
    "inner/helper.py": "from ..shared import scale\n",
    "inner/limits.py": "LIMIT = 1\n",
    "shared.py": 'def scale():\n    """Returns a number."""\n    return 1\n',
    "unrelated.py": "VALUE = 1\n",
}


def forget_in_this_process():
    for value in vars(code).values():
        if hasattr(value, "cache_clear"):
            value.cache_clear()


def version_in_a_new_process():
    forget_in_this_process()
    return code.module_version("curation_pipeline.asset")


@pytest.fixture(autouse=True)
def _nothing_remembered(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A small package, which is hashed in place of the real one."""
    for name, source in SOURCES.items():
        file = tmp_path / "curation_pipeline" / name
        file.parent.mkdir(exist_ok=True)
        file.write_text(source)
    monkeypatch.setattr(code, "_FOLDER_ABOVE_PACKAGE", str(tmp_path))
    yield tmp_path / "curation_pipeline"
    forget_in_this_process()


@pytest.fixture
def parsed(monkeypatch):
    """The source of each file that is parsed."""
    sources = []
    parse = code._parse
    monkeypatch.setattr(code, "_parse", lambda source: sources.append(source) or parse(source))
    return sources


def test_a_later_process_parses_only_the_edited_file(package, parsed):
    first_version = version_in_a_new_process()
    parsed.clear()
    assert version_in_a_new_process() == first_version
    assert parsed == []

    (package / "shared.py").write_bytes(b"scale = abs\n")
    assert version_in_a_new_process() != first_version
    assert parsed == [b"scale = abs\n"]


@pytest.mark.parametrize(("name", "counts"), [("shared.py", True), ("inner/limits.py", True), ("unrelated.py", False)])
def test_an_edit_of_an_imported_file_counts_even_with_the_same_size_and_time(package, name, counts):
    first_version = version_in_a_new_process()
    before = (package / name).stat()
    (package / name).write_text(SOURCES[name].replace("1", "2"))
    os.utime(package / name, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (version_in_a_new_process() != first_version) == counts


def test_comments_docstrings_and_layout_play_no_part(package):
    first_version = version_in_a_new_process()
    (package / "shared.py").write_text('# Why.\n\ndef scale():\n    """Other words."""\n    return (1)  # one\n')
    assert version_in_a_new_process() == first_version


def test_another_python_or_parser_parses_again(package, parsed, monkeypatch):
    version_in_a_new_process()
    parsed_first = list(parsed)
    monkeypatch.setattr(code, "_PARSER_VERSION", "another")
    version_in_a_new_process()
    assert parsed == parsed_first * 2


def test_a_result_that_was_cut_short_is_computed_again():
    remembered(["key"], lambda: {"value": 12})
    (file,) = os.scandir(remembered_folder())
    os.truncate(file, file.stat().st_size - 2)
    assert remembered(["key"], lambda: {"value": 13}) == {"value": 13}
    assert remembered(["key"], dict) == {"value": 13}


def test_a_cache_folder_that_cannot_be_written_is_no_error(tmp_path):
    (tmp_path / "cache").write_text("a file, where the folder would be")
    assert remembered(["key"], lambda: {"value": 1}) == {"value": 1}
