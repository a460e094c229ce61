"""The processes of a data-parallel run: starting them on this machine, and what they do together."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

from curation_pipeline.core.errors import CurationError, first_line

# Under torchrun the others wait while the first rank trains the heads and embeds with the result.
_TIMEOUT = timedelta(hours=12)


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def summed(values: np.ndarray) -> np.ndarray:
    """Over all ranks."""
    if world_size() == 1:
        return values
    tensor = torch.from_numpy(values.copy())
    dist.all_reduce(tensor)
    return tensor.numpy()


def broadcast_text(text: str) -> str:
    """The first rank's text, on every rank."""
    data = np.frombuffer(text.encode() if rank() == 0 else b"", np.uint8)
    size = int(summed(np.array([len(data)]))[0])
    return summed(data if rank() == 0 else np.zeros(size, np.uint8)).tobytes().decode() if size else ""


@contextmanager
def process_group(
    device: torch.device, rendezvous: str = "env://", own_rank: int = -1, count: int = -1
) -> Iterator[None]:
    """By default as torchrun says."""
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, rendezvous, _TIMEOUT, count, own_rank)
    try:
        yield
    finally:
        dist.destroy_process_group()


@contextmanager
def local_ranks(device: torch.device, commands: Sequence[Sequence[str]], threads: int) -> Iterator[None]:
    """This process is the first rank. Each command is another, and gets the rendezvous file, its rank and the count."""
    if not commands or dist.is_initialized():
        yield
        return
    loopback = "lo" if sys.platform == "linux" else "lo0"
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ.setdefault(name, loopback)
    with ExitStack() as held:
        meeting, count = Path(held.enter_context(tempfile.TemporaryDirectory()), "ranks").as_uri(), len(commands) + 1
        held.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads)
        others = []
        for number, command in enumerate(commands, 1):
            environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
            others.append(
                subprocess.Popen([*command, meeting, str(number), str(count)], stdout=subprocess.PIPE, env=environment)
            )
            held.enter_context(others[-1])
            held.callback(others[-1].kill)
        try:
            # A rank that cannot start would leave this one waiting at the rendezvous.
            if not all(other.stdout and other.stdout.readline() for other in others):
                raise RuntimeError("it could not start")
            with process_group(device, meeting, 0, count):
                yield
        except RuntimeError as error:
            if not any(map(_has_failed, others)):
                raise
            raise CurationError(f"A training process died ({first_line(error)}). Run again to resume.") from None


def _has_failed(process: subprocess.Popen[bytes]) -> bool:
    try:
        return process.wait(2) != 0
    except subprocess.TimeoutExpired:
        return False
