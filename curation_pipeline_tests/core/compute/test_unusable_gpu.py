"""A machine whose NVIDIA driver lists two cards, but is too old for torch."""

import pytest
import torch

from curation_pipeline.core.compute import accelerator
from curation_pipeline.core.compute.accelerator import Accelerator, pick_device
from curation_pipeline.errors import ConfigError

REASON = "The NVIDIA driver on your system is too old (found version 11040)"


@pytest.fixture(autouse=True)
def logged_warnings(monkeypatch):
    def fail_to_start():
        raise RuntimeError(f"{REASON}. Please update your GPU driver by downloading and installing a new version")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "init", fail_to_start)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    messages = []
    monkeypatch.setattr(accelerator.log, "warning", messages.append)
    accelerator._warn_once.cache_clear()
    return messages


def test_auto_uses_the_cpu_in_one_process_and_says_why_once(logged_warnings):
    with Accelerator() as chosen:
        assert chosen.device.type == "cpu"
        assert [settings.device for settings in chosen.process_settings()] == ["cpu"]
    (message,) = logged_warnings
    assert message.startswith("Using the CPU")
    assert f'"{REASON}"' in message


@pytest.mark.parametrize("name", ["cuda", "cuda:1"])
def test_a_gpu_that_is_asked_for_is_an_error_with_the_reason(name):
    with pytest.raises(ConfigError, match=rf"'{name}' cannot be used.*found version 11040.*Update the driver"):
        pick_device(name)


@pytest.mark.parametrize(("has_driver", "warning_count"), [(True, 1), (False, 0)])
def test_a_torch_built_without_cuda_is_named_only_beside_a_driver(
    monkeypatch, logged_warnings, has_driver, warning_count
):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    monkeypatch.setattr("shutil.which", lambda name: name if has_driver else None)
    assert pick_device("auto").type == "cpu"
    assert ["built without CUDA" in message for message in logged_warnings] == [True] * warning_count


def test_nothing_is_said_to_one_who_chose_the_cpu(logged_warnings):
    assert pick_device("cpu").type == "cpu"
    assert logged_warnings == []
