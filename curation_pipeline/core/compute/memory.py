"""Telling a full device from other failures."""

import torch

# Apple's GPU raises a plain RuntimeError: when it is full, and when one tensor alone is too large.
_MPS_MESSAGES = ("MPS backend out of memory", "Invalid buffer size")


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and str(error).startswith(_MPS_MESSAGES)
    )
