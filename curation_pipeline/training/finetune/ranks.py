"""The processes (*ranks*) of a data-parallel run: starting them on this machine, and what they do together.

Outside such a run there is one rank, number 0, so a sum or a broadcast returns what it was given.
"""

import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path

import numpy as np
import psutil
import torch
import torch.distributed as dist

from curation_pipeline.core.threads import thread_limit
from curation_pipeline.errors import CurationError, first_line

# Under torchrun the others wait while the first rank trains the heads and embeds with the result.
_TIMEOUT = timedelta(hours=12)
_SECONDS_TO_WAIT_FOR_AN_EXIT = 2


def rank() -> int:
    """Returns this process's number, from 0."""
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    """Returns how many ranks there are."""
    return dist.get_world_size() if dist.is_initialized() else 1


def sum_over_ranks(values: np.ndarray) -> np.ndarray:
    """Returns the element-wise sum of every rank's array. All must call it together, with the same shape."""
    if world_size() == 1:
        return values
    tensor = torch.from_numpy(values.copy())
    dist.all_reduce(tensor)
    return tensor.numpy()


def broadcast_text(text: str) -> str:
    """Returns the first rank's text on every rank. All must call it together, and the others' texts are ignored."""
    # The others add zeros to the first rank's bytes, which needs no pickle.
    data = np.frombuffer(text.encode() if rank() == 0 else b"", np.uint8)
    (size,) = sum_over_ranks(np.array([len(data)]))
    if not size:
        return ""
    if rank() != 0:
        data = np.zeros(size, np.uint8)
    return sum_over_ranks(data).tobytes().decode()


@contextmanager
def process_group(
    device: torch.device, rendezvous: str = "env://", rank_number: int = -1, rank_count: int = -1
) -> Iterator[None]:
    """Joins the other ranks for the length of the block. With the defaults, torchrun's environment says how."""
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
    uses_nccl = device.type == "cuda" and dist.is_nccl_available()  # torch for Windows has none
    backend = "cpu:gloo,cuda:nccl" if uses_nccl else "gloo"
    dist.init_process_group(backend, init_method=rendezvous, timeout=_TIMEOUT, world_size=rank_count, rank=rank_number)
    try:
        yield
    finally:
        dist.destroy_process_group()


@contextmanager
def local_ranks(device: torch.device, commands: Sequence[Sequence[str]], threads: int) -> Iterator[None]:
    """Runs further ranks on this machine for the length of the block, with this process as the first.

    It does nothing if there are no commands, or if torchrun has started the ranks already.

    Args:
        device: This process's device.
        commands: One for each further rank. It gets three more arguments: the rendezvous, its rank and the number of
            ranks. It must print one line once it is ready to join.
        threads: How many CPU threads each rank may use.

    Raises:
        CurationError: Another rank has died.
    """
    if not commands or dist.is_initialized():
        yield
        return
    for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ.setdefault(variable, _loopback_interface())
    rank_count = len(commands) + 1
    environment = os.environ | thread_limit(threads)
    with ExitStack() as stack:
        rendezvous = Path(stack.enter_context(tempfile.TemporaryDirectory()), "ranks").as_uri()
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(min(threads, torch.get_num_threads()))
        processes = []
        for rank_number, command in enumerate(commands, 1):
            arguments = [*command, rendezvous, str(rank_number), str(rank_count)]
            # In a session of its own it gets no Ctrl+C, so this rank can finish its step with it, and save.
            process = subprocess.Popen(arguments, stdout=subprocess.PIPE, env=environment, start_new_session=True)
            stack.enter_context(process)
            stack.callback(process.kill)
            processes.append(process)
        try:
            # A rank that cannot start would leave this one waiting at the rendezvous.
            if not all(process.stdout and process.stdout.readline() for process in processes):
                raise RuntimeError("it could not start")
            with process_group(device, rendezvous, 0, rank_count):
                yield
        except RuntimeError as error:
            if not any(map(_has_failed, processes)):
                raise
            raise CurationError(f"A training process died ({first_line(error)}). Run again to resume.") from None


def _loopback_interface() -> str:
    """Returns the name of the network interface that only this machine can reach, which differs between systems."""
    interfaces = psutil.net_if_addrs()
    return next(name for name, entries in interfaces.items() if any(entry.address == "127.0.0.1" for entry in entries))


def _has_failed(process: subprocess.Popen[bytes]) -> bool:
    """Whether the process has ended with an error, or does so within a short wait."""
    try:
        return process.wait(_SECONDS_TO_WAIT_FOR_AN_EXIT) != 0
    except subprocess.TimeoutExpired:
        return False
