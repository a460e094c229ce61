"""`curation run` from start to end, and what it leaves in Dagster's history."""

import json
import sys

import dagster as dg
import pytest
from dagster._core.storage.tags import REPOSITORY_LABEL_TAG
from typer.testing import CliRunner

from curation_pipeline.assets import raw_images
from curation_pipeline.assets.checks import project_checks
from curation_pipeline.assets.graph import ASSETS
from curation_pipeline.cli import app
from curation_pipeline.core.progress import log
from curation_pipeline.orchestration.run_history import LOCKED_FOLDER_TAG
from curation_pipeline_tests.support.projects import Sandbox

pytestmark = pytest.mark.slow

CURATION = [sys.executable, "-m", "curation_pipeline"]
# Presses Ctrl+C as the 30th file is read, and again while the scan is being saved.
PRESSES_CTRL_C_TWICE = """
import signal
from curation_pipeline.cli import main
from curation_pipeline.images import inventory, scan

def pressing_before_call(number, function):
    calls = []
    def pressing(*arguments):
        calls.append(arguments)
        if len(calls) == number:
            signal.raise_signal(signal.SIGINT)
        return function(*arguments)
    return pressing

scan.hand_on_if_usable = pressing_before_call(30, scan.hand_on_if_usable)
inventory.write_atomically = pressing_before_call(1, inventory.write_atomically)
main()
"""


@pytest.fixture(autouse=True)
def _no_dagster_home(monkeypatch):
    monkeypatch.delenv("DAGSTER_HOME", raising=False)


def history_of(box, monkeypatch):
    """The instance that `dagster dev` opens in the project's folder."""
    monkeypatch.chdir(box.root)
    return dg.DagsterInstance.from_config(str(box.root))


def statuses(instance):
    return [run.status.value for run in reversed(instance.get_runs())]


def test_a_run_ends_with_the_answer_and_shows_in_dagsters_history(ran, tmp_path, monkeypatch):
    box = ran.copy_to(tmp_path / "pets").set(curate={"topk": 3})
    (box.photos / "broken.png").write_bytes(b"no picture")
    partial = box.cli("run", "evaluation")
    whole = box.cli("run")

    sections = box.project.metadata("report")["sections"]
    verdict = sections["How good is the model?"][0]
    assert verdict in partial.stdout
    assert "Report:" not in partial.stdout
    assert "Next: 'curation run' brings the rest up to date: " in partial.stdout
    assert "Choosing the images to keep" not in partial.stderr

    assert whole.exit_code == 0
    assert "Choosing the images to keep" in whole.stderr
    assert "Training and auditing the model" not in whole.stderr
    assert "Warning: 1 of 61 image files are rejected" in whole.stdout
    assert whole.stdout.count(verdict) == 1
    assert whole.stdout.endswith(f"Report: {box.project.report()}\nNext: {sections['What to do next'][0]}\n")

    with history_of(box, monkeypatch) as instance:
        assert statuses(instance) == ["SUCCESS", "SUCCESS"]
        in_code_location = {REPOSITORY_LABEL_TAG: "__repository__@curation_pipeline.definitions"}
        assert instance.get_runs_count(dg.RunsFilter(job_name="pets_everything", tags=in_code_location)) == 2
        assert set(instance.all_asset_keys()) == {dg.AssetKey(["pets", name]) for name in ASSETS}
        for check in project_checks(box.project.config):
            key = dg.AssetCheckKey(dg.AssetKey(["pets", check.asset]), check.name)
            assert instance.get_latest_asset_check_evaluation_record(key).run_id == instance.get_runs()[0].run_id

    idle = box.command([sys.executable, "-X", "importtime", *CURATION[1:], "run"])
    assert idle.stdout.startswith("Nothing to do: everything was up to date.\n")
    imports = idle.stderr + (box.root / "work" / "run.log").read_text()
    imported = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert ("dagster" in imported, "torch" in imported) == (True, False)


def test_without_a_project_it_says_how_to_make_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(app, ["run"], env={"CURATION_PROJECT": None})
    assert result.exit_code == 1
    assert result.stderr.startswith("Error: There is no curation.yaml here. Make one with 'curation init FOLDER'")


def test_a_check_that_stops_the_run_is_one_message(rated):
    rated.edit("rating.csv", lambda rows: [row | {"image": "gone.png"} for row in rows[:40]] + rows[40:])
    result = rated.cli("run")
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.count("Error") == 1
    assert result.stderr.splitlines()[-1].startswith("Error: The check few_rejected stops the run: 40 of 60 ")


def test_a_bug_and_what_is_printed_go_to_the_log_but_a_warning_is_shown(rated, monkeypatch):
    def take_inventory(*_, **__):
        print("A library's chatter")
        log.warning("The disk is slow.")
        raise ZeroDivisionError("no images")

    monkeypatch.setattr(raw_images, "take_inventory", take_inventory)
    result = rated.cli("run", "raw_images", "--json")
    events = [json.loads(line) for line in result.stdout.splitlines()]
    run_log = rated.root / "work" / "run.log"
    assert (result.exit_code, result.stderr) == (1, "")
    assert {"event": "warning", "text": "The disk is slow."} in events
    assert events[-1]["text"].startswith("raw_images failed with ZeroDivisionError: no images. This may be a bug.")
    assert events[-1]["text"].endswith(str(run_log))
    assert all(part in run_log.read_text() for part in ("A library's chatter", "in take_inventory"))


def test_ctrl_c_even_twice_keeps_the_work_and_cancels_the_run(rated, monkeypatch):
    stopped = rated.command([sys.executable, "-c", PRESSES_CTRL_C_TWICE, "run", "raw_images"])
    assert stopped.returncode == 130
    assert stopped.stderr.splitlines()[-1].startswith("Stopped. Finished work is kept")
    assert "Traceback" not in stopped.stderr

    assert rated.cli("run", "raw_images").exit_code == 0
    assert rated.computed("raw_images") == 60 - 29
    with history_of(rated, monkeypatch) as instance:
        assert statuses(instance) == ["CANCELED", "SUCCESS"]


def test_dagster_home_gets_the_run_and_no_telemetry_and_a_killed_run_is_closed(tmp_path, monkeypatch):
    box = Sandbox(tmp_path / "pets", encoder="timm:unused").with_images(1)
    home = tmp_path / "home"
    monkeypatch.setenv("DAGSTER_HOME", str(home))
    assert box.cli("run", "raw_images").stderr.startswith(f"Error: DAGSTER_HOME is {home}. Set it to ")

    home.mkdir()
    with dg.DagsterInstance.get() as instance:
        for work_folder in (box.root / "work", tmp_path / "another"):
            tags = {LOCKED_FOLDER_TAG: str(work_folder)}
            instance.add_run(dg.DagsterRun("pets_everything", tags=tags, status=dg.DagsterRunStatus.STARTED))
        assert box.cli("run", "raw_images").exit_code == 0
        assert statuses(instance) == ["FAILURE", "STARTED", "SUCCESS"]
    assert not list(home.rglob("event.log"))  # where Dagster gathers what it will send
    assert not (box.root / ".dagster").exists()
