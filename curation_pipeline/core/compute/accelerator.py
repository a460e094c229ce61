"""The device: chosen on first use, locked against other runs, and emptied afterwards."""

import gc
import os
import sys
import tempfile
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

from curation_pipeline.core.compute.heap import keeping_freed_memory
from curation_pipeline.core.config.compute import ComputeSettings
from curation_pipeline.core.errors import ConfigError
from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.parallel import usable_cores
from curation_pipeline.core.store.locks import hold_lock

if TYPE_CHECKING:
    import torch

M = TypeVar("M", covariant=True)


class ModelSpec(Protocol[M]):
    def stamp(self) -> str: ...

    def load(self) -> M: ...


class Accelerator:
    """Imports no torch until a device or a model is asked for.

    Workers, whose device is held for them, take no `locks`.
    """

    def __init__(self, settings: ComputeSettings | None = None, *, locks: bool = True) -> None:
        self._locks = locks
        self.settings = settings or ComputeSettings()
        self._encoders: dict[str, Any] = {}
        self._held = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    @cached_property
    def device(self) -> "torch.device":
        device = pick_device(self._local_name)
        for name, path in self.lock_files(device).items() if self._locks else ():
            self._held.enter_context(hold_lock(path, f"the device {name}"))
        return device

    def lock_files(self, device: "torch.device") -> dict[str, Path]:
        """For each card that will be used, in one order for all runs. The CPU needs no lock."""
        if device.type == "cpu":
            return {}
        names = {str(device)} if device.index is not None else {share.device for share in self.process_settings()}
        return {name: _lock_path(pick_device(name)) for name in sorted(names)}

    @property
    def _local_name(self) -> str:
        """Under Ray the GPUs may all be on other machines."""
        name = "cpu" if self.settings.is_int8 else self.settings.device
        return "auto" if self.settings.engine == "ray" and name == "cuda" else name

    @property
    def dtype(self) -> "torch.dtype":
        import torch

        if self.settings.exact or self.settings.is_int8:  # only the image tower's linear layers are in int8
            return torch.float32
        if self.settings.precision != "auto":
            return getattr(torch, self.settings.precision)
        # float16 keeps three more bits than bfloat16; a batch that overflows is run again in float32.
        return torch.float32 if self.device.type == "cpu" else torch.float16

    @property
    def batch_size(self) -> int:
        return self.settings.batch_size or {"cpu": 8, "mps": 32}.get(self.device.type, 256)

    @property
    def workers(self) -> int:
        return self.settings.workers or min(usable_cores(), 32)

    @property
    def decodes_on_device(self) -> bool:
        """Whether JPEG decoding and resizing are left to the device."""
        return self.device.type == "cuda" and not self.settings.exact

    def process_settings(self) -> list[ComputeSettings]:
        """Settings for each local process: one for every visible GPU, unless a device or a count is named."""
        import torch

        device = pick_device(self._local_name)
        cards = torch.cuda.device_count() if device.type == "cuda" and device.index is None else 1
        count = self.settings.processes or cards
        if device.type != "cpu" and count > cards:
            raise ConfigError(
                f"compute.processes is {count}, but '{self.settings.device}' stands for {cards} device(s). Lower it."
            )
        names = [f"cuda:{index}" if cards > 1 else str(device) for index in range(count)]
        workers = max(self.workers // count, 1)
        return [
            self.settings.override({"device": name, "processes": 1, "workers": workers, "engine": "local"})
            for name in names
        ]

    def autocast(self) -> AbstractContextManager[object]:
        import torch

        mixed = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if mixed else None, enabled=mixed)

    def running_batches(self) -> AbstractContextManager[None]:
        """Held while a model runs batch after batch."""
        return keeping_freed_memory() if self.device.type == "cpu" else nullcontext()

    def load_encoder(self, spec: ModelSpec[M]) -> M:
        """Loaded once, and on the device."""
        stamp, device = spec.stamp(), self.device
        if stamp not in self._encoders:
            self._encoders[stamp] = spec.load()
        return self._encoders[stamp].to(device)

    def keep(self, held: ExitStack) -> None:
        """Closes it when the device is left."""
        self._held.enter_context(held)

    def leave_device(self) -> None:
        """Frees the device and its lock, as every step must: Dagster gives the pool's slot to another run next.

        Encoders wait in the machine's own memory, and the next use takes the device again.
        """
        if (device := self.__dict__.pop("device", None)) is not None and device.type != "cpu":
            for encoder in self._encoders.values():
                encoder.to("cpu")
            gc.collect()
            getattr(sys.modules["torch"], device.type).empty_cache()
        self._held.close()

    def release(self) -> None:
        """Drops the encoders too."""
        self._encoders.clear()
        self.leave_device()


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
    return Path(tempfile.gettempdir()) / f"curation-device-{json_digest(card, user)[:12]}.lock"
