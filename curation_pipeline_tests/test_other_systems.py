"""What differs on Windows and macOS, as far as it can be imitated on Linux."""

import ast
import mimetypes
import ntpath
import os
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from curation_pipeline.core.store import files, locks
from curation_pipeline.core.store.atomic import atomic_path, write_atomically
from curation_pipeline.export.writers.file_names import FileNamer
from curation_pipeline.images import file_set
from curation_pipeline.reward.fitting.projected_features import FeatureShape, project_and_keep
from curation_pipeline_tests.support.apps import serving
from curation_pipeline_tests.support.projects import REPOSITORY
from curation_pipeline_tests.support.windows import imitate_windows_files

LONGEST_PATH_IN_A_WORK_FOLDER = 120  # as the docs say; Windows allows 260 for the whole path


@pytest.fixture
def refused(monkeypatch):
    """The paths that Windows would have refused to rename or delete."""
    monkeypatch.setattr(files, "_SECONDS_BEFORE_RETRIES", (0, 0))
    return imitate_windows_files(monkeypatch)


@pytest.mark.slow
def test_no_command_renames_or_deletes_an_open_file_or_makes_a_name_that_windows_forbids(ran, tmp_path, refused):
    box = ran.copy_to(tmp_path / "pets")
    (box.photos / "s0_0.png").unlink()
    work_folder = box.run().config.work_path
    names = [path.relative_to(work_folder).as_posix() for path in work_folder.rglob("*")]
    assert [name for name in names if re.search(r'[<>:"|?*\\]|[. ]$', name)] == []
    assert len({name.casefold() for name in names}) == len(names)
    assert max(map(len, names)) <= LONGEST_PATH_IN_A_WORK_FOLDER

    (tmp_path / "kept").mkdir()
    box.cli("export", tmp_path / "kept")
    box.cli("export-reward", tmp_path / "reward", "--runtime", "torch")
    box.cli("gc")
    assert refused == []


def test_kept_features_are_closed_before_their_file_is_replaced(tmp_path, refused):
    projected_items = []

    def project(items, mirrored):
        projected_items.extend(items)
        yield items, torch.from_numpy(items).float().view(-1, 1, 1)

    for count in (3, 5):
        keys = np.arange(count, dtype=np.uint64)
        features = project_and_keep(FeatureShape(1, count, 1, 1), project, tmp_path / "features", "digest", keys)
        assert features.rows(np.arange(count), 0).flatten().tolist() == list(range(count))
        del features
    assert projected_items == [0, 1, 2, 3, 4]
    assert refused == []


def test_a_file_is_replaced_once_its_reader_lets_go(tmp_path, refused, monkeypatch):
    path = tmp_path / "latest.json"
    path.write_bytes(b"old")
    with path.open("rb") as reader:
        with pytest.raises(PermissionError):
            write_atomically(path, b"new")
        assert list(tmp_path.iterdir()) == [path]
        monkeypatch.setattr(files, "time", SimpleNamespace(sleep=lambda seconds: reader.close()))
        write_atomically(path, b"new")
    assert path.read_bytes() == b"new"


def test_a_folder_takes_the_place_of_an_empty_one(tmp_path, refused):
    (tmp_path / "demo").mkdir()
    with atomic_path(tmp_path / "demo") as temporary:
        write_atomically(temporary / "file", b"")
    assert (tmp_path / "demo" / "file").exists()


def test_the_lock_file_that_marks_a_work_folder_is_kept_on_windows(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "sys", SimpleNamespace(platform="win32"))
    assert locks._lock_at(tmp_path / "lock").preserve_lock_file


def test_the_apps_files_have_their_types_whatever_the_registry_says(ran, monkeypatch):
    mimetypes.init()
    for suffix in (".html", ".js", ".css", ".svg"):
        monkeypatch.setitem(mimetypes.types_map, suffix, "text/plain")
    assert mimetypes.guess_type("main.js")[0] == "text/plain"
    with serving(ran) as app:
        paths = ("/", "/static/main.js", "/shared/parts.js", "/static/app.css", "/static/icon.svg")
        types = [app.fetch(path)[2].get_content_type() for path in paths]
    assert types == ["text/html", "text/javascript", "text/javascript", "text/css", "image/svg+xml"]


def test_exported_names_are_no_devices_and_differ_in_more_than_case_or_the_encoding_of_accents():
    namer = FileNamer(hide_splits=False)
    paths = ["AUX/nul.png", "com1.a.png", "console.png", "caf\u00e9.png", "CAFE\u0301.png"]
    names = [namer.name_for(path, "0" * 64, b"") for path in paths]
    assert names == ["AUX_/nul_.png", "com1_.a.png", "console.png", "caf\u00e9.png", "CAFE\u0301-00000000.png"]


@pytest.mark.parametrize(
    ("written", "folder"),
    [("D:/*.jpg", "D:/"), ("file:///D:/photos/*.jpg", "D:/photos"), ("file:///*.jpg", "/"), ("*.jpg", ".")],
)
def test_a_glob_on_a_drive(monkeypatch, written, folder):
    monkeypatch.setattr(file_set, "os", SimpleNamespace(path=ntpath))
    assert file_set._split_glob(file_set._FILE_SCHEME.sub("", written)) == (folder, "*.jpg")


@pytest.mark.slow
def test_a_command_prints_any_name_where_the_code_page_lacks_its_letters(tmp_path):
    command = [sys.executable, "-m", "curation_pipeline", "status", "--project", tmp_path / "猫.yaml"]
    finished = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True)
    assert "猫.yaml" in finished.stderr.decode()


def leaves_the_encoding_to_the_system(call):
    """Whether a call reads or writes a text file in the default encoding, which on Windows is not UTF-8."""
    name = ast.unparse(call.func)
    method = name.rpartition(".")[2]
    arguments = [ast.unparse(argument) for argument in [*call.args, *call.keywords]]
    if any(re.match(r"encoding=|'utf-8|(mode=)?'[rwax+]*b\+?'$", argument) for argument in arguments):
        return False
    has_text_mode = any(re.fullmatch(r"(mode=)?'[rwax]\+?'", argument) for argument in arguments)
    opens_text = method in ("open", "TemporaryFile", "NamedTemporaryFile") and has_text_mode and name != "tarfile.open"
    return opens_text or name == "open" or method in ("read_text", "write_text") or "text=True" in arguments


def test_every_text_file_is_opened_with_an_encoding():
    calls = [
        f"{file.name}:{node.lineno}"
        for file in (REPOSITORY / "curation_pipeline").rglob("*.py")
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.Call) and leaves_the_encoding_to_the_system(node)
    ]
    assert calls == []


@pytest.mark.slow
def test_the_source_uses_nothing_that_the_standard_library_lacks_on_windows(tmp_path):
    # Without the other libraries mypy takes seconds and not minutes, but only this kind of its errors is then real.
    options = ["--platform", "win32", "--no-site-packages", "--cache-dir", tmp_path]
    printed = subprocess.run([sys.executable, "-m", "mypy", *options], cwd=REPOSITORY, capture_output=True, text=True)
    assert "source files" in printed.stdout
    assert re.findall(r".*error: Module .*has no attribute.*", printed.stdout) == []
