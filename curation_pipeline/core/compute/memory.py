"""Telling a full device from other failures."""

import torch

# Apple's GPU raises a plain RuntimeError: when it is full, and when one tensor alone is too large.
_MPS_OUT_OF_MEMORY_MESSAGES = ("MPS backend out of memory", "Invalid buffer size")


def is_out_of_memory(error: Exception) -> bool:
    """Returns whether torch raised this error because the GPU is full, so that a smaller batch may succeed."""
    if isinstance(error, torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and str(error).startswith(_MPS_OUT_OF_MEMORY_MESSAGES)
