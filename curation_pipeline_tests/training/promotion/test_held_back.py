"""A candidate that is held back is announced wherever the model is used."""

import os
import subprocess

import pytest

from curation_pipeline import load_reward
from curation_pipeline.core.store import held_back
from curation_pipeline_tests.serving.client import server
from curation_pipeline_tests.support.apps import serving
from curation_pipeline_tests.support.projects import BIN


def how_to_take_it(box):
    return f"'curation pin {box.project.metadata('reward_checkpoint')['candidate']}' and then 'curation unpin'"


@pytest.mark.parametrize(
    "command",
    [
        "status",
        "report",
        "score {root}/photos/s0_0.png",
        "score {root}/photos/s0_0.png --checkpoint {root}",
        "export {new}",
        "export-reward {new} --runtime torch",
        "compare --by prefix",
    ],
)
def test_each_command_says_it_once(holding, tmp_path, command, caplog):
    output = holding.cli(*(word.format(root=holding.root, new=tmp_path / "new") for word in command.split()))
    assert (output.stderr + caplog.text).count(how_to_take_it(holding)) == 1
    assert "held back" not in output.stdout


@pytest.mark.parametrize("first_call", [lambda box, _: box.project.checkpoint(), lambda _, folder: load_reward(folder)])
def test_python_logs_it_once(holding, first_call, caplog, monkeypatch):
    monkeypatch.setattr(held_back, "_announced", set())
    folder = holding.project.metadata("reward_checkpoint")["path"]
    first_call(holding, folder)
    assert how_to_take_it(holding) in caplog.text
    load_reward(holding.project.checkpoint())
    assert caplog.text.count(how_to_take_it(holding)) == 1


def test_the_servers_health_has_it(holding, ran):
    with server(holding.root) as client:
        assert how_to_take_it(holding) in client.send("/health")[1]["held_back"]
    with server(ran.root) as client:
        assert client.send("/health")[1]["held_back"] is None


def test_the_app_and_the_report_show_it(holding):
    with serving(holding, "quality") as app:
        notice = app.ask("state")["model_notice"]
    assert notice["text"].startswith("An earlier model still scores the pictures.")
    assert notice["button"] == "Use the newest anyway"
    assert how_to_take_it(holding) in " ".join(holding.project.metadata("report")["conclusions"])


def test_taking_it_as_told_ends_the_announcement_for_good(holding, tmp_path):
    box = holding.copy_to(tmp_path / "pets")
    candidate = box.project.metadata("reward_checkpoint")["candidate"]
    box.cli("pin", candidate)
    box.cli("unpin")
    assert box.cli("status").stderr == ""
    assert box.run("reward_checkpoint").checkpoint().name == candidate
    assert box.cli("status").stderr == ""


def test_status_works_on_a_read_only_project(holding, tmp_path):
    box = holding.copy_to(tmp_path / "pets")
    # The superuser may write anywhere, unless it gives up that right.
    unprivileged = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    subprocess.run(["chmod", "-R", "a-w", box.root], check=True)
    try:
        status = box.command([*unprivileged, BIN / "curation", "status"])
        cleaning = box.command([*unprivileged, BIN / "curation", "gc"])
    finally:
        subprocess.run(["chmod", "-R", "u+w", box.root], check=True)
    assert (status.returncode, "reward_checkpoint" in status.stdout) == (0, True)
    assert how_to_take_it(box) in status.stderr
    assert cleaning.stderr.startswith(f"Error: Cannot write to {box.root / 'work'}")
