"""The device: chosen on first use, locked against other runs, and emptied afterwards."""

import gc
import os
import sys
import tempfile
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from curation_pipeline.config.compute import ComputeSettings
from curation_pipeline.encoders.spec import EncoderSpec
from curation_pipeline.errors import ConfigError
from curation_pipeline.store.files import digest
from curation_pipeline.store.locks import hold

if TYPE_CHECKING:
    import torch

    from curation_pipeline.encoders.base import Encoder


class Accelerator:
    """Imports no torch until a device or a model is asked for."""

    def __init__(self, settings: ComputeSettings | None = None) -> None:
        self.settings = settings or ComputeSettings()
        self._encoders: dict[str, Encoder] = {}
        self._held = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    @cached_property
    def device(self) -> "torch.device":
        device = pick_device(self.settings.device)
        if device.type != "cpu":
            self._held.enter_context(hold(_lock_path(device), f"the device {device}"))
        return device

    @property
    def dtype(self) -> "torch.dtype":
        import torch

        if self.settings.precision != "auto":
            return getattr(torch, self.settings.precision)
        # float16 keeps three more bits than bfloat16; a batch that overflows is run again in float32.
        return torch.float32 if self.device.type == "cpu" else torch.float16

    @property
    def batch_size(self) -> int:
        return self.settings.batch_size or {"cpu": 8, "mps": 32}.get(self.device.type, 256)

    @property
    def workers(self) -> int:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return self.settings.workers or min(cores, 32)

    def autocast(self) -> AbstractContextManager[object]:
        import torch

        mixed = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if mixed else None, enabled=mixed)

    def encoder(self, spec: EncoderSpec) -> "Encoder":
        stamp = spec.stamp()
        if stamp not in self._encoders:
            device = self.device
            self._encoders[stamp] = spec.load().to(device)
        return self._encoders[stamp]

    def release(self) -> None:
        """Drops the models and the lock. The next use takes them again."""
        self._encoders.clear()
        if (device := self.__dict__.pop("device", None)) is not None:
            gc.collect()
            if device.type != "cpu":
                getattr(sys.modules["torch"], device.type).empty_cache()
        self._held.close()


def pick_device(name: str) -> "torch.device":
    import torch

    available = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    device = torch.device(next(kind for kind, count in available.items() if count) if name == "auto" else name)
    if (device.index or 0) >= available.get(device.type, 1):
        raise ConfigError(f"The device '{name}' is not available on this machine. Set compute.device to auto or cpu.")
    return device


def _lock_path(device: "torch.device") -> Path:
    import torch

    # By the card's own id, since CUDA_VISIBLE_DEVICES renumbers the cards.
    card = str(torch.cuda.get_device_properties(device).uuid) if device.type == "cuda" else device.type
    user = os.getuid() if hasattr(os, "getuid") else ""
    return Path(tempfile.gettempdir()) / f"curation-device-{digest(card, user)[:12]}.lock"
