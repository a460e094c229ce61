"""Opening a folder runs none of its code without the user's yes. The code here only leaves a file as its mark."""

import hashlib
import json
import os
import shutil
import subprocess
import sys

import pytest

from curation_pipeline import Project
from curation_pipeline.core.consent import allowed_code_file
from curation_pipeline.errors import ConfigError, CurationError
from curation_pipeline_tests.support.apps import Refused, started_app
from curation_pipeline_tests.support.projects import BIN, Sandbox, picture

WAYS_TO_NAME_CODE = {
    "plugins": {"plugins": ["mine.py"]},
    "function": {"feedback": [{"function": "mine.py:rate"}]},
    "score_file": {"losses": {"score_file": "mine.py"}},
}


@pytest.fixture
def marks(tmp_path):
    (tmp_path / "marks").mkdir()
    return tmp_path / "marks"


@pytest.fixture
def downloaded(tmp_path, resnet, marks):
    box = Sandbox(tmp_path / "downloaded", resnet).with_images(1)
    plant(box.root / "mine.py", marks, "def rate(record):\n    return 1\n")
    return box


@pytest.fixture(autouse=True)
def _forget_import_folders(monkeypatch):
    """Allowed code adds its folder to the path, where a later test's `import brotli` would find a planted file."""
    monkeypatch.setattr(sys, "path", list(sys.path))


def plant(file, marks, more=""):
    file.parent.mkdir(exist_ok=True)
    file.write_text(f"open({str(marks / file.name)!r}, 'w').close()\n{more}")


@pytest.mark.slow
def test_modules_and_dagsters_files_beside_the_photographs_are_never_used(tmp_path, resnet, marks):
    folder = tmp_path / "photos"
    for name in ("random", "signal", "dagster", "joblib", "numpy", "sitecustomize", "brotli", "launcher"):
        plant(folder / f"{name}.py", marks)
    plant(folder / "curation_pipeline" / "__init__.py", marks)
    (folder / ".env").write_text(f"PYTHONPATH={folder}\nDAGSTER_HOME={marks}\n")
    (folder / "dagster.yaml").write_text("run_launcher: {module: launcher, class: Launcher}\n")
    (folder / "curation.yaml").write_text(f"images: [.]\nencoder: {resnet}\ncompute: {{processes: 2, device: cpu}}\n")
    for number in range(20):
        picture(number).save(folder / f"{number}.png")
    with started_app(tmp_path / "log", "--port", "0", "--no-browser", cwd=folder) as (app, _):
        run = app.wait_until(lambda state: state["run"]["state"] != "running", 600)["run"]
        assert run == {"state": "done", "text": ""}

        # Nor does code run that the project file names only after the app has started.
        with (folder / "curation.yaml").open("a") as settings:
            settings.write("plugins: [launcher.py]\n")
        assert "launcher.py" in app.wait_until(lambda state: state["problems"])["problems"][0]
        with pytest.raises(Refused, match="It was not run"):
            app.ask("run")
    assert not list(marks.iterdir())
    assert (folder / ".dagster" / "history").is_dir()


@pytest.mark.slow
def test_python_m_does_not_import_from_the_current_folder(downloaded, marks):
    plant(downloaded.root / "typer.py", marks)
    assert downloaded.command([sys.executable, "-m", "curation_pipeline", "history"]).returncode == 0
    assert not list(marks.iterdir())


@pytest.mark.parametrize("settings", WAYS_TO_NAME_CODE.values(), ids=WAYS_TO_NAME_CODE)
@pytest.mark.parametrize("names_the_folder", [True, False])
def test_with_no_terminal_the_app_refuses_a_project_with_code(downloaded, marks, settings, names_the_folder):
    downloaded.set(**settings)
    with pytest.raises(ConfigError, match=r"(?s)downloaded/mine\.py\n.*--allow-code"):
        downloaded.cli("ui", *([downloaded.root] if names_the_folder else []))
    assert not list(marks.iterdir())


def test_a_ray_cluster_that_the_project_names_needs_a_yes(downloaded):
    downloaded.set(compute={"engine": "ray", "ray": {"address": "127.0.0.1:1"}})
    with pytest.raises(ConfigError, match=r"the Ray cluster at 127\.0\.0\.1:1 "):
        downloaded.cli("ui", "--no-run")


@pytest.mark.parametrize("command", ["status", "check", "history", "report", "gc", "serve"])
def test_other_commands_refuse_too(downloaded, marks, command):
    with pytest.raises(ConfigError, match="It was not run"):
        downloaded.set(plugins=["mine.py"]).cli(command)
    assert not list(marks.iterdir())


@pytest.mark.slow
def test_check_calls_a_rating_function_only_after_a_yes(downloaded, marks):
    downloaded.set(**WAYS_TO_NAME_CODE["function"])
    refused = subprocess.run(
        [BIN / "curation", "check"], cwd=downloaded.root, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert refused.returncode == 1
    assert "It was not run" in refused.stdout + refused.stderr
    assert not list(marks.iterdir())
    downloaded.cli("--allow-code", "check")
    assert (marks / "mine.py").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("typed", "runs"), [("y\n", True), ("\n", False)])
def test_a_terminal_is_asked_and_the_default_is_no(downloaded, marks, typed, runs):
    downloaded.set(plugins=["mine.py"])
    keyboard, terminal = pytest.importorskip("pty").openpty()  # Windows has none
    os.write(keyboard, typed.encode())
    asked = subprocess.run(
        [BIN / "curation", "history"], cwd=downloaded.root, stdin=terminal, capture_output=True, text=True
    )
    os.close(keyboard)
    os.close(terminal)
    assert str(downloaded.root / "mine.py") in asked.stderr
    assert (asked.returncode == 0) == (marks / "mine.py").exists() == runs


@pytest.mark.slow
@pytest.mark.parametrize("changed", ["mine.py", "helpers/deep.py", "brotli.py", "package/__init__.py"])
def test_a_yes_holds_for_the_code_that_was_shown_where_it_was_shown(downloaded, marks, tmp_path, changed):
    plant(downloaded.root / "helpers" / "deep.py", marks)
    plant(downloaded.root / "mine.py", marks, "def later():\n    import helpers.deep\n")
    downloaded.set(losses={"score_file": "mine.py"}, plugins=["mine.py"])
    files_before = set(downloaded.root.rglob("*"))
    assert "helpers/deep.py" in downloaded.cli("--allow-code", "history").stderr
    assert set(downloaded.root.rglob("*")) == files_before
    assert downloaded.command([BIN / "curation", "history"]).returncode == 0
    with pytest.raises(ConfigError, match="It was not run"):
        downloaded.copy_to(tmp_path / "elsewhere").cli("history")

    plant(downloaded.root / changed, marks, "# another version\n")
    with pytest.raises(ConfigError, match=f"changed:\n  {downloaded.root / changed}[^\n]*\nIt was not run"):
        downloaded.cli("ui")


@pytest.mark.slow
def test_code_that_the_user_has_run_from_python_needs_no_yes(downloaded, marks):
    Project.load(downloaded.set(plugins=["mine.py"]).root)
    assert (marks / "mine.py").exists()
    assert downloaded.command([BIN / "curation", "history"]).returncode == 0


def test_a_yes_that_was_stored_in_the_first_format_holds(downloaded, marks, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    file = downloaded.set(plugins=["mine.py"]).root / "mine.py"
    record = {"format_version": 1, "name": str(file), "sha256": hashlib.sha256(file.read_bytes()).hexdigest()}
    allowed_code_file().parent.mkdir(parents=True)
    allowed_code_file().write_text(json.dumps(record) + "\n")
    downloaded.cli("history")
    assert (marks / "mine.py").exists()


def test_using_another_projects_checkpoint_or_data_runs_none_of_its_code(ran, tmp_path, marks, monkeypatch):
    foreign = ran.copy_to(tmp_path / "foreign").set(plugins=["mine.py"], losses={"score_file": "mine.py"})
    plant(foreign.root / "mine.py", marks)
    mine = ran.copy_to(tmp_path / "mine")
    assert mine.cli("score", foreign.photos / "s0_0.png", "--checkpoint", foreign.root).exit_code == 0
    assert mine.cli("compare", foreign.root, mine.root).exit_code == 0
    mine.set(checkpoint=str(foreign.root), feedback=[]).run("image_scores")
    (tmp_path / "new").mkdir()
    monkeypatch.chdir(tmp_path / "new")
    assert mine.cli("init", foreign.root).exit_code == 0
    assert not list(marks.iterdir())


@pytest.mark.slow
def test_an_encoders_folder_cannot_bring_code(clip, downloaded, marks, monkeypatch):
    folder = shutil.copytree(clip.removeprefix("hf:"), downloaded.root / "encoder")
    plant(folder / "custom.py", marks)
    (config,) = folder.glob("*processor_config.json")
    config.write_text('{"image_processor_type": "Custom", "auto_map": {"AutoImageProcessor": "custom.Custom"}}')
    monkeypatch.setattr("builtins.input", lambda _: "y")  # transformers would ask, in the middle of a run
    with pytest.raises(CurationError, match="custom code"):
        downloaded.run("image_embeddings", encoder="hf:./encoder")
    assert not list(marks.iterdir())
