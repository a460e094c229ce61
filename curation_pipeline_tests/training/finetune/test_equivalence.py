"""However a run is split up or broken off, it gives the weights and metrics of one large batch in one process."""

import json
import os
import shutil
import signal
import subprocess
import sys
from functools import partial

import pytest
import torch
from safetensors.torch import load_file

from curation_pipeline.core import interrupts
from curation_pipeline.encoders import worker_jobs
from curation_pipeline.training.finetune.state import load_state
from curation_pipeline.training.finetune.trainer import Trainer
from curation_pipeline_tests.support.projects import BIN, Sandbox
from curation_pipeline_tests.support.servers import background, wait_for
from curation_pipeline_tests.training.finetune.settings import QUICK_MINING, tuning

pytestmark = pytest.mark.slow

TRAIN = tuning(steps=24, batch_size=5, evaluate_every=4, hard_fraction=0.8, learning_rate=1e-4)


@pytest.fixture(scope="module")
def start(tmp_path_factory, resnet):
    box = (
        Sandbox(tmp_path_factory.mktemp("start"), resnet)
        .with_images(10)
        .with_feedback("rating", "ranking", "class", "mask")
    )
    box.set(flip=True, train=TRAIN, compute={"device": "cpu"}, **QUICK_MINING).run("hard_subset")
    return box


@pytest.fixture(scope="module")
def expected(start, tmp_path_factory):
    return result(start.copy_to(tmp_path_factory.mktemp("one") / "one").run("reward_checkpoint"))


@pytest.fixture
def box(start, tmp_path):
    return start.copy_to(tmp_path / "copy")


def result(project):
    """Returns the weights of the last step and the curve of losses, as tensors by name."""
    last = project.checkpoint() / "last"
    curve = torch.tensor(
        [[row["loss"] or 0, row["held_out_loss"] or 0] for row in project.table("training").to_pylist()]
    )
    return load_file(last / "tuned.safetensors") | load_file(last / "heads.safetensors") | {"curve": curve}


def assert_same(project, expected):
    torch.testing.assert_close(result(project), expected, atol=2e-5, rtol=2e-3)


def test_accumulation_with_gradient_checkpointing(box, expected):
    assert_same(
        box.run("reward_checkpoint", train={"finetune": {"accumulate": 3, "gradient_checkpointing": True}}), expected
    )


def test_two_processes(box, expected, monkeypatch):
    # The tuned encoder then embeds a few times. Starting workers for that is slow, so only the first time has them.
    uses_workers = iter([True])
    monkeypatch.setattr(worker_jobs, "_should_use_workers", lambda *_: next(uses_workers, False))
    assert_same(box.run("reward_checkpoint", compute={"processes": 2}), expected)


def test_torchrun(box, expected):
    # torchrun's store listens on every interface, so it gets a network of its own, which has only loopback.
    if not shutil.which("unshare") or subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        pytest.skip("needs a network namespace")
    loopback_up = (
        "import fcntl, os, socket, struct, sys; fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sh22x', "
        "b'lo', 0x41)); os.execv(sys.argv[1], sys.argv[1:])"
    )
    torchrun = [
        BIN / "torchrun",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        "-m",
        "curation_pipeline",
        "finetune",
    ]
    finished = box.command(["unshare", "--net", sys.executable, "-c", loopback_up, *torchrun], GLOO_SOCKET_IFNAME="lo")
    assert finished.returncode == 0, finished.stderr
    assert_same(box.project, expected)
    assert box.run("reward_checkpoint").metadata("reward_checkpoint")["computed"] == 0


def test_ctrl_c_saves_the_step_in_hand(box, expected, monkeypatch, request):
    for number in (signal.SIGINT, signal.SIGTERM):  # after a stop, the handlers stay until the process ends
        request.addfinalizer(partial(signal.signal, number, signal.getsignal(number)))
    monkeypatch.setattr(interrupts._State, "requested_at", None)
    update = Trainer.update

    def update_with_ctrl_c(trainer, step, pixels, steps_done):
        if steps_done == 21:
            signal.raise_signal(signal.SIGINT)
        return update(trainer, step, pixels, steps_done)

    monkeypatch.setattr(Trainer, "update", update_with_ctrl_c)
    with pytest.raises(KeyboardInterrupt), interrupts.stopping_in_order():
        box.run("reward_checkpoint")
    assert load_state(next(box.root.glob("work/finetune/*/state.safetensors")).parent).progress.step == 22

    monkeypatch.undo()
    resumed = result(box.run("reward_checkpoint"))
    resumed["curve"][-1, 0] = expected["curve"][-1, 0]  # the last training loss is a mean over fewer steps
    torch.testing.assert_close(resumed, expected, atol=2e-5, rtol=2e-3)


def test_a_killed_run_resumes(box, expected):
    script = (
        "from curation_pipeline.assets.graph import *; from "
        "curation_pipeline.core.config.loading import *; run_stages(load_config('.'))"
    )
    with background([sys.executable, "-c", script], box.root / "log.txt", cwd=box.root, env=os.environ):
        state = wait_for(lambda: next(box.root.glob("work/finetune/*/state.safetensors"), None), every=0.002)
    assert 0 < load_state(state.parent).progress.step < 24
    job = (state.parent / "job.json").stat().st_mtime_ns
    project = box.run("reward_checkpoint")
    assert_same(project, expected)
    assert (state.parent / "job.json").stat().st_mtime_ns == job
    assert json.loads((project.checkpoint() / "reward.json").read_text())["lineage"]["finetune"]["steps"] == 24
