"""Saving and loading fine-tuned weights, as only the tensors that differ from the base encoder's.

Each is stored under the hash of the tensor that it replaces, since libraries rename their parameters between releases.
"""

from collections import Counter
from pathlib import Path

import safetensors.torch
import torch

from curation_pipeline.encoders.base import Encoder, tensor_hash
from curation_pipeline.errors import EncoderError


def parameter_hashes(encoder: Encoder) -> dict[str, str]:
    """Returns, by each parameter's name, `<hash of its values>.<number of equal parameters before it>`."""
    times_seen: Counter[str] = Counter()
    hashes = {}
    for name, parameter in encoder.named_parameters():
        value_hash = _short_hash(parameter)
        hashes[name] = f"{value_hash}.{times_seen[value_hash]}"
        times_seen[value_hash] += 1
    return hashes


def serialise_tuned_weights(encoder: Encoder, base_hashes: dict[str, str]) -> bytes:
    """Returns a safetensors file of the parameters that training has changed.

    `base_hashes` are the encoder's `parameter_hashes` from before it was trained.
    """
    changed = {
        base_hashes[name]: parameter.detach().cpu().contiguous()
        for name, parameter in encoder.named_parameters()
        if not base_hashes[name].startswith(_short_hash(parameter))
    }
    return safetensors.torch.save(changed)


@torch.no_grad()
def load_tuned_weights(encoder: Encoder, path: Path) -> None:
    """Overwrites a base encoder's parameters with those in a file of `serialise_tuned_weights`, and marks it tuned.

    Raises EncoderError, and changes nothing, if the encoder lacks a tensor that the file replaces.
    """
    tuned_by_hash = safetensors.torch.load_file(path)
    name_by_hash = {base_hash: name for name, base_hash in parameter_hashes(encoder).items()}
    if not tuned_by_hash.keys() <= name_by_hash.keys():
        raise EncoderError("it is not the encoder that the checkpoint was fine-tuned from")
    parameters = dict(encoder.named_parameters())
    for base_hash, tensor in tuned_by_hash.items():
        parameters[name_by_hash[base_hash]].copy_(tensor)
    encoder.tuned = True


def _short_hash(parameter: torch.Tensor) -> str:
    return tensor_hash(parameter)[:32]
