"""The device that models run on: chosen on first use, locked against other runs, and emptied afterwards."""

import gc
import os
import shutil
import sys
import tempfile
import warnings
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

from curation_pipeline.core.compute.heap import keeping_freed_memory
from curation_pipeline.core.config.compute import ComputeSettings
from curation_pipeline.core.downloads import reporting_downloads
from curation_pipeline.core.hashing.digests import json_digest
from curation_pipeline.core.progress import activity, log
from curation_pipeline.core.store.locks import hold_lock
from curation_pipeline.core.threads import usable_cores
from curation_pipeline.errors import ConfigError, first_line

if TYPE_CHECKING:
    import torch

M = TypeVar("M", covariant=True)

_BATCH_SIZE_BY_DEVICE_TYPE = {"cpu": 8, "mps": 32}
_CUDA_BATCH_SIZE = 256
_MAX_DEFAULT_WORKERS = 32
_TORCH_DOWNLOADS = "https://pytorch.org/get-started/locally/"


class ModelSpec(Protocol[M]):
    """Says which model is wanted, and can load it."""

    def stamp(self) -> str:
        """Returns a text that is equal for two specs only if they load the same model."""

    def load(self) -> M:
        """Loads the model."""


class Accelerator:
    """One process's device, with the precision and batch size to use on it and the encoders that it has loaded.

    It imports no torch until a device or a model is asked for. As a context manager, it frees everything on exit.

    Args:
        settings: The project's `compute` section.
        locks: Whether to lock the GPUs against other runs. A worker does not, since its parent holds the locks.
    """

    def __init__(self, settings: ComputeSettings | None = None, *, locks: bool = True) -> None:
        self.settings = settings or ComputeSettings()
        self._takes_locks = locks
        self._encoders_by_stamp: dict[str, Any] = {}
        self._held_with_device = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    @cached_property
    def device(self) -> "torch.device":
        """The torch device. Asking for it locks every GPU that will be used, after waiting for any other run."""
        device = pick_device(self._local_device_name)
        if self._takes_locks:
            for name, path in self.lock_files(device).items():
                self._held_with_device.enter_context(hold_lock(path, f"the device {name}"))
        return device

    def lock_files(self, device: "torch.device") -> dict[str, Path]:
        """Returns the lock file of each GPU that will be used, by the GPU's name. The CPU needs no lock.

        They are sorted, so that two runs take them in the same order and cannot deadlock.
        """
        if device.type == "cpu":
            return {}
        is_one_card = device.index is not None
        names = {str(device)} if is_one_card else {settings.device for settings in self.process_settings()}
        return {name: _lock_path(pick_device(name)) for name in sorted(names)}

    @property
    def dtype(self) -> "torch.dtype":
        """The type that models compute in: the one that is set, or else float32 on a CPU and float16 on a GPU.

        With `compute.exact` or int8 it is always float32.
        """
        import torch

        if self.settings.exact or self.settings.is_int8:  # only the image tower's linear layers are in int8
            return torch.float32
        if self.settings.precision != "auto":
            return getattr(torch, self.settings.precision)
        # float16 keeps three more bits than bfloat16; a batch that overflows is run again in float32.
        return torch.float32 if self.device.type == "cpu" else torch.float16

    @property
    def batch_size(self) -> int:
        """How many images go through a model at once: the number that is set, or else one that suits the device."""
        return self.settings.batch_size or _BATCH_SIZE_BY_DEVICE_TYPE.get(self.device.type, _CUDA_BATCH_SIZE)

    @property
    def workers(self) -> int:
        """How many threads or processes decode images: the number that is set, or else one for each core, up to 32."""
        return self.settings.workers or min(usable_cores(), _MAX_DEFAULT_WORKERS)

    @property
    def decodes_on_device(self) -> bool:
        """Whether JPEG decoding and resizing are left to the GPU."""
        return self.device.type == "cuda" and not self.settings.exact

    def process_settings(self) -> list[ComputeSettings]:
        """Returns the settings of each local process that is to run a copy of the model.

        There is one for every visible GPU, unless one card or a number of processes is set. They share the decoding
        workers equally.

        Raises:
            ConfigError: More processes are set than there are GPUs for them.
        """
        import torch

        device = pick_device(self._local_device_name)
        means_every_gpu = device.type == "cuda" and device.index is None
        card_count = torch.cuda.device_count() if means_every_gpu else 1
        process_count = self.settings.processes or card_count
        if device.type != "cpu" and process_count > card_count:
            raise ConfigError(
                f"compute.processes is {process_count}, but '{self.settings.device}' stands for {card_count} "
                "device(s). Lower it."
            )
        names = [f"cuda:{index}" if card_count > 1 else str(device) for index in range(process_count)]
        workers_each = max(self.workers // process_count, 1)
        return [
            self.settings.override({"device": name, "processes": 1, "workers": workers_each, "engine": "local"})
            for name in names
        ]

    def autocast(self) -> AbstractContextManager[object]:
        """Returns torch's context for mixed precision in `dtype`. With float32 it does nothing."""
        import torch

        is_mixed = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if is_mixed else None, enabled=is_mixed)

    def running_batches(self) -> AbstractContextManager[None]:
        """Returns a context to hold while a model runs batch after batch. On a CPU it keeps freed memory for reuse."""
        return keeping_freed_memory() if self.device.type == "cpu" else nullcontext()

    def load_encoder(self, spec: ModelSpec[M]) -> M:
        """Returns the spec's model, on the device. It is loaded only the first time."""
        stamp = spec.stamp()
        if stamp not in self._encoders_by_stamp:
            with activity("Loading the encoder"):
                _ = self.device  # waits for the lock before the model takes up memory
                with reporting_downloads():
                    self._encoders_by_stamp[stamp] = spec.load()
        return self._encoders_by_stamp[stamp].to(self.device)

    def close_with_device(self, contexts: ExitStack) -> None:
        """Takes over these open contexts, and closes them at the next `leave_device`."""
        self._held_with_device.enter_context(contexts)

    def leave_device(self) -> None:
        """Frees the device and its lock. The encoders wait in main memory, and the next use takes the device again.

        Every step of the pipeline must end with this, since Dagster may next give the GPU to another run.
        """
        device = self.__dict__.pop("device", None)  # where `cached_property` keeps it, if it was ever asked for
        if device is not None and device.type != "cpu":
            for encoder in self._encoders_by_stamp.values():
                encoder.to("cpu")
            gc.collect()
            backend = getattr(sys.modules["torch"], device.type)  # torch.cuda or torch.mps
            backend.empty_cache()
        self._held_with_device.close()

    def release(self) -> None:
        """Drops the loaded encoders, and frees the device and its lock."""
        self._encoders_by_stamp.clear()
        self.leave_device()

    @property
    def _local_device_name(self) -> str:
        """The device that this process itself is to use."""
        if self.settings.is_int8:
            return "cpu"
        if self.settings.engine == "ray" and self.settings.device == "cuda":
            return "auto"  # the cluster's GPUs may all be on other machines
        return self.settings.device


def pick_device(name: str) -> "torch.device":
    """Returns the torch device of this name. `auto` is the first that works here of CUDA, MPS and the CPU.

    If `auto` passes over an NVIDIA GPU that torch cannot use, a warning says why, once in a process.

    Raises:
        ConfigError: This machine has no such device, or torch cannot use it.
    """
    import torch

    card_count = torch.cuda.device_count()
    wants_cuda = name == "auto" or name.startswith("cuda")
    if wants_cuda and (problem := _cuda_problem()):
        if name != "auto":
            raise ConfigError(f"The device '{name}' cannot be used. {problem} To go on without it, choose auto or cpu.")
        _warn_once(f"Using the CPU, which is much slower than the GPU. {problem}")
        card_count = 0
    count_by_type = {"cuda": card_count, "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    best_type = next(device_type for device_type, count in count_by_type.items() if count)
    device = torch.device(best_type if name == "auto" else name)
    if (device.index or 0) >= count_by_type.get(device.type, 1):
        raise ConfigError(f"The device '{name}' is not available on this machine. Set compute.device to auto or cpu.")
    return device


def _cuda_problem() -> str | None:
    """Returns sentences on why torch cannot use this machine's NVIDIA GPUs and what to do.

    Returns None if it can use them, or if there are none.
    """
    import torch

    if not torch.cuda.device_count():  # this asks the driver, and counts cards that torch cannot work with too
        if torch.backends.cuda.is_built() or not shutil.which("nvidia-smi"):
            return None
        return (  # as is the torch that pip installs on Windows
            f"NVIDIA's driver is installed, but torch {torch.__version__} was built without CUDA. Install one with "
            f"CUDA, from {_TORCH_DOWNLOADS}."
        )
    with warnings.catch_warnings(action="ignore"):  # it warns of the same reason, but only on the first call
        if torch.cuda.is_available():
            return None
    reason = "CUDA is not available"
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:  # torch raises either
        reason = first_line(error).partition(". ")[0].rstrip(".")  # its advice follows, at length
    return (
        f'torch {torch.__version__} cannot use the NVIDIA GPU, and says: "{reason}". Most often the driver is too old '
        "for it. Update the driver, or install a torch for the CUDA version that nvidia-smi shows, from "
        f"{_TORCH_DOWNLOADS}."
    )


@cache
def _warn_once(message: str) -> None:
    log.warning(message)


def _lock_path(device: "torch.device") -> Path:
    """Returns the file that all of this user's runs lock while they use this GPU."""
    import torch

    # By the card's own id, since CUDA_VISIBLE_DEVICES renumbers the cards.
    card = str(torch.cuda.get_device_properties(device).uuid) if device.type == "cuda" else device.type
    user = os.getuid() if hasattr(os, "getuid") else ""
    return Path(tempfile.gettempdir()) / f"curation-device-{json_digest(card, user)[:12]}.lock"
