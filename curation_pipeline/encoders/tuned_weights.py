"""Fine-tuned weights, stored as the tensors that differ from their base encoder's.

Each is named by the hash of the tensor that it replaces, since libraries rename their parameters between releases.
"""

from collections import Counter
from pathlib import Path

import safetensors.torch
import torch

from curation_pipeline.core.errors import EncoderError
from curation_pipeline.encoders.base import Encoder, tensor_hash


def parameter_hashes(encoder: Encoder) -> dict[str, str]:
    """For each parameter, a name made from its value and how many equal ones come before it."""
    seen: Counter[str] = Counter()
    names = {}
    for name, parameter in encoder.named_parameters():
        hashed = tensor_hash(parameter)[:32]
        names[name] = f"{hashed}.{seen[hashed]}"
        seen[hashed] += 1
    return names


def serialise_tuned_weights(encoder: Encoder, base_names: dict[str, str]) -> bytes:
    """`base_names` are its `value_names` from before it was trained."""
    changed = {
        base_names[name]: parameter.detach().cpu().contiguous()
        for name, parameter in encoder.named_parameters()
        if not base_names[name].startswith(tensor_hash(parameter)[:32])
    }
    return safetensors.torch.save(changed)


@torch.no_grad()
def load_tuned_weights(encoder: Encoder, path: Path) -> None:
    tuned, parameters = safetensors.torch.load_file(path), dict(encoder.named_parameters())
    places = {value_name: name for name, value_name in parameter_hashes(encoder).items()}
    if not tuned.keys() <= places.keys():
        raise EncoderError("it is not the encoder that the checkpoint was fine-tuned from")
    for value_name, tensor in tuned.items():
        parameters[places[value_name]].copy_(tensor)
    encoder.tuned = True
